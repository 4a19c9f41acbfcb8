use super::super::controller::Controller;
use super::super::signals::{End, Finding, Others, Standing};
use super::{ALONE, BESIDE_A_QUEUE, abandoned, answered, load};
use crate::testing::assert_near;

const LOWER: Others = Others { standing: Standing::Lower, ..ALONE };
const GIVING_WAY: Others = Others { standing: Standing::GivingWay, ..ALONE };
const ON_THREAD: Others = Others { wait_for_its_thread: true, ..ALONE };

struct Route {
    controller: Controller,
    others: Others,
    now: f64,
    running: f64,
    queued: f64,
}

impl Route {
    fn unused(now: f64) -> Self {
        Self { controller: Controller::default(), others: ALONE, now, running: 1.0, queued: 0.0 }
    }

    /// It has been giving 100 answers a second, which took `time` each.
    fn calm(time: f64, others: Others) -> Self {
        let mut route = Self::unused(10.0);
        route.answer(200, time);
        Self { running: 10.0, others, ..route }
    }

    /// It has a limit of 32 on trial, and requests wait.
    fn limited(others: Others) -> Self {
        let mut route = Self::calm(0.1, ALONE);
        assert_eq!(route.limit_after_delay(1.0), Some(32));
        Self { others, queued: 1.0, ..route }
    }

    /// Its limit has passed its trial.
    fn tried(others: Others) -> Self {
        let mut route = Self::limited(ALONE);
        (0..30).for_each(|_| route.end(0.01, |now| End { was_limited: true, ..answered(now, 0.6, 30.0) }));
        (0..200).for_each(|_| route.end(0.01, |now| End { was_limited: true, ..answered(now, 0.3, 30.0) }));
        Self { others, ..route }
    }

    /// Its requests in flight have leapt to 30, and are paced.
    fn paced() -> Self {
        let mut route = Self::calm(0.05, ALONE);
        route.wait(0.0);
        route.running = 30.0;
        route.arrive(0.1);
        Self { queued: 1.0, ..route }
    }

    fn wait(&mut self, time: f64) {
        self.now += time;
        self.controller.advance(load(self.now, self.running, self.queued), self.others);
    }

    fn arrive(&mut self, gap: f64) {
        self.wait(gap);
        self.controller.on_arrival(load(self.now, self.running, self.queued), self.others);
    }

    fn end(&mut self, gap: f64, end: impl Fn(f64) -> End) {
        self.wait(gap);
        self.controller.on_end(end(self.now), load(self.now, self.running, self.queued), self.others);
    }

    fn answer(&mut self, count: u32, time: f64) {
        (0..count).for_each(|_| self.end(0.01, |now| answered(now, time, 1.0)));
    }

    fn limit(&self) -> Option<u32> {
        self.controller.decision().map(|decision| decision.limit)
    }

    fn shed_after(&self) -> Option<f64> {
        self.controller.decision()?.shed_after
    }

    fn limit_after_delay(&mut self, latency: f64) -> Option<u32> {
        self.controller.on_delay(latency, load(self.now, self.running, self.queued), self.others);
        self.limit()
    }

    /// How many callers, `gap` apart, must leave after `patience` until `holds`.
    fn losses_until(&mut self, gap: f64, patience: f64, holds: fn(&Self) -> bool) -> Option<u32> {
        (1..40).find(|_| {
            self.end(gap, |now| abandoned(now, patience, 50.0));
            holds(self)
        })
    }

    fn losses_until_it_sheds(&mut self, gap: f64) -> Option<u32> {
        self.losses_until(gap, 1.0, |route| route.shed_after().is_some())
    }

    /// Concurrency grows fourfold, and latency from 0.1 s, while the answers keep their rate but for one `pause`.
    fn limit_after_climb(&mut self, latency: f64, pause: f64) -> Option<u32> {
        let earlier = [(0.01, 0.1, 10.0); 6];
        let later = [(0.01, latency, 40.0); 3];
        for (gap, time, concurrency) in earlier.into_iter().chain(later).chain([(pause, latency, 40.0)]) {
            self.running += 1.0;
            self.end(gap, |now| answered(now, time, concurrency));
        }
        self.limit()
    }
}

#[test]
fn a_delay_brings_a_limit_if_it_is_over_the_target_and_the_route_is_crowded() {
    let limit = |(latency, running)| Route { running, ..Route::calm(0.1, ALONE) }.limit_after_delay(latency);
    assert_eq!([(0.3, 10.0), (0.32, 10.0), (1.0, 4.0)].map(limit), [None, Some(32), None]);
    assert_eq!(Route::calm(0.1, ALONE).controller.most_uncrowded(), 4);
}

#[test]
fn a_later_delay_leaves_the_limit_alone() {
    let mut route = Route::limited(ALONE);
    route.now += 5.0;
    assert_eq!(route.limit_after_delay(0.4), Some(32));
}

#[test]
fn the_target_is_lower_beside_a_more_important_route_and_on_the_runtimes_thread() {
    let limit = |others| Route::calm(0.1, others).limit_after_delay(1.0);
    assert_eq!([ALONE, LOWER, GIVING_WAY, ON_THREAD].map(limit), [32, 23, 19, 23].map(Some));
}

#[test]
fn the_target_follows_the_callers_patience() {
    for (patience, expected) in [(2.0, 71), (0.3, 16)] {
        let mut route = Route::calm(0.1, ALONE);
        route.controller.on_departure(patience, ALONE);
        assert_eq!(route.limit_after_delay(5.0), Some(expected));
    }
}

#[test]
fn a_slow_routes_target_leaves_its_workers_room() {
    assert_eq!(Route::calm(1.0, ALONE).limit_after_delay(5.0), Some(171));
}

#[test]
fn a_delay_near_the_calm_latency_is_none_however_impatient_the_callers() {
    let is_limited = |latency| {
        let mut route = Route::calm(1.0, ALONE);
        route.controller.on_departure(1.0, ALONE);
        route.limit_after_delay(latency).is_some()
    };
    assert_eq!([1.25, 1.35].map(is_limited), [false, true]);
}

#[test]
fn a_limit_that_has_not_lowered_the_latency_is_raised_if_requests_wait_and_it_is_for_the_routes_own_sake() {
    let is_raised = |(others, queued)| {
        let mut route = Route { queued, ..Route::limited(others) };
        (0..60).for_each(|_| route.end(0.01, |now| End { was_limited: true, ..answered(now, 0.1, 10.0) }));
        route.limit() > Some(70)
    };
    assert_eq!(
        [(ALONE, 1.0), (ALONE, 0.0), (LOWER, 1.0), (ON_THREAD, 1.0)].map(is_raised),
        [true, false, false, false]
    );
}

#[test]
fn an_arrival_takes_the_time_since_the_last_end_for_a_delay_if_other_routes_give_it_reason() {
    let is_limited = |(silence, others)| {
        let mut route = Route::calm(0.1, others);
        route.arrive(silence);
        route.limit().is_some()
    };
    let cases = [(0.3, BESIDE_A_QUEUE), (0.4, BESIDE_A_QUEUE), (0.4, LOWER), (0.4, ALONE)];
    assert_eq!(cases.map(is_limited), [false, true, true, false]);
}

#[test]
fn a_limit_that_follows_another_routes_ends_with_it_unless_it_has_passed_its_trial() {
    for (others, answers, expected) in [
        (BESIDE_A_QUEUE, 0, (Finding::Nothing, false)),
        (BESIDE_A_QUEUE, 50, (Finding::Queue, true)),
        (LOWER, 0, (Finding::Queue, true)),
    ] {
        let mut route = Route { queued: 1.0, ..Route::calm(0.1, others) };
        route.arrive(0.4);
        route.answer(answers, 0.1);
        let finding = route.controller.finding();
        route.others = ALONE;
        route.wait(0.01);
        assert_eq!((finding, route.limit().is_some()), expected);
    }
}

#[test]
fn a_climb_brings_a_limit_if_it_is_slow_and_large() {
    for (calm, running, latency, expected) in
        [(0.1, 14.0, 0.4, Some(32)), (0.1, 13.0, 0.4, None), (0.15, 22.0, 0.4, Some(37)), (0.17, 22.0, 0.4, None)]
    {
        let mut route = Route { running, ..Route::calm(calm, ALONE) };
        // The step up is over before the climb begins.
        route.answer(200, calm);
        assert_eq!(route.limit_after_climb(latency, 0.01), expected, "from {calm} to {latency}, with {running}");
    }
}

#[test]
fn a_pause_in_the_answers_ends_a_climb() {
    for (pause, is_limited) in [(0.12, true), (0.13, false)] {
        let mut route = Route { running: 22.0, ..Route::calm(0.1, ALONE) };
        route.answer(200, 0.1);
        assert_eq!(route.limit_after_climb(2.0, pause).is_some(), is_limited);
    }
}

#[test]
fn cache_hits_do_not_hide_a_climb() {
    for (hit, is_limited) in [(0.009, true), (0.011, false)] {
        let mut route = Route { running: 22.0, ..Route::calm(0.1, ALONE) };
        route.answer(200, 0.1);
        for (time, concurrency) in [(0.1, 10.0); 6].into_iter().chain([(0.4, 40.0); 4]) {
            route.running += 1.0;
            route.end(0.005, |now| answered(now, hit, 400.0));
            route.end(0.005, |now| answered(now, time, concurrency));
        }
        assert_eq!(route.limit().is_some(), is_limited);
    }
}

#[test]
fn a_surge_is_paced_and_nothing_is_shed() {
    let mut route = Route::paced();
    route.answer(2, 0.05);
    assert_eq!((route.limit(), route.shed_after(), route.controller.finding()), (Some(32), None, Finding::Surge));
    route.controller.lift();
    assert_eq!((route.limit(), route.controller.finding()), (None, Finding::Nothing));
}

#[test]
fn a_surge_gets_a_limit_if_it_slows_the_answers_and_most_callers_leave() {
    for (latency, expected) in [(0.11, Some(7)), (0.09, None)] {
        let mut route = Route::paced();
        (0..50).for_each(|_| route.end(0.001, |now| answered(now, latency, 30.0)));
        assert_eq!(route.losses_until(0.001, 1.0, |route| route.controller.finding() == Finding::Queue), expected);
    }
}

#[test]
fn a_quick_route_that_is_silent_and_losing_sheds_at_once() {
    let losses = |gap| Route::calm(0.1, ALONE).losses_until_it_sheds(gap);
    assert_eq!([0.02, 0.1].map(losses), [Some(23), Some(9)]);

    let mut route = Route::calm(0.1, ALONE);
    route.controller.on_departure(2.0, ALONE);
    route.losses_until_it_sheds(0.1);
    assert!(route.shed_after().is_some_and(|wait| (0.6..0.65).contains(&wait)), "{:?}", route.shed_after());
}

#[test]
fn a_losing_route_that_holds_twice_what_it_could_answer_in_time_gets_a_limit_before_it_is_silent() {
    // It has given 87 answers in its best second.
    let losses = |(calm, running)| {
        let mut route = Route { running, ..Route::calm(calm, ALONE) };
        route.losses_until(0.011, 0.9, |route| route.limit().is_some() && route.shed_after().is_none())
    };
    assert_eq!([(0.1, 160.0), (0.1, 150.0), (0.4, 160.0)].map(losses), [Some(20), None, None]);
}

#[test]
fn a_long_poll_and_a_route_with_few_requests_have_not_collapsed() {
    let losses = |(calm, running)| Route { running, ..Route::calm(calm, ALONE) }.losses_until_it_sheds(0.1);
    assert_eq!([(0.39, 8.0), (0.41, 8.0), (0.39, 7.0)].map(losses), [Some(9), None, None]);
}

#[test]
fn a_route_that_was_never_calm_has_collapsed_if_it_is_new_and_crowded_and_its_callers_do_not_poll() {
    for (start, patience, running, expected) in [
        (1.0, 1.0, 24.0, true),
        (1.7, 1.0, 32.0, false),
        (1.0, 1.0, 23.0, false),
        (2.0, 1.9, 32.0, true),
        (2.0, 2.0, 32.0, false),
    ] {
        let mut route = Route { running, ..Route::unused(start) };
        route.end(0.1, |now| abandoned(now, patience, 1.0));
        let losses = route.losses_until(0.1, patience, |route| route.shed_after().is_some());
        assert_eq!(losses.is_some(), expected, "{running} at {start}, for {patience}");
    }
}

#[test]
fn a_limit_that_holds_nobody_back_for_the_callers_patience_is_lifted() {
    let mut route = Route { running: 0.0, queued: 0.0, ..Route::limited(ALONE) };
    route.wait(0.6);
    assert!(route.limit().is_some());
    route.wait(0.2);
    assert_eq!(route.limit(), None);
}

#[test]
fn futile_shedding_is_given_up_until_the_route_is_slower_still() {
    let mut route = Route { queued: 1.0, ..Route::calm(0.1, ALONE) };
    route.losses_until_it_sheds(0.1);
    route.wait(29.0);
    assert!(route.limit().is_some());
    route.wait(2.0);
    assert_eq!([1.6, 1.8].map(|latency| route.limit_after_delay(latency).is_some()), [false, true]);
}

#[test]
fn a_limit_that_costs_answers_in_its_trial_is_lifted_unless_it_is_for_the_sake_of_others() {
    let is_limited = |others| {
        let mut route = Route::limited(others);
        route.wait(0.5);
        route.limit().is_some()
    };
    let cases = [ALONE, BESIDE_A_QUEUE, LOWER, GIVING_WAY, ON_THREAD];
    assert_eq!(cases.map(is_limited), [false, false, true, true, true]);
}

#[test]
fn the_latency_at_which_a_trial_failed_is_taken_for_the_routes_own() {
    let mut route = Route::limited(ALONE);
    route.wait(0.5);
    assert_eq!([0.8, 0.9].map(|latency| route.limit_after_delay(latency).is_some()), [false, true]);
}

#[test]
fn a_later_cost_raises_the_limit_unless_another_route_may_have_the_answers_and_it_has_some_left() {
    let limit = |(others, silence)| {
        let mut route = Route::tried(others);
        route.wait(silence);
        route.limit()
    };
    let cases = [(ALONE, 0.7), (BESIDE_A_QUEUE, 0.7), (BESIDE_A_QUEUE, 1.2)];
    assert_eq!(cases.map(limit), [Some(45), Some(11), Some(28)]);
}

#[test]
fn callers_who_leave_the_queue_start_the_shedding_only_if_handlers_keep_their_thread() {
    for (others, expected) in [(ALONE, None), (ON_THREAD, Some(0.4))] {
        let mut route = Route::limited(others);
        (0..2).for_each(|_| route.controller.on_departure(1.0, others));
        route.end(0.05, |now| answered(now, 0.01, 10.0));
        assert_eq!(route.shed_after(), expected);
    }
}

#[test]
fn more_arrivals_under_a_limit_let_the_order_outlast_more_losses() {
    for (arrivals, expected) in [(0, 11), (10_000, 27)] {
        let mut route = Route::limited(ON_THREAD);
        (0..arrivals).for_each(|_| route.arrive(0.0));
        route.wait(1.1);
        assert_eq!(route.losses_until_it_sheds(0.001), Some(expected));
        assert_near(route.shed_after().unwrap(), 0.4);
    }
}
