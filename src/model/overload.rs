use std::sync::Arc;
use std::time::Duration;

use super::{block_on, check, is_pending, queued, spawn};
use crate::bulkhead::overload::{Overload, OverloadOptions, Visit};
use crate::event::Reporter;
use crate::time::Time;
use crate::{Error, Priority};

const OPTIONS: OverloadOptions = OverloadOptions { enabled: true, max_waiting: 10, has_priorities: true };

/// A server whose only route is under a limit, and the requests that hold every place under it.
fn overloaded() -> (Arc<Overload>, Vec<Visit>) {
    let overload = Arc::new(Overload::new(Reporter::default()));
    overload.configure(OPTIONS);
    // An episode begins when ten callers in a crowd leave unanswered.
    let a_second_ago = Time::now().minus(Duration::from_secs(1));
    let mut crowd: Vec<_> = (0..42).map(|_| visit(&overload, Priority::Normal, a_second_ago)).collect();
    drop(crowd.drain(..10));
    crowd.iter_mut().for_each(Visit::dismiss);
    let limit = overload.snapshot().unwrap().limit;
    let holders = (0..limit).map(|_| block_on(admit(&overload, Priority::Normal)).unwrap()).collect();
    (overload, holders)
}

fn visit(overload: &Arc<Overload>, priority: Priority, now: Time) -> Visit {
    *overload.watch(|| 0, priority, u32::MAX, now).unwrap()
}

async fn admit(overload: &Arc<Overload>, priority: Priority) -> Result<Visit, Error> {
    let mut visit = visit(overload, priority, Time::now());
    assert!(visit.must_wait());
    visit.wait(Time::NEVER).await?;
    Ok(visit)
}

#[test]
fn a_request_that_leaves_as_it_gets_a_place_passes_it_to_the_highest_priority() {
    check(|| {
        let (overload, mut holders) = overloaded();
        let mut sheddable = queued(admit(&overload, Priority::Sheddable));
        let stayer = queued(admit(&overload, Priority::Normal));
        // The newest of a priority goes first.
        let leaver = queued(admit(&overload, Priority::Normal));
        let mut holder = holders.pop().unwrap();
        let other = spawn(move || holder.dismiss());
        drop(leaver);
        let _running = block_on(stayer).unwrap();
        other.join().unwrap();
        assert!(is_pending(&mut sheddable));
        let snapshot = overload.snapshot().unwrap();
        assert_eq!((snapshot.running, snapshot.queued), (snapshot.limit, 1));
    });
}

#[test]
fn switching_it_off_wakes_a_request_that_is_just_joining() {
    check(|| {
        let (overload, _holders) = overloaded();
        let mut request = visit(&overload, Priority::Normal, Time::now());
        let shared = Arc::clone(&overload);
        let operator = spawn(move || shared.configure(OverloadOptions { enabled: false, ..OPTIONS }));
        block_on(request.wait(Time::NEVER)).unwrap();
        operator.join().unwrap();
        assert_eq!(overload.snapshot(), None);
    });
}
