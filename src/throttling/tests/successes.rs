//! When refusals are throttling, and when they are failures.

use super::{at, ms};
use crate::throttling::Successes;

#[test]
fn a_success_vouches_for_a_minute_and_a_hope_that_failed_returns_only_with_a_new_run() {
    let successes = Successes::new();
    successes.add(at(0));
    assert!(successes.are_expected(0, at(60_000)));
    assert_eq!([1, 0, 1].map(|unanswered| successes.are_expected(unanswered, at(60_001))), [true, false, false]);
    for (now, is_new_run) in [(61_000, true), (71_000, false), (81_001, true)] {
        successes.add_refusal(ms(0), at(now));
        assert_eq!([1, 0].map(|unanswered| successes.are_expected(unanswered, at(now))), [is_new_run, false]);
    }
}

#[test]
fn refusals_are_throttling_for_twice_the_run_before_between_one_and_ten_seconds() {
    // The last of these runs was an outage.
    for (run, grace) in [(100, 1000), (3000, 6000), (10_000, 10_000), (10_001, 1000)] {
        let successes = Successes::new();
        successes.add_refusal(ms(0), at(0));
        successes.add(at(run));
        successes.add_refusal(ms(0), at(run));
        successes.add_refusal(ms(0), at(run + 500));
        assert_eq!([grace, grace + 1].map(|later| successes.surround_refusals(0, at(run + later))), [true, false]);
    }
}

#[test]
fn the_time_spent_refusing_counts_a_pause_as_a_minute_at_most_and_ends_with_a_success_or_disuse() {
    let successes = Successes::new();
    for (now, wait, refusing_for) in [(0, 0, 0), (5000, 300_000, 5000), (305_000, 1000, 65_000)] {
        successes.add_refusal(ms(wait), at(now));
        assert_eq!(successes.refusing_for(at(now)), ms(refusing_for));
    }
    assert_eq!([366_000, 366_001].map(|now| successes.refusing_for(at(now))), [ms(65_000), ms(0)]);
    successes.add(at(306_000));
    assert_eq!(successes.refusing_for(at(306_000)), ms(0));
}
