//! The edges of a pause, and the bounds on pauses and on the calls that wait for them.

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use super::{PauseSnapshot, Pauses, QuotaId, RetryAfterConfig};
use crate::event::{Event, EventKind, Reporter};
use crate::eviction::{Evictable, Retention};
use crate::seed_jitter;
use crate::settings::Section;
use crate::time::Time;

const QUOTA: QuotaId = QuotaId(0);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many milliseconds into a test.
fn at(millis: u64) -> Time {
    static START: LazyLock<Time> = LazyLock::new(Time::now);
    START.plus(ms(millis))
}

/// `QUOTA` is paused for the first 10 s.
fn paused(config: RetryAfterConfig) -> Arc<Pauses> {
    let pauses = Pauses::new(config.resolve(), Reporter::default());
    pauses.obey(QUOTA, ms(10_000), at(0));
    pauses
}

#[test]
fn each_pause_ends_on_time_and_leaves_the_others_in_force() {
    let pauses = paused(RetryAfterConfig::default());
    pauses.obey(QuotaId(1), ms(1000), at(0));
    assert_eq!([999, 1000].map(|now| pauses.look_up(QuotaId(1), at(now)).is_some()), [true, false]);
    assert_eq!(pauses.snapshot(at(1000)), PauseSnapshot { paused: 1, waiting: 0, time_left: Some(ms(9000)) });
    assert_eq!(pauses.snapshot(at(10_000)), PauseSnapshot { paused: 0, waiting: 0, time_left: None });
    assert_eq!([9999, 10_000].map(|now| pauses.retention(at(now))), [Retention::Troubled, Retention::Idle]);
}

#[test]
fn a_pause_is_reported_when_it_starts_and_not_when_it_is_extended() {
    let pauses = paused(RetryAfterConfig::default());
    let (sender, events) = mpsc::channel();
    pauses.reporter.listen(Arc::new(move |event: &Event| {
        if let EventKind::Paused { duration } = event.kind() {
            sender.send(*duration).unwrap();
        }
    }));
    let hints = [(1000, 9000), (2000, 9000), (11_000, 500), (20_000, 0)];
    let lengths = hints.map(|(now, hint)| pauses.begin(QUOTA, ms(hint), at(now)));
    assert_eq!(lengths, [None, Some(ms(9000)), Some(ms(500)), None]);
    assert_eq!(events.try_iter().collect::<Vec<_>>(), [ms(500)]);
}

#[test]
fn past_10000_pauses_the_one_that_ends_first_makes_room_for_a_new_one() {
    let pauses = paused(RetryAfterConfig::default());
    (1..10_000).for_each(|quota| pauses.obey(QuotaId(quota), ms(20_000), at(0)));
    for (quota, keeps_first) in [(1, true), (10_000, false)] {
        pauses.obey(QuotaId(quota), ms(30_000), at(0));
        assert_eq!((pauses.look_up(QUOTA, at(0)).is_some(), pauses.snapshot(at(0)).paused), (keeps_first, 10_000));
    }
}

#[test]
fn a_call_that_stops_waiting_frees_exactly_its_own_place() {
    let pauses = paused(RetryAfterConfig::default().max_waiting(3));
    let join = || pauses.join(QUOTA, pauses.look_up(QUOTA, at(0)).unwrap(), at(4000));
    let mut waiters = vec![join().unwrap(), join().unwrap(), join().unwrap()];
    assert_eq!(join().unwrap_err().retry_after(), Some(ms(6000)));
    while waiters.pop().is_some() {
        assert_eq!(pauses.snapshot(at(0)).waiting as usize, waiters.len());
    }
}

#[test]
fn a_call_waits_up_to_max_wait_in_all_and_keeps_half_of_the_time_before_its_deadline() {
    seed_jitter(1);
    let pauses = paused(RetryAfterConfig::default());
    let waiter = pauses.join(QUOTA, pauses.look_up(QUOTA, at(0)).unwrap(), at(0)).unwrap();
    assert_eq!(waiter.next_look(at(0), at(10_000)).unwrap_err().setting(), Some("deadline"));
    let latest = (0..100).filter_map(|_| waiter.next_look(at(0), at(11_000)).unwrap()).max().unwrap();
    assert!(at(10_400) < latest && latest <= at(10_500));
    pauses.obey(QUOTA, ms(59_000), at(1000));
    assert_eq!(waiter.next_look(at(1000), Time::NEVER).unwrap(), Some(at(60_000)));
    pauses.obey(QUOTA, ms(59_001), at(1000));
    assert_eq!(waiter.next_look(at(1000), Time::NEVER).unwrap_err().setting(), Some("retry_after.max_wait"));
}

#[test]
fn a_pause_that_another_process_was_asked_for_holds_here_too() {
    let handle = super::RetryAfterHandle(Pauses::new(RetryAfterConfig::default().resolve(), Reporter::default()));
    assert!(!handle.0.may_hold_any());
    handle.adopt(QUOTA.0, ms(60_000));
    assert!(handle.0.may_hold_any());
    assert_eq!(handle.snapshot().paused, 1);
}
