//! How a route's permits carry out what its controller decides.

use std::sync::{Arc, mpsc};

use tokio::task::JoinHandle;
use tokio::time::{advance, sleep};

use super::super::server::Counted;
use super::super::signals::{Finding, Others, Standing};
use super::super::{Outcome, Overload, RouteLimitSnapshot, RouteLimiter, RoutePermit};
use crate::bulkhead::Applicant;
use crate::event::{Event, Reporter};
use crate::sync::Ordering;
use crate::testing::ms;
use crate::time::Time;
use crate::{Error, ErrorKind, Priority};

struct Route {
    limiter: Arc<RouteLimiter>,
    priority: Priority,
    /// The text of each.
    events: mpsc::Receiver<String>,
    running: Vec<RoutePermit>,
}

impl Route {
    /// It has answered requests in 10 ms each.
    async fn calm(priority: Priority) -> Self {
        let server = Arc::new(Overload::default());
        server.set_enabled(true);
        let reporter = Reporter::default();
        let (sender, events) = mpsc::channel();
        reporter.listen(Arc::new(move |event: &Event| _ = sender.send(event.kind().to_string())));
        let limiter = Arc::new(RouteLimiter::new(server, reporter, Time::now()));
        let route = Self { limiter, priority, events, running: Vec::new() };
        for _ in 0..20 {
            route.answer(10, None).await;
        }
        route
    }

    /// Its last ten callers have left after a second, and ten more requests hang.
    async fn shedding(priority: Priority) -> Self {
        let mut route = Self::calm(priority).await;
        route.running = Vec::from([(); 20].map(|()| route.start()));
        advance(ms(1000)).await;
        route.running.truncate(11);
        advance(ms(200)).await;
        route.running.pop();
        route
    }

    fn start(&self) -> RoutePermit {
        let mut permit = self.limiter.arrive(self.priority, Time::now()).expect("a permit is free");
        permit.start(Time::now());
        permit
    }

    async fn answer(&self, millis: u64, on_thread_since: Option<Time>) {
        let permit = self.start();
        advance(ms(millis)).await;
        permit.finish(Outcome::Answered, on_thread_since);
    }

    async fn join_queue(&self) -> JoinHandle<Result<RoutePermit, Error>> {
        let (limiter, priority) = (Arc::clone(&self.limiter), self.priority);
        let waiting = tokio::spawn(async move {
            let (reporter, refusal) = (limiter.reporter(), ErrorKind::Overloaded);
            limiter
                .wait(Applicant { priority, caller: None, deadline: Time::NEVER, reporter, refusal }, Time::now())
                .await
        });
        tokio::task::yield_now().await;
        waiting
    }

    /// How it looks to another route.
    fn seen_from(&self, priority: Priority) -> Others {
        self.limiter.server.others(priority, Counted::default(), false, Time::now())
    }

    fn standings(&self) -> [Standing; 3] {
        Priority::HIGHEST_FIRST.map(|priority| self.seen_from(priority).standing)
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_whose_callers_leave_gets_a_limit_and_sheds_those_who_wait_too_long() {
    let route = Route::shedding(Priority::Normal).await;
    assert!(route.limiter.arrive(Priority::Normal, Time::now()).is_none());
    let arrived = Time::now();
    let waiting = route.join_queue().await;
    let Some(RouteLimitSnapshot { running: 10, queued: 1, shedding: true, .. }) = route.limiter.snapshot() else {
        panic!("{:?}", route.limiter.snapshot());
    };
    assert_eq!((route.limiter.held(), route.limiter.server.queued()), (11, 1));

    // The newest requests are the ones to probe the route.
    let mut newer = Vec::new();
    for _ in 0..5 {
        newer.push(route.join_queue().await);
    }
    assert_eq!(waiting.await.unwrap().unwrap_err().kind(), ErrorKind::Overloaded);
    assert!((400..=410).contains(&Time::now().since(arrived).as_millis()), "{:?}", Time::now().since(arrived));
}

#[tokio::test(start_paused = true)]
async fn a_route_that_keeps_its_thread_sheds_in_half_the_time() {
    let route = Route::shedding(Priority::Normal).await;
    route.limiter.blocks_thread.store(true, Ordering::Relaxed);
    route.limiter.refresh();
    let arrived = Time::now();
    let waiting = route.join_queue().await;
    let _newer = [route.join_queue().await, route.join_queue().await, route.join_queue().await];
    assert_eq!(waiting.await.unwrap().unwrap_err().kind(), ErrorKind::Overloaded);
    assert!((200..=210).contains(&Time::now().since(arrived).as_millis()), "{:?}", Time::now().since(arrived));
}

#[tokio::test(start_paused = true)]
async fn a_limit_ends_with_no_further_request_and_each_change_is_reported_once() {
    let mut route = Route::shedding(Priority::Normal).await;
    assert_eq!(route.seen_from(Priority::Normal).finding, Finding::Queue);
    route.running.clear();
    sleep(ms(3000)).await;
    let expected = [
        "overloaded: running 4 requests at once, and holding back the rest",
        "no longer overloaded, after 1s 200ms in which 0 requests did not run",
    ];
    assert_eq!(Vec::from_iter(route.events.try_iter()), expected);
    assert_eq!(route.seen_from(Priority::Normal).finding, Finding::Nothing);
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_caller_left_the_queue_counts_as_unserved_and_one_that_started_does_not() {
    let route = Route::shedding(Priority::Normal).await;
    let leaving = route.join_queue().await;
    let staying = route.join_queue().await;
    leaving.abort();
    assert!(leaving.await.is_err());
    route.limiter.server.set_enabled(false);
    route.limiter.refresh();
    assert!(staying.await.unwrap().is_ok());
    assert!(route.events.try_iter().last().unwrap().ends_with("in which 1 request did not run"));
}

#[tokio::test(start_paused = true)]
async fn turning_the_protection_off_lets_the_waiting_requests_in() {
    let route = Route::shedding(Priority::Normal).await;
    let arrived = Time::now();
    let waiting = route.join_queue().await;
    route.limiter.server.set_enabled(false);
    assert_eq!(route.limiter.snapshot(), None);
    assert!(waiting.await.unwrap().is_ok());
    assert_eq!((Time::now(), route.limiter.server.queued()), (arrived, 0));
}

#[tokio::test(start_paused = true)]
async fn others_give_way_once_a_more_important_routes_requests_have_to_wait() {
    let route = Route::shedding(Priority::Critical).await;
    assert_eq!(route.standings(), [Standing::Highest, Standing::Lower, Standing::Lower]);
    let _waiting = route.join_queue().await;
    route.limiter.refresh();
    assert_eq!(route.standings(), [Standing::Highest, Standing::GivingWay, Standing::GivingWay]);
}

#[tokio::test(start_paused = true)]
async fn others_do_not_give_way_to_a_route_that_is_only_paced() {
    let mut route = Route::calm(Priority::Critical).await;
    while let Some(permit) = route.limiter.arrive(Priority::Critical, Time::now()) {
        route.running.push(permit);
        advance(ms(5)).await;
    }
    let _waiting = route.join_queue().await;
    route.limiter.refresh();
    assert_eq!(route.seen_from(Priority::Critical).finding, Finding::Surge);
    assert_eq!(route.standings(), [Standing::Highest, Standing::Lower, Standing::Lower]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_route_is_limited_on_an_arrival_only_beside_a_more_important_one() {
    for (other, expected) in [(Priority::Critical, true), (Priority::Normal, false)] {
        let mut route = Route::calm(Priority::Normal).await;
        route.limiter.server.class(other).last_request.store(Time::now());
        route.running = Vec::from([(); 6].map(|()| route.start()));
        advance(ms(500)).await;
        assert_eq!(route.limiter.arrive(Priority::Normal, Time::now()).is_none(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_keeps_its_thread_for_a_millisecond_has_the_runtimes_lag_measured() {
    let route = Route::calm(Priority::Normal).await;
    for (millis, has_waited, expected) in [(0, false, false), (1, false, true), (0, true, true), (0, false, false)] {
        route.answer(millis, (!has_waited).then(Time::now)).await;
        assert_eq!(route.start().may_lag(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn of_very_quick_answers_one_in_each_millisecond_is_heard() {
    let route = Route::calm(Priority::Normal).await;
    let last_heard = Time::now();
    advance(ms(1) / 2).await;
    route.answer(0, None).await;
    let heard = || (route.limiter.last_heard.load(), route.limiter.unreported.load(Ordering::Relaxed));
    assert_eq!(heard(), (last_heard, 1));
    advance(ms(1) / 2).await;
    route.answer(0, None).await;
    assert_eq!(heard(), (Time::now(), 0));
}
