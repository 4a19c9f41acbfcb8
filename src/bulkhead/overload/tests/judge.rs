use std::sync::Arc;

use super::super::arrivals::Stall;
use super::super::gate::Gate;
use super::super::profile::Profile;
use super::super::routes::Route;
use super::super::{Overload, OverloadOptions};
use super::gate::take_slot;
use super::{QUEUE, at, healthy, in_flight, ms, slowed_to};
use crate::Priority;
use crate::bulkhead::round::Ending::Answer;
use crate::event::Reporter;
use crate::sync::Ordering;

const ON: OverloadOptions = OverloadOptions { enabled: true, max_waiting: 100, has_priorities: false };

fn server(options: OverloadOptions, profile: Profile) -> (Arc<Overload>, Route) {
    let overload = Overload::new(Reporter::default());
    overload.configure(options);
    (Arc::new(overload), Route { profile, ..Route::default() })
}

/// Wastes `count` requests, and returns whether their route is then limited.
fn waste(overload: &Overload, route: &Route, count: u32, crowd: u32, took: u64) -> bool {
    (0..count).for_each(|_| overload.judge_waste(route, in_flight(crowd), in_flight(crowd), ms(took), at(0)));
    overload.limits(route)
}

#[test]
fn a_request_is_watched_unless_that_is_off_or_the_server_is_all_but_idle() {
    for (enabled, running, now, is_watched) in
        [(true, 3, 0, false), (true, 4, 0, true), (true, 3, 1, true), (false, 4, 1, false)]
    {
        let (overload, _) = server(OverloadOptions { enabled, ..ON }, Profile::default());
        overload.rests_until.store(at(1));
        assert_eq!(overload.watch(|| 0, Priority::Normal, running, at(now)).is_some(), is_watched);
    }
}

#[test]
fn a_climb_alone_brings_a_limit_only_in_a_surge_with_priorities_or_soon_after_shedding() {
    // It could answer 12 in 500 ms. 1.75 times that, and three standard deviations, make 31.4.
    for (arrivals, has_priorities, wary_until, is_limited) in
        [(31, false, 0, false), (32, false, 0, true), (0, true, 0, true), (0, false, 1, true)]
    {
        let (overload, route) = server(OverloadOptions { has_priorities, ..ON }, slowed_to(500));
        overload.change(at(0), |gate| gate.wary_until = at(wary_until));
        (0..arrivals).for_each(|_| _ = route.arrivals.add());
        overload.judge_answer(&route, 0, in_flight(12), ms(500), at(0));
        assert_eq!(overload.limits(&route), is_limited);
    }
}

#[test]
fn a_slow_answer_brings_a_congested_route_under_a_limit_that_is_in_force() {
    for (recent, took, is_limited) in [(500, 500, true), (500, 200, false), (300, 500, false)] {
        let (overload, route) = server(ON, slowed_to(recent));
        overload.change(at(0), |gate| (0..10).for_each(|_| gate.wasted(QUEUE, 0, at(0))));
        overload.judge_answer(&route, 0, in_flight(12), ms(took), at(0));
        assert_eq!(overload.limits(&route), is_limited);
    }
}

#[test]
fn only_slow_answers_count_against_waste() {
    for (took, is_limited) in [(249, true), (250, false)] {
        let (overload, route) = server(ON, slowed_to(500));
        assert!(!waste(&overload, &route, 9, 12, 900));
        overload.judge_answer(&Route { profile: healthy(), ..Route::default() }, 0, in_flight(3), ms(took), at(0));
        assert_eq!(waste(&overload, &route, 1, 12, 900), is_limited);
    }
}

#[test]
fn a_stall_brings_a_limit_only_while_its_requests_are_still_in_flight() {
    for (running, is_limited) in [(99, false), (100, true)] {
        let (overload, route) = server(ON, healthy());
        route.in_flight.store(running, Ordering::Relaxed);
        overload.in_flight.store(running, Ordering::Relaxed);
        overload.judge_stall(&route, Stall { lasted: ms(1000), arrivals: 100 }, at(0));
        assert_eq!(overload.limits(&route), is_limited);
    }
}

#[test]
fn a_limit_is_tried_on_a_guess_once_for_a_crowd_of_usual_patience_at_a_new_server() {
    let guesses = |answers, crowd, took| {
        let (overload, route) = server(ON, Profile::default());
        (0..answers).for_each(|_| overload.judge_answer(&Route::default(), 0, in_flight(1), ms(5), at(0)));
        let is_limited = waste(&overload, &route, 10, crowd, took);
        overload.change(at(0), Gate::lift);
        assert!(!waste(&overload, &route, 10, crowd, took));
        is_limited
    };
    assert_eq!([7, 8].map(|answers| guesses(answers, 32, 1000)), [true, false]);
    assert_eq!([31, 32].map(|crowd| guesses(0, crowd, 1000)), [false, true]);
    assert_eq!([49, 50, 10_000, 10_001].map(|took| guesses(0, 32, took)), [false, true, true, false]);
}

#[test]
fn only_slow_failures_lower_the_limit() {
    for (took, limit) in [(249, 4), (250, 2)] {
        let (overload, route) = server(ON, healthy());
        overload.change(at(0), |gate| {
            gate.climbed(QUEUE, at(0));
            let first = take_slot(gate, 0);
            gate.release(first, Answer, at(0));
        });
        for now in (0..5).map(|batch| batch * took) {
            for slot in overload.change(at(now), |gate| [(); 4].map(|()| take_slot(gate, now))) {
                overload.judge_waste_under_limit(&route, slot, ms(took), at(now + took));
            }
        }
        assert_eq!(overload.gate.lock().snapshot().unwrap().limit, limit);
    }
}

#[test]
fn a_route_that_keeps_failing_joins_the_limit_and_is_let_go_if_only_others_are_answered() {
    for (others_answered, own_answered, stays) in [(900, 100, false), (100, 100, true), (900, 900, true)] {
        let (overload, route) = server(ON, healthy());
        overload.change(at(0), |gate| gate.climbed(QUEUE, at(0)));
        assert_eq!([3, 1].map(|count| waste(&overload, &route, count, 3, 1000)), [false, true]);
        let slot = overload.change(at(900), |gate| {
            let [first, second] = [(); 2].map(|()| take_slot(gate, 0));
            gate.release(first, Answer, at(100));
            let slot = take_slot(gate, 100);
            gate.release(second, Answer, at(others_answered));
            slot
        });
        route.answered_under_limit.store(at(own_answered));
        overload.judge_waste_under_limit(&route, slot, ms(1000), at(1100));
        assert_eq!(overload.limits(&route), stays);
        assert_eq!(waste(&overload, &route, 4, 3, 1000), stays);
    }
}

#[test]
fn a_route_that_joins_a_limit_on_trial_starts_the_trial_afresh() {
    // With no answer under it, the limit is lifted after 20 times the congested latency.
    for (joins_at, is_limited) in [(0, false), (10_000, true)] {
        let (overload, route) = server(ON, slowed_to(500));
        overload.change(at(0), |gate| (0..10).for_each(|_| gate.wasted(QUEUE, 0, at(0))));
        overload.judge_answer(&route, 0, in_flight(12), ms(500), at(joins_at));
        overload.change(at(20_001), |_| {});
        assert_eq!(overload.limits(&route), is_limited);
    }
}
