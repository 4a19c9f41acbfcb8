//! The bounds on an origin's lines.

use super::{at, ms};
use crate::throttling::{Answer, Lines, Sent};

const ROUTE: u64 = 1;

fn has_room_for(lines: &Lines, quota: u64, millis: u64) -> bool {
    lines.is_worth_joining(quota, ROUTE, ms(1000), at(millis))
}

fn succeed(lines: &Lines, quota: u64, millis: u64) {
    lines.answered(quota, Sent { at: at(millis), route: ROUTE, turn: None }, Answer::Accepted, at(millis));
}

#[test]
fn a_line_is_forgotten_at_the_first_sweep_after_a_minute_without_use() {
    let lines = Lines::new();
    assert!(!lines.exist());
    has_room_for(&lines, 1, 0);
    for (now, exists) in [(60_000, true), (69_999, true), (70_000, false)] {
        succeed(&lines, 2, now);
        assert_eq!(lines.exist(), exists, "at {now}");
    }
}

#[test]
fn ten_thousand_lines_leave_no_room_for_another_until_they_are_idle() {
    let lines = Lines::new();
    assert!((0..10_000).all(|quota| has_room_for(&lines, quota, 0)));
    assert!(has_room_for(&lines, 0, 0));
    assert!(!has_room_for(&lines, 10_000, 0));
    assert!(has_room_for(&lines, 10_000, 60_001));
}

#[test]
fn a_success_is_remembered_for_its_own_quota_and_route() {
    let lines = Lines::new();
    has_room_for(&lines, 1, 0);
    succeed(&lines, 1, 10);
    assert!(lines.has_succeeded_since(1, ROUTE, at(10)));
    assert!(!lines.has_succeeded_since(1, ROUTE, at(11)));
    assert!(!lines.has_succeeded_since(1, ROUTE + 1, at(0)));
    assert!(!lines.has_succeeded_since(2, ROUTE, at(0)));
}
