//! What a window of time holds, and for how long.

use super::super::Window;
use super::super::window::{Counts, Mark, Results};
use crate::testing::{at, ms};

fn ten_seconds() -> Results {
    Results::new(Window::Time(ms(10_000)), at(0))
}

#[test]
fn results_and_calls_in_flight_are_forgotten_together_once_they_are_too_old() {
    let mut results = ten_seconds();
    results.expect(8);
    results.push(Mark::SlowFailure, 2);
    results.slide(at(9999));
    assert_eq!([0.25, 0.26].map(|share| results.totals().reaches(2, share)), [true, false]);
    assert_eq!(results.next_slide(), at(10_000));
    results.slide(at(10_000));
    assert_eq!(results.totals(), Counts::default());
}

#[test]
fn a_success_can_turn_into_a_failure_only_once_and_only_while_it_is_in_the_window() {
    let mut results = ten_seconds();
    results.push(Mark::Success, 1);
    assert_eq!([results.amend(at(0), 0), results.amend(at(0), 0)], [true, false]);

    results.slide(at(10_000));
    results.push(Mark::Success, 1);
    assert!(!results.amend(at(0), 1));
    assert_eq!(results.totals(), Counts::with_failures(1, 0));
}
