use super::super::history::{History, Yield};
use super::super::limit::Limit;
use super::{abandoned, answered, load};
use crate::testing::assert_near;

/// Its limit began at 10 s, with 100 answers a second and a target of 0.2 s.
struct Route {
    limit: Limit,
    history: History,
    now: f64,
    queued: f64,
}

impl Route {
    fn new() -> Self {
        let mut history = History::default();
        history.recent_time = 0.2;
        // So that it is never silent.
        history.last_answer = f64::MAX;
        Self { limit: Limit::new(100.0, 0.2, 10.0), history, now: 10.0, queued: 1.0 }
    }

    fn wait(&mut self, time: f64, running: f64) {
        self.now += time;
        self.limit.advance(load(self.now, running, self.queued), &self.history);
    }

    fn answer(&mut self, count: u32, time: f64, concurrency: f64) {
        let end = answered(self.now, time, concurrency);
        let load = load(self.now, concurrency, self.queued);
        (0..count).for_each(|_| self.limit.on_end(end, Yield::Served, load, &self.history));
    }

    fn lose(&mut self, count: u32, time: f64) {
        let end = abandoned(self.now, time, 20.0);
        let load = load(self.now, 20.0, self.queued);
        (0..count).for_each(|_| self.limit.on_end(end, Yield::Lost, load, &self.history));
    }

    fn answer_steadily(&mut self, per_second: u32, seconds: u32) {
        for _ in 0..per_second * seconds {
            self.wait(f64::from(per_second).recip(), 0.0);
            self.answer(1, 0.0, 20.0);
        }
    }

    /// How many hundredths of a second with no answer it takes until the limit has cost answers.
    fn silence_that_costs(&mut self) -> Option<u32> {
        (1..200).find(|_| {
            self.wait(0.01, 0.0);
            self.limit.has_cost_answers()
        })
    }
}

#[test]
fn a_limit_starts_at_the_answers_of_one_target_with_room_to_fall() {
    let limits = [100.0, 31.0, 29.0, 1.0].map(|capacity| Limit::new(capacity, 0.2, 10.0));
    assert_eq!(limits.each_ref().map(Limit::permits), [21.0, 7.0, 7.0, 4.0]);
    assert_eq!(limits.each_ref().map(Limit::is_minimal), [false, false, true, true]);
}

#[test]
fn answers_raise_it_and_time_lowers_it() {
    let mut route = Route::new();
    route.answer(10, 0.1, 20.0);
    route.lose(10, 0.1);
    assert_eq!(route.limit.permits(), 26.0);
    route.wait(0.4, 0.0);
    assert_eq!(route.limit.permits(), 10.0);
}

#[test]
fn it_settles_at_the_answer_rate_times_the_target() {
    let mut route = Route::new();
    route.limit.set_target(0.5);
    route.history.recent_time = 0.5;
    route.answer_steadily(200, 9);
    assert_eq!(route.limit.permits(), 101.0);
}

#[test]
fn it_grows_quickly_while_requests_wait_and_a_higher_limit_would_keep_answers_quick() {
    for (queued, recent_time, concurrency, losing_since, expected) in [
        (1.0, 0.01, 20.0, None, 51.0),
        (1.0, 0.05, 20.0, None, 44.0),
        (0.0, 0.01, 20.0, None, 31.0),
        (1.0, 0.11, 50.0, None, 31.0),
        (1.0, 0.01, 2.0, None, 31.0),
        (1.0, 0.01, 20.0, Some(9.0), 31.0),
    ] {
        let mut route = Route { queued, ..Route::new() };
        route.history.recent_time = recent_time;
        route.history.losing_since = losing_since;
        route.answer(20, 0.1, concurrency);
        assert_eq!(route.limit.permits(), expected, "{queued} wait, {concurrency} run for {recent_time}");
    }
}

#[test]
fn its_trial_lasts_for_a_round_of_requests_that_began_under_it() {
    let mut route = Route::new();
    route.answer(100, 0.1, 20.0);
    route.answer(27, 0.0, 20.0);
    assert!(route.limit.is_on_trial());
    route.answer(1, 0.0, 20.0);
    assert!(!route.limit.is_on_trial());
}

#[test]
fn it_is_judged_unhelpful_once_if_the_latency_is_on_target_after_its_trial_and_has_not_clearly_fallen() {
    for (recent_time, is_raised, expected) in
        [(0.15, false, true), (0.28, false, true), (0.29, false, false), (0.13, false, false), (0.15, true, false)]
    {
        let mut route = Route::new();
        route.wait(0.0, 0.0);
        assert!(!route.limit.judge_unhelpful(&route.history));
        if is_raised {
            route.limit.raise(0.2);
        }
        route.history.recent_time = recent_time;
        route.answer_steadily(100, 1);
        assert_eq!([(); 2].map(|()| route.limit.judge_unhelpful(&route.history)), [expected, false]);
    }
}

#[test]
fn it_is_idle_from_when_it_was_last_full_or_had_a_queue() {
    for (running, queued, expected) in [(0.0, 0.0, 3.0), (1.0, 0.0, 1.0), (0.0, 1.0, 1.0)] {
        let mut route = Route { queued, ..Route::new() };
        route.wait(2.0, running);
        route.queued = 0.0;
        route.wait(1.0, 0.0);
        assert_near(route.limit.idle_for(), expected);
    }
}

#[test]
fn a_silent_route_gets_one_more_request_now_and_then_until_the_hung_ones_end() {
    for (calm, gap) in [(0.001, 0.1), (0.05, 0.4), (5.0, 1.0)] {
        let mut route = Route { queued: 0.0, ..Route::new() };
        route.wait(5.0, 0.0);
        route.history.calm = calm;
        route.history.last_answer = route.now;
        let permits = [0.9, 0.2, 0.9, 0.2].map(|share| {
            route.wait(share * gap, 20.0_f64.max(route.limit.permits()));
            route.limit.permits()
        });
        assert_eq!(permits, [1.0, 21.0, 21.0, 22.0], "{calm}");
        route.lose(1, 0.0);
        assert_eq!(route.limit.permits(), 22.0);
        route.lose(1, 1.0);
        assert_eq!(route.limit.permits(), 21.0);
        route.lose(30, 1.0);
        assert_eq!(route.limit.permits(), 1.0);
    }
}

#[test]
fn answers_under_two_thirds_of_their_best_rate_are_its_cost() {
    let has_cost_answers = |per_second| {
        let mut route = Route::new();
        route.answer_steadily(per_second, 6);
        route.limit.has_cost_answers()
    };
    assert_eq!([60, 70].map(has_cost_answers), [true, false]);
}

#[test]
fn it_may_cost_more_once_its_trial_is_over() {
    let mut tried = Route::new();
    tried.answer_steadily(100, 1);
    assert_eq!([Route::new(), tried].map(|mut route| route.silence_that_costs()), [Some(15), Some(42)]);
}

#[test]
fn a_higher_rate_becomes_the_best_so_far_as_it_is_no_luck() {
    let mut route = Route::new();
    route.answer_steadily(500, 2);
    // The best is 498 less 60, so it may cost 96 answers, at 293 a second.
    assert_eq!(route.silence_that_costs(), Some(33));
}

#[test]
fn it_costs_nothing_while_nobody_waits_or_most_requests_are_lost() {
    let mut losing = Route::new();
    losing.history.losing_since = Some(9.0);
    assert_eq!([Route { queued: 0.0, ..Route::new() }, losing].map(|mut route| route.silence_that_costs()), [None; 2]);
}

#[test]
fn a_rate_too_low_for_the_least_limit_is_its_cost_whatever_the_best() {
    let mut route = Route { queued: 0.0, ..Route::new() };
    route.wait(5.0, 0.0);
    route.limit.forget_deficit();
    route.queued = 1.0;
    assert_eq!(route.silence_that_costs(), Some(80));
}

#[test]
fn raising_it_brings_back_the_best_rate_at_a_higher_target_by_four_times_at_most() {
    for (latency, expected) in [(0.1, 51.0), (0.22, 56.0), (5.0, 67.0)] {
        let mut route = Route::new();
        route.wait(0.102, 0.0);
        route.limit.raise(latency);
        assert_eq!(route.limit.permits(), expected, "{latency}");
    }
}

#[test]
fn a_raised_target_fades_and_ends_if_nearly_all_requests_are_lost() {
    for (wait, lost, expected) in [(1.0, 0.0, 0.7), (4.0, 0.89, 0.55), (0.0, 0.91, 0.2)] {
        let mut route = Route::new();
        route.limit.raise(0.3);
        route.history.lost = lost;
        route.wait(wait, 0.0);
        route.limit.set_target(0.2);
        assert_near(route.limit.target, expected);
    }
}

#[test]
fn losses_start_the_shedding_only_if_they_began_under_it_and_requests_wait() {
    for (losses, time, queued, expected) in
        [(10, 1.0, 1.0, false), (11, 1.0, 1.0, true), (11, 1.0, 0.0, false), (50, 21.0, 1.0, false)]
    {
        let mut route = Route { queued, ..Route::new() };
        route.wait(20.0, 0.0);
        route.lose(losses, time);
        assert_eq!(route.limit.is_shedding(), expected);
    }
}

#[test]
fn answers_to_older_requests_put_the_shedding_off() {
    let mut route = Route::new();
    route.wait(20.0, 0.0);
    route.lose(10, 1.0);
    route.answer(1, 21.0, 20.0);
    route.lose(1, 1.0);
    assert!(!route.limit.is_shedding());
}

#[test]
fn shedding_is_futile_after_30_s_with_no_timely_answer() {
    let mut route = Route::new();
    route.wait(40.0, 0.0);
    assert!(!route.limit.is_futile());
    route.limit.start_shedding();
    assert!(!route.limit.is_futile() && !route.limit.has_cost_answers());
    for time in [0.19, 0.21] {
        route.wait(10.0, 0.0);
        route.answer(1, time, 20.0);
    }
    let is_futile = [20.0, 0.1].map(|time| {
        route.wait(time, 0.0);
        route.limit.is_futile()
    });
    assert_eq!(is_futile, [false, true]);
}
