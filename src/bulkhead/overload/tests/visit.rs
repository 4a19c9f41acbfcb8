//! What one watched request tells the server when it ends.

use std::sync::Arc;

use tokio::time::advance;

use super::super::{Overload, OverloadOptions, Visit};
use super::{in_flight, ms};
use crate::Priority;
use crate::event::Reporter;
use crate::sync::Ordering;
use crate::time::Time;

fn server() -> Arc<Overload> {
    let overload = Overload::new(Reporter::default());
    overload.configure(OverloadOptions { enabled: true, max_waiting: 100, has_priorities: false });
    Arc::new(overload)
}

fn watch(overload: &Arc<Overload>) -> Option<Box<Visit>> {
    overload.watch(|| 0, Priority::Normal, 0, Time::now())
}

#[tokio::test(start_paused = true)]
async fn the_watching_rests_after_a_quick_answer_to_a_request_that_had_few_beside_it() {
    for (others, took, rests) in [(2, 0, true), (3, 0, false), (4, 0, false), (0, 1, false)] {
        let overload = server();
        let _others = Vec::from_iter((0..others).map(|_| watch(&overload)));
        let visit = watch(&overload).unwrap();
        advance(ms(took)).await;
        visit.answered(None);
        assert_eq!(watch(&overload).is_none(), rests, "{others} others, {took} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_answer_that_took_some_time_is_one_of_a_new_servers_first() {
    for (took, awaited) in [(0, 8), (1, 7)] {
        let overload = server();
        let visit = watch(&overload).unwrap();
        advance(ms(took)).await;
        visit.answered(None);
        assert_eq!(overload.answers_awaited.load(Ordering::Relaxed), awaited);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_counts_itself_among_those_in_flight_at_its_start() {
    // Levels of concurrency double, and the knee is the middle of one.
    for (others, knee) in [(2, 3), (3, 6)] {
        let overload = server();
        let _others = Vec::from_iter((0..others).map(|_| watch(&overload)));
        let visit = watch(&overload).unwrap();
        advance(ms(100)).await;
        visit.answered(None);
        let profile = &overload.routes.get(overload.routes.find(0)).profile;
        assert_eq!(profile.evidence(ms(900), in_flight(100)).knee, knee);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_kept_its_thread_is_expected_to_do_so_again() {
    for has_waited in [false, true] {
        let overload = server();
        let visit = watch(&overload).unwrap();
        let started = Time::now();
        advance(ms(20)).await;
        visit.answered((!has_waited).then_some(started));
        assert_eq!(watch(&overload).unwrap().blocks_thread(), !has_waited);
    }
}
