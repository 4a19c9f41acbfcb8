use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{check, spawn};
use crate::Cause;
use crate::balance::{Answer, EndpointState, Wanted};
use crate::event::{Event, EventKind, Reporter};
use crate::http::{EndpointList, Endpoints, InFlight};
use crate::time::Time;

const FIRST: &str = "http://first";
const SECOND: &str = "http://second";
const FAILURE: Answer = Answer::Failure { cause: Cause::ConnectionRefused, may_have_run: false };

fn list(endpoints: &Endpoints, origins: &[&str]) {
    endpoints.discover(EndpointList::parse(origins).unwrap());
}

/// Starts a request at the best endpoint that is not `avoided`.
fn send(endpoints: &Arc<Endpoints>, avoided: &[&str]) -> InFlight {
    let unavailable = EndpointList::parse(avoided).unwrap();
    let wanted = Wanted { tried: &[], unavailable: &unavailable, is_repeatable: true, can_be_copied: true };
    let choice = endpoints.choose(&wanted, Time::now()).expect("an endpoint is listed");
    endpoints.start(choice, Time::now())
}

fn in_flight(endpoints: &Endpoints) -> u32 {
    endpoints.snapshot().iter().map(|endpoint| endpoint.in_flight).sum()
}

#[test]
fn each_request_leaves_the_count_once_however_it_ends() {
    check(|| {
        let endpoints = Endpoints::new(Reporter::default());
        list(&endpoints, &[FIRST]);
        let stayer = send(&endpoints, &[]);
        let clone = Arc::clone(&endpoints);
        let other = spawn(move || send(&clone, &[]).end(FAILURE, Time::now()));
        drop(send(&endpoints, &[]));
        other.join().unwrap();
        assert_eq!(in_flight(&endpoints), 1);
        drop(stayer);
        assert_eq!(in_flight(&endpoints), 0);
    });
}

#[test]
fn the_count_stays_true_while_an_endpoint_leaves_the_list_and_comes_back() {
    check(|| {
        let endpoints = Endpoints::new(Reporter::default());
        list(&endpoints, &[FIRST]);
        let earlier = send(&endpoints, &[]);
        let clone = Arc::clone(&endpoints);
        let discovery = spawn(move || {
            list(&clone, &[SECOND]);
            list(&clone, &[FIRST, SECOND]);
        });
        let ending = spawn(move || drop(earlier));
        let later = send(&endpoints, &[]);
        discovery.join().unwrap();
        ending.join().unwrap();
        assert_eq!(in_flight(&endpoints), 1);
        drop(later);
        assert_eq!(in_flight(&endpoints), 0);
    });
}

#[test]
fn endpoints_that_all_fail_at_once_are_each_reported_once_and_still_get_requests() {
    check(|| {
        let reports = Arc::new(AtomicU32::new(0));
        let reporter = Reporter::default();
        let counter = Arc::clone(&reports);
        reporter.listen(Arc::new(move |event: &Event| {
            counter.fetch_add(matches!(event.kind(), EventKind::EndpointFailing { .. }).into(), Ordering::Relaxed);
        }));
        let endpoints = Endpoints::new(reporter);
        list(&endpoints, &[FIRST, SECOND]);
        // The third failure in a row marks an endpoint.
        let last_requests = [FIRST, SECOND].map(|avoided| {
            send(&endpoints, &[avoided]).end(FAILURE, Time::now());
            send(&endpoints, &[avoided]).end(FAILURE, Time::now());
            send(&endpoints, &[avoided])
        });
        let others = last_requests.map(|request| spawn(move || request.end(FAILURE, Time::now())));
        send(&endpoints, &[]).end(FAILURE, Time::now());
        others.into_iter().for_each(|other| other.join().unwrap());

        assert!(endpoints.snapshot().iter().all(|endpoint| endpoint.state == EndpointState::Failing));
        assert_eq!(reports.load(Ordering::Relaxed), 2);
        drop(send(&endpoints, &[]));
    });
}
