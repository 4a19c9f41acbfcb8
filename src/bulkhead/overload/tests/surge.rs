use super::super::history::History;
use super::super::signals::{Finding, Others};
use super::super::surge::Surge;
use super::{ALONE, answered, load};

/// The route became crowded at this time, with five requests running.
const CROWDED: f64 = 10.0;

/// It gave its only answer just then, in `calm`.
fn history(calm: f64) -> History {
    let mut history = History::default();
    history.add(answered(CROWDED, calm, 1.0), false, ALONE, CROWDED);
    history
}

fn possible() -> Surge {
    let mut surge = Surge::default();
    surge.advance(load(CROWDED, 5.0, 0.0), &History::default());
    surge
}

fn permits_after(mut surge: Surge, lasted: f64, running: f64, history: &History, others: Others) -> Option<f64> {
    let load = load(CROWDED + lasted, running, 0.0);
    surge.advance(load, history);
    surge.on_arrival(load, history, others);
    surge.permits()
}

#[test]
fn requests_that_pile_up_at_once_are_held_where_they_are() {
    let permits = |(lasted, running)| permits_after(possible(), lasted, running, &history(0.02), ALONE);
    let cases = [(0.1, 17.0), (0.1, 16.0), (0.49, 30.0), (0.51, 30.0)];
    assert_eq!(cases.map(permits), [Some(17.0), None, Some(30.0), None]);
}

#[test]
fn fewer_are_enough_beside_another_routes_surge() {
    let others = Others { finding: Finding::Surge, ..ALONE };
    let permits = |running| permits_after(possible(), 0.1, running, &history(0.02), others);
    assert_eq!([8.0, 9.0].map(permits), [None, Some(9.0)]);
}

#[test]
fn growth_that_the_route_could_answer_is_no_surge() {
    let permits = |(best_rate, answers)| {
        let mut surge = possible();
        let mut history = history(0.02);
        history.best_rate = best_rate;
        (0..answers).for_each(|_| surge.on_answer());
        permits_after(surge, 0.1, 35.0, &history, ALONE)
    };
    assert_eq!([(190.0, 0), (210.0, 0), (0.0, 19), (0.0, 20)].map(permits), [Some(35.0), None, Some(35.0), None]);
}

#[test]
fn a_route_must_have_slowed_by_more_than_a_busy_machine_explains() {
    let is_paced = |(calm, lasted)| permits_after(possible(), lasted, 30.0, &history(calm), ALONE).is_some();
    assert_eq!([(0.1, 0.09), (0.1, 0.11), (0.001, 0.02), (0.001, 0.03)].map(is_paced), [false, true, false, true]);
}

#[test]
fn a_route_that_still_answers_has_slowed_if_its_answers_have() {
    let is_paced = |recent_answer| {
        let mut history = history(0.1);
        history.recent_answer = recent_answer;
        history.last_answer = CROWDED + 0.29;
        permits_after(possible(), 0.3, 30.0, &history, ALONE).is_some()
    };
    assert_eq!([0.19, 0.21].map(is_paced), [false, true]);
}

#[test]
fn a_route_that_has_never_answered_is_not_paced() {
    assert_eq!(permits_after(possible(), 0.3, 300.0, &History::default(), ALONE), None);
}

const PACED: Surge = Surge::Paced { since: CROWDED + 0.1, permits: 30.0 };

#[test]
fn each_answer_lets_one_more_request_run() {
    let mut surge = PACED;
    (0..3).for_each(|_| surge.on_answer());
    assert_eq!(surge.permits(), Some(33.0));
}

#[test]
fn pacing_ends_when_permits_are_spare_or_no_answer_comes_and_never_lasts_long() {
    let is_paced = |(lasted, running, queued, last_answer)| {
        let mut surge = PACED;
        let mut history = history(0.02);
        history.last_answer = CROWDED + last_answer;
        surge.advance(load(CROWDED + lasted, running, queued), &history);
        surge.permits().is_some()
    };
    for (case, expected) in [
        ((0.2, 26.0, 0.0, 0.0), true),
        ((0.2, 25.0, 0.0, 0.0), false),
        ((0.2, 25.0, 1.0, 0.0), true),
        ((0.54, 30.0, 120.0, 0.0), true),
        ((0.56, 30.0, 120.0, 0.0), false),
        ((0.99, 30.0, 121.0, 0.0), true),
        ((1.01, 30.0, 121.0, 0.0), false),
        ((1.29, 30.0, 9.0, 1.0), true),
        ((1.31, 30.0, 9.0, 1.0), false),
    ] {
        assert_eq!(is_paced(case), expected, "{case:?}");
    }
}

#[test]
fn a_surge_is_paced_again_only_after_the_crowd_has_gone() {
    assert_eq!(permits_after(Surge::Released, 0.1, 300.0, &history(0.02), ALONE), None);
    let mut surge = Surge::Released;
    surge.advance(load(CROWDED, 4.0, 0.0), &History::default());
    assert_eq!(surge, Surge::None);
}
