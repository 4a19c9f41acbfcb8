use std::sync::Arc;
use std::time::Duration;

use super::{block_on, check, is_pending, queued, spawn};
use crate::throttling::{Answer, Conditions, Lines, Release, Sent, Turn};
use crate::time::Time;

const QUOTA: u64 = 1;
const ROUTE: u64 = 2;

/// A call that may go as soon as it is first. The pace has room for one, since the clock stands still.
const READY: Conditions = Conditions { not_before: Time::PAST, expects_success: true };
/// A call that only another's success can let go.
const PAUSED: Conditions = Conditions { not_before: Time::NEVER, expects_success: true };
/// A call that is dismissed as soon as it is first.
const HOPELESS: Conditions = Conditions { not_before: Time::PAST, expects_success: false };

fn wait(lines: &Arc<Lines>, conditions: Conditions) -> impl Future<Output = Option<Release>> + Send + use<> {
    let lines = Arc::clone(lines);
    async move { lines.wait(QUOTA, ROUTE, Time::NEVER, |_| conditions).await }
}

/// Reports the success of a request that went round the line, and was sent after all that wait in it.
fn overtake(lines: &Arc<Lines>) -> impl FnOnce() + Send + use<> {
    let lines = Arc::clone(lines);
    let later = Time::now().plus(Duration::from_millis(1));
    move || lines.answered(QUOTA, Sent { at: later, route: ROUTE, turn: None }, Answer::Accepted, later)
}

#[test]
fn the_turn_passes_over_waiters_that_are_dropped_at_once() {
    check(|| {
        let lines = Arc::new(Lines::new());
        let leavers = [queued(wait(&lines, PAUSED)), queued(wait(&lines, PAUSED))];
        let others = leavers.map(|leaver| spawn(move || drop(leaver)));
        assert!(matches!(block_on(wait(&lines, READY)), Some(Release::Turn(Turn::Paced(0)))));
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(lines.waiting(), 0);
    });
}

#[test]
fn a_waiter_that_is_dropped_as_it_is_let_go_does_not_hold_up_the_next() {
    check(|| {
        let lines = Arc::new(Lines::new());
        let leaver = queued(wait(&lines, PAUSED));
        let stayer = queued(wait(&lines, READY));
        let others = [spawn(move || drop(leaver)), spawn(overtake(&lines))];
        assert!(matches!(block_on(stayer), Some(Release::Turn(_))));
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(lines.waiting(), 0);
    });
}

#[test]
fn a_success_lets_one_waiter_go_and_wakes_the_next() {
    check(|| {
        let lines = Arc::new(Lines::new());
        let first = queued(wait(&lines, PAUSED));
        let second = queued(wait(&lines, READY));
        let mut third = queued(wait(&lines, READY));
        let success = spawn(overtake(&lines));
        let first = spawn(move || block_on(first));
        assert!(matches!(block_on(second), Some(Release::Turn(Turn::Paced(0)))));
        assert!(matches!(first.join().unwrap(), Some(Release::Turn(Turn::Overtaken))));
        success.join().unwrap();
        assert!(is_pending(&mut third));
        assert_eq!(lines.waiting(), 1);
    });
}

#[test]
fn calls_that_race_to_make_a_line_all_get_through_it() {
    check(|| {
        let lines = Arc::new(Lines::new());
        let others = [wait(&lines, HOPELESS), wait(&lines, HOPELESS)].map(|call| spawn(move || block_on(call)));
        assert!(matches!(block_on(wait(&lines, READY)), Some(Release::Turn(_))));
        for other in others {
            assert!(matches!(other.join().unwrap(), Some(Release::Dismissed)));
        }
        assert!(lines.exist());
        assert_eq!(lines.waiting(), 0);
    });
}
