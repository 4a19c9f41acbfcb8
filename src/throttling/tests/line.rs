//! Who leaves the line, and when.

use std::task::Waker;

use super::{at, ms};
use crate::throttling::line::Line;
use crate::throttling::{Answer, Conditions, Release, Sent, Turn};
use crate::time::Time;

const ROUTE: u64 = 1;
const OTHER_ROUTE: u64 = 2;

fn ask(line: &mut Line, place: u64, millis: u64) -> Result<Release, Time> {
    line.ask(place, Conditions { not_before: Time::PAST, expects_success: true }, Waker::noop(), at(millis))
}

/// Tells of the success of a request that did not wait. Returns whether the first in line and the second are woken.
fn succeed(line: &mut Line, route: u64, millis: u64) -> [bool; 2] {
    let sent = Sent { at: at(millis), route, turn: None };
    line.answered(sent, Answer::Accepted, at(millis)).map(|waker| waker.is_some())
}

#[test]
fn calls_leave_in_order_and_pass_a_first_that_is_over_a_second_late() {
    let mut line = Line::new(at(0));
    let [first, second, third] = [ROUTE; 3].map(|route| line.join(route, at(0)));
    assert!(ask(&mut line, second, 0).is_err());
    let Ok(Release::Turn(turn)) = ask(&mut line, first, 0) else { panic!("the first has no turn") };
    // This leaves the pace at 20 a second.
    line.answered(Sent { at: at(0), route: ROUTE, turn: Some(turn) }, Answer::Neither, at(0));
    assert!(line.leave(first).1.is_some(), "the second is woken");
    assert_eq!(ask(&mut line, second, 49).err(), Some(at(50)));
    assert!(ask(&mut line, third, 1050).is_err_and(|again| again > at(1050)));
    assert!(matches!(ask(&mut line, third, 1051), Ok(Release::Turn(Turn::Paced(_)))));
}

#[test]
fn each_success_of_a_later_request_lets_one_call_go_and_dismisses_one_of_another_route() {
    let mut line = Line::new(at(0));
    let places = [ROUTE, OTHER_ROUTE, ROUTE].map(|route| line.join(route, at(10)));
    let paused = Conditions { not_before: at(5000), expects_success: true };
    assert!(places.iter().all(|&place| line.ask(place, paused, Waker::noop(), at(10)).is_err()));
    assert_eq!(succeed(&mut line, ROUTE, 10), [false, false]);
    assert_eq!(succeed(&mut line, ROUTE, 11), [true, true]);
    succeed(&mut line, ROUTE, 12);
    let releases = places.map(|place| line.ask(place, paused, Waker::noop(), at(12)));
    assert!(matches!(releases, [Ok(Release::Turn(Turn::Overtaken)), Ok(Release::Dismissed), Err(_)]));
}

#[test]
fn a_route_that_waited_in_vain_is_not_lined_up_until_it_succeeds() {
    let mut line = Line::new(at(0));
    let worth_joining = |line: &mut Line| [ROUTE, OTHER_ROUTE].map(|route| line.is_worth_joining(route, ms(1), at(9)));
    succeed(&mut line, OTHER_ROUTE, 5);
    line.give_up(ROUTE, at(5));
    line.give_up(OTHER_ROUTE, at(5));
    assert_eq!(worth_joining(&mut line), [false, true]);
    line.give_up(OTHER_ROUTE, at(6));
    succeed(&mut line, ROUTE, 7);
    assert_eq!(worth_joining(&mut line), [true, false]);
}

#[test]
fn a_line_is_too_long_if_twice_the_measured_rate_would_not_clear_it_in_time() {
    let mut line = Line::new(at(0));
    let places: Vec<_> = (0..25).map(|_| line.join(ROUTE, at(0))).collect();
    for (now, &place) in [0, 100, 200, 300, 400].into_iter().zip(&places) {
        let Ok(Release::Turn(turn)) = ask(&mut line, place, now) else { panic!("no turn at {now} ms") };
        line.leave(place);
        line.answered(Sent { at: at(now), route: ROUTE, turn: Some(turn) }, Answer::Accepted, at(now));
    }
    assert!(line.is_worth_joining(ROUTE, ms(1), at(400)));
    // This fixes the rate at 40 a second, with 20 calls left.
    line.answered(Sent { at: at(400), route: ROUTE, turn: None }, Answer::Throttled, at(400));
    assert_eq!([249, 250].map(|left| line.is_worth_joining(ROUTE, ms(left), at(400))), [false, true]);
}

#[test]
fn a_line_is_forgotten_after_a_minute_unused_but_never_with_a_call_in_it() {
    let mut line = Line::new(at(0));
    let place = line.join(ROUTE, at(1000));
    assert!(!line.is_idle(at(99_000)));
    succeed(&mut line, ROUTE, 1001);
    assert!(!line.is_idle(at(99_000)));
    line.leave(place);
    assert_eq!([61_000, 61_001].map(|now| line.is_idle(at(now))), [false, true]);
}

#[test]
fn only_the_latest_32_hopeless_routes_are_remembered() {
    let mut line = Line::new(at(0));
    (0..33).for_each(|route| line.give_up(route, at(0)));
    assert_eq!([0, 1].map(|route| line.is_worth_joining(route, ms(1000), at(0))), [true, false]);
}

#[test]
fn the_first_in_line_is_woken_when_an_answer_brings_its_turn_nearer() {
    for (answer, is_woken) in [(Answer::Accepted, true), (Answer::Neither, false)] {
        let mut line = Line::new(at(0));
        let [first, second] = [ROUTE; 2].map(|route| line.join(route, at(0)));
        let Ok(Release::Turn(turn)) = ask(&mut line, first, 0) else { panic!("the first has no turn") };
        line.leave(first);
        assert!(ask(&mut line, second, 0).is_err());
        let [_, woken] = line.answered(Sent { at: at(0), route: ROUTE, turn: Some(turn) }, answer, at(1));
        assert_eq!(woken.is_some(), is_woken);
    }
}

#[test]
fn only_a_refusal_beside_the_line_shows_that_the_limit_is_near() {
    for (answer, is_measured) in [(Answer::Throttled, true), (Answer::Neither, false)] {
        let mut line = Line::new(at(0));
        for now in (0..5).map(|turn| turn * 100) {
            let place = line.join(ROUTE, at(0));
            let Ok(Release::Turn(turn)) = ask(&mut line, place, now) else { panic!("no turn at {now}") };
            line.leave(place);
            line.answered(Sent { at: at(now), route: ROUTE, turn: Some(turn) }, Answer::Accepted, at(now));
        }
        line.answered(Sent { at: at(400), route: ROUTE, turn: None }, answer, at(400));
        // With a measured rate, nobody joins behind a call if there is no time left.
        line.join(ROUTE, at(400));
        assert_eq!(line.is_worth_joining(ROUTE, ms(0), at(400)), !is_measured);
    }
}
