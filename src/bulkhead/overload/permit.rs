//! One request of a route, from its permit to its end.

use std::sync::Arc;
use std::time::Duration;

use super::route::RouteLimiter;
use super::signals::{End, Load, Outcome};
use crate::Priority;
use crate::bulkhead::Permit;
use crate::sync::Ordering;
use crate::time::Time;

/// Of the answers that take less than this, the controller hears of one in each such time, which spares a busy, healthy
/// route its lock. A handler that keeps its thread for longer blocks it.
const QUICK: Duration = Duration::from_millis(1);

/// The right to run one request of a route. If it is dropped between its start and its finish, the request was abandoned.
#[derive(Debug)]
pub(crate) struct RoutePermit {
    route: Arc<RouteLimiter>,
    _permit: Permit,
    priority: Priority,
    arrived: Time,
    start: Option<Start>,
}

#[derive(Clone, Copy, Debug)]
struct Start {
    at: Time,
    concurrency: u32,
    was_limited: bool,
}

impl RoutePermit {
    #[inline]
    pub(super) fn new(route: &Arc<RouteLimiter>, permit: Permit, priority: Priority, arrived: Time) -> Self {
        Self { route: Arc::clone(route), _permit: permit, priority, arrived, start: None }
    }

    /// The request has nothing more of ours to wait for.
    #[inline]
    pub(crate) fn start(&mut self, now: Time) {
        if self.route.server.is_enabled() {
            let concurrency = self.route.permits.running();
            self.start = Some(Start { at: now, concurrency, was_limited: self.route.is_limited() });
        }
    }

    /// Whether the request should [`measure_lag`](Self::measure_lag) before its handler runs.
    #[inline]
    pub(crate) fn may_lag(&self) -> bool {
        self.start.is_some() && self.route.blocks_thread.load(Ordering::Relaxed)
    }

    /// Requests to a handler that keeps its thread queue in the runtime, before this layer sees them. Going to the back
    /// of that queue puts the wait where it is measured, and lets the server notice a caller who has left.
    pub(crate) async fn measure_lag(&self) {
        let before = Time::now();
        tokio::task::yield_now().await;
        let now = Time::now();
        self.route.update(now, None, |controller, load, others| {
            controller.on_delay(now.since(before).as_secs_f64(), load, others)
        });
    }

    /// `on_thread_since` is when its handler began, if that never waited for anything.
    #[inline]
    pub(crate) fn finish(mut self, outcome: Outcome, on_thread_since: Option<Time>) {
        let Some(start) = self.start.take() else { return };
        let route = &self.route;
        let now = Time::now();
        let blocks_thread = on_thread_since.map(|since| now.since(since) >= QUICK);
        if let Some(blocks_thread) = blocks_thread
            && blocks_thread != route.blocks_thread.load(Ordering::Relaxed)
        {
            route.blocks_thread.store(blocks_thread, Ordering::Relaxed);
        }
        if route.is_limited() || now.since(start.at) >= QUICK || now.since(route.last_heard.load()) >= QUICK {
            self.report(start, outcome, now);
        } else {
            route.unreported.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn report(&self, start: Start, outcome: Outcome, now: Time) {
        let route = &self.route;
        route.last_heard.store(now);
        let end = End {
            arrived: route.seconds(self.arrived),
            started: route.seconds(start.at),
            concurrency: start.concurrency.into(),
            was_limited: start.was_limited,
            outcome,
            unreported: route.unreported.swap(0, Ordering::Relaxed).into(),
        };
        // Its own permit is given back only afterwards, so that the next request starts under the new limit.
        route.update(now, Some(self.priority), |controller, load, others| {
            controller.on_end(end, Load { running: load.running - 1.0, ..load }, others);
        });
    }
}

impl Drop for RoutePermit {
    #[inline]
    fn drop(&mut self) {
        if let Some(start) = self.start {
            self.report(start, Outcome::Abandoned, Time::now());
        }
    }
}
