use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use super::{block_on, check, spawn};
use crate::Drain;
use crate::drain::Work;
use crate::event::Reporter;

/// The clock stands still, so this never passes.
const LIMIT: Duration = Duration::from_secs(1);

#[test]
fn the_wait_ends_with_the_last_piece_of_work_and_no_sooner() {
    check(|| {
        let drain = Drain::new();
        let ended = Arc::new(AtomicU32::new(0));
        let tasks = [Work::KeyedRequest, Work::DeadLetter].map(|work| {
            let guard = drain.track(work, &Reporter::default());
            let ended = Arc::clone(&ended);
            spawn(move || {
                ended.fetch_add(1, Ordering::Relaxed);
                drop(guard);
            })
        });
        assert!(block_on(drain.finish(LIMIT)).is_complete());
        assert_eq!(ended.load(Ordering::Relaxed), 2);
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn the_end_of_the_work_wakes_every_wait() {
    check(|| {
        let drain = Drain::new();
        let guard = drain.track(Work::DeadLetter, &Reporter::default());
        let waits = [drain.clone(), drain].map(|drain| spawn(move || block_on(drain.finish(LIMIT))));
        drop(guard);
        waits.into_iter().for_each(|wait| assert!(wait.join().unwrap().is_complete()));
    });
}

#[test]
fn a_delivery_that_races_a_drain_is_either_awaited_or_never_started() {
    check(|| {
        let drain = Drain::new();
        let has_finished = Arc::new(AtomicBool::new(false));
        let shared = (drain.clone(), Arc::clone(&has_finished));
        let redrive = spawn(move || {
            let (drain, has_finished) = shared;
            if let Some(_delivery) = drain.track_unless_begun(Work::Delivery, &Reporter::default()) {
                assert!(!has_finished.load(Ordering::Relaxed));
            }
        });
        assert!(block_on(drain.finish(LIMIT)).is_complete());
        has_finished.store(true, Ordering::Relaxed);
        redrive.join().unwrap();
    });
}

#[test]
fn whoever_waits_for_the_beginning_is_woken_by_it() {
    check(|| {
        let drain = Drain::new();
        let clone = drain.clone();
        let signal = spawn(move || clone.begin());
        block_on(drain.begun());
        assert!(!drain.is_ready());
        signal.join().unwrap();
    });
}
