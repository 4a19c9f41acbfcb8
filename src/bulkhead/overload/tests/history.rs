use std::f64::consts::E;

use super::super::history::{History, Yield};
use super::super::signals::{End, Outcome};
use super::{ALONE, BESIDE_A_QUEUE, abandoned, answered};
use crate::testing::assert_near;

/// After `count` requests in a row that took `time` each.
fn calm(count: u32, time: f64) -> History {
    let mut history = History::default();
    (0..count).for_each(|_| add(&mut history, time, |now| answered(now, time, 1.0)));
    history
}

/// Adds a request that ends `gap` after the one before.
fn add(history: &mut History, gap: f64, end: impl Fn(f64) -> End) {
    let now = history.last_end + gap;
    history.add(end(now), false, ALONE, now);
}

#[test]
fn the_calm_latency_is_the_mean_of_the_requests_that_met_no_crowd_and_no_limit() {
    let mut history = calm(1, 0.1);
    add(&mut history, 0.1, |now| answered(now, 0.3, 4.0));
    add(&mut history, 0.1, |now| answered(now, 9.0, 5.0));
    add(&mut history, 0.1, |now| End { was_limited: true, ..answered(now, 9.0, 1.0) });
    assert_near(history.calm, 0.2);
}

#[test]
fn a_hang_moves_the_calm_latency_little_once_that_is_known() {
    for (earlier, expected) in [(7, 0.1 + 29.9 / 8.0), (8, 0.1 + 0.71 / 9.0), (200, 0.1 + 0.71 / 64.0)] {
        let mut history = calm(earlier, 0.1);
        add(&mut history, 0.1, |now| answered(now, 30.0, 1.0));
        assert_near(history.calm, expected);
    }
}

#[test]
fn a_concurrency_becomes_usual_with_time_unless_there_is_a_limit() {
    let mut history = History::default();
    history.add(answered(30.0, 0.1, 10.0), true, ALONE, 30.0);
    assert_eq!([4.0, 4.1].map(|running| history.is_crowded(running)), [false, true]);
    history.add(answered(60.0, 0.1, 10.0), false, ALONE, 60.0);
    assert_eq!([14.0, 14.1].map(|running| history.is_crowded(running)), [false, true]);
}

#[test]
fn a_slow_failure_is_a_loss() {
    for (outcome, time, expected) in [
        (Outcome::Answered, 5.0, Yield::Served),
        (Outcome::Failed, 0.19, Yield::Served),
        (Outcome::Failed, 0.21, Yield::Lost),
        (Outcome::Abandoned, 0.001, Yield::Lost),
    ] {
        let end = End { outcome, ..answered(11.0, time, 1.0) };
        assert_eq!(calm(100, 0.1).add(end, false, ALONE, 11.0), expected, "{outcome:?} after {time}");
    }
}

#[test]
fn the_answer_rate_falls_and_the_latency_grows_while_no_answer_comes() {
    let history = calm(100, 0.1);
    assert_near(history.answer_rate(10.05), 10.0);
    assert_near(history.answer_rate(12.0), 0.5);
    assert_near(history.latency(10.05), 0.1);
    assert_near(history.latency(12.0), 2.0);
}

#[test]
fn patience_is_learnt_from_the_whole_wait_of_callers_who_gave_the_route_a_chance() {
    let mut history = calm(100, 0.1);
    history.note_departure(0.04);
    assert_near(history.patience(), 0.7);
    add(&mut history, 0.1, |now| End { arrived: now - 2.0, ..abandoned(now, 0.5, 50.0) });
    assert_near(history.patience(), 2.0);
    history.note_departure(0.08);
    assert_near(history.patience(), 1.88);
}

#[test]
fn a_route_is_losing_from_when_most_requests_are_lost_until_they_are_not() {
    let mut history = calm(100, 0.1);
    (0..6).for_each(|_| add(&mut history, 1.0, |now| abandoned(now, 1.0, 50.0)));
    assert!(!history.is_losing());
    (0..2).for_each(|_| add(&mut history, 1.0, |now| abandoned(now, 1.0, 50.0)));
    assert_near(history.losing_since.unwrap(), 17.0);
    add(&mut history, 1.0, |now| answered(now, 1.0, 50.0));
    assert!(!history.is_losing());
}

#[test]
fn callers_who_hang_up_at_once_are_no_losses() {
    let mut history = calm(100, 0.1);
    (0..50).for_each(|_| add(&mut history, 0.1, |now| abandoned(now, 0.04, 50.0)));
    assert!(!history.is_losing());
}

#[test]
fn a_latency_that_no_limit_could_lower_counts_as_the_routes_own_and_fades() {
    let mut history = calm(100, 0.1);
    assert_near(history.own_latency(), 0.1);
    history.incurable = 2.0;
    add(&mut history, 10.0, |now| answered(now, 0.1, 1.0));
    assert_near(history.own_latency(), 1.5);
}

#[test]
fn the_share_of_quick_requests_follows_them() {
    let mut history = calm(1, 1.0);
    add(&mut history, 0.1, |now| answered(now, 0.1, 1.0));
    assert_near(history.quick, 0.1);
    add(&mut history, 0.1, |now| answered(now, 0.1, 1.0));
    assert_near(history.quick, 1.0 / 11.0);
}

#[test]
fn a_known_calm_latency_stands_while_another_route_has_a_queue() {
    for (earlier, expected) in [(7, 0.15), (8, 0.1)] {
        let mut history = calm(earlier, 0.1);
        history.add(answered(5.0, 0.5, 1.0), false, BESIDE_A_QUEUE, 5.0);
        assert_near(history.calm, expected);
    }
}

#[test]
fn a_calm_latency_near_the_callers_patience_is_doubted() {
    let mut history = calm(10, 0.5);
    assert_near(history.likely_calm(), 0.5);
    history.note_departure(1.0);
    assert_near(history.likely_calm(), 0.2);
}

#[test]
fn the_best_rate_counts_unreported_answers_and_fades_slowly() {
    let mut history = History::default();
    add(&mut history, 1.0, |now| End { unreported: 99.0, ..answered(now, 0.1, 1.0) });
    add(&mut history, 1.0, |now| End { unreported: 99.0, ..answered(now, 0.1, 1.0) });
    assert_near(history.best_rate, 100.0 + 100.0 / E);
    add(&mut history, 600.0, |now| answered(now, 0.1, 1.0));
    assert_near(history.best_rate, (100.0 + 100.0 / E) / E);
}

#[test]
fn an_answer_for_which_its_caller_waited_longer_adds_to_the_patience() {
    let mut history = calm(100, 0.1);
    history.note_departure(1.0);
    add(&mut history, 0.1, |now| answered(now, 0.5, 50.0));
    assert_near(history.patience(), 1.0);
    add(&mut history, 0.1, |now| End { arrived: now - 2.6, ..answered(now, 0.5, 50.0) });
    assert_near(history.patience(), 1.1);
}
