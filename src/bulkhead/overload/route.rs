//! One route's permits, and the controller that sets their limit.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::controller::Controller;
use super::server::{Counted, LATELY};
use super::signals::{Finding, Load, Others};
use super::{Overload, RouteLimitSnapshot, RoutePermit};
use crate::bulkhead::permits::Permits;
use crate::bulkhead::{Applicant, BulkheadConfig, Entrance};
use crate::error::NO_TIME_TO_WAIT;
use crate::event::{EventKind, Reporter};
use crate::settings::Section;
use crate::sync::{AtomicBool, AtomicU32, Mutex, Ordering};
use crate::time::{AtomicTime, Time};
use crate::{Error, Priority};

/// How often a limit is looked at if no request comes or ends.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct RouteLimiter {
    pub(super) permits: Arc<Permits>,
    pub(super) server: Arc<Overload>,
    state: Mutex<State>,
    /// Whether the controller has a limit, for requests to read without the lock.
    is_limited: AtomicBool,
    /// The controller's [`most_uncrowded`](Controller::most_uncrowded), likewise.
    most_uncrowded: AtomicU32,
    /// Whether the last handler that never waited kept its thread for long.
    pub(super) blocks_thread: AtomicBool,
    /// When the controller was last told of an end.
    pub(super) last_heard: AtomicTime,
    /// The answers since then.
    pub(super) unreported: AtomicU32,
    created: Time,
}

#[derive(Debug)]
struct State {
    controller: Controller,
    /// Threads read the clock before they get the lock, and the controller's time must not run backwards.
    now: Time,
    /// By the rank of its priority.
    last_request: [Time; 3],
    counted: Counted,
    is_ticking: bool,
    /// When its latest limit began, and the requests that have waited in vain since then.
    limited_since: Time,
    unserved: u64,
}

impl State {
    /// That of the route's most important requests.
    fn priority(&self) -> Priority {
        let is_recent = |priority: &Priority| self.now.since(self.last_request[priority.rank()]) < LATELY;
        Priority::HIGHEST_FIRST.into_iter().find(is_recent).unwrap_or_default()
    }

    /// Notes that the route has got `limit`, or has lost the one that it had. Returns the event that says so.
    fn note_change(&mut self, limit: Option<u32>) -> EventKind {
        let Some(limit) = limit else {
            return EventKind::OverloadEnded { lasted: self.now.since(self.limited_since), unserved: self.unserved };
        };
        self.limited_since = self.now;
        self.unserved = 0;
        EventKind::Overloaded { limit }
    }
}

impl RouteLimiter {
    pub(crate) fn new(server: Arc<Overload>, reporter: Reporter, now: Time) -> Self {
        // What bounds its queue is the server's bound on all the requests that it holds.
        let unlimited = BulkheadConfig::default().enabled(false).max_queue(u32::MAX).max_wait(Duration::MAX);
        let state = State {
            controller: Controller::default(),
            now,
            last_request: [Time::PAST; 3],
            counted: Counted::default(),
            is_ticking: false,
            limited_since: now,
            unserved: 0,
        };
        Self {
            permits: Permits::new(&unlimited.resolve(), reporter),
            server,
            most_uncrowded: AtomicU32::new(state.controller.most_uncrowded()),
            state: Mutex::new(state),
            is_limited: AtomicBool::new(false),
            blocks_thread: AtomicBool::new(false),
            last_heard: AtomicTime::default(),
            unreported: AtomicU32::new(0),
            created: now,
        }
    }

    #[inline]
    pub(crate) fn reporter(&self) -> &Reporter {
        &self.permits.reporter
    }

    /// Its requests that run or wait.
    #[inline]
    pub(crate) fn held(&self) -> u32 {
        self.permits.running() + self.permits.queued()
    }

    /// Notes a request's arrival, and gives it a permit unless it has to [wait](Self::wait).
    #[inline]
    pub(crate) fn arrive(self: &Arc<Self>, priority: Priority, now: Time) -> Option<RoutePermit> {
        if self.is_limited() || self.permits.running() > self.most_uncrowded.load(Ordering::Relaxed) {
            self.update(now, Some(priority), |controller, load, others| controller.on_arrival(load, others));
        }
        self.permits.take_free().map(|permit| RoutePermit::new(self, permit, priority, now))
    }

    pub(crate) async fn wait(self: &Arc<Self>, applicant: Applicant<'_>, arrived: Time) -> Result<RoutePermit, Error> {
        let priority = applicant.priority;
        let mut waiter = Waiter::new(self, arrived);
        let permit = match self.permits.join_queue(applicant) {
            Entrance::Now(permit) => Ok(permit),
            Entrance::Queued(queued) => queued.await,
            Entrance::Refused(refusal) => Err(refusal),
        };
        waiter.end = match &permit {
            Ok(_) => WaitEnd::Started,
            Err(refusal) if refusal.setting() == Some(NO_TIME_TO_WAIT) => WaitEnd::Left,
            Err(_) => WaitEnd::Shed,
        };
        permit.map(|permit| RoutePermit::new(self, permit, priority, arrived))
    }

    /// Lets the time pass, and obeys the server's switch.
    pub(crate) fn refresh(self: &Arc<Self>) {
        if self.is_limited() {
            self.update(Time::now(), None, |_, _, _| {});
        }
    }

    /// `None` while it has no limit.
    pub(crate) fn snapshot(self: &Arc<Self>) -> Option<RouteLimitSnapshot> {
        self.refresh();
        let decision = self.state.lock().controller.decision()?;
        Some(RouteLimitSnapshot {
            limit: decision.limit,
            running: self.permits.running(),
            queued: self.permits.queued(),
            shedding: decision.shed_after.is_some(),
        })
    }

    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.is_limited.load(Ordering::Relaxed)
    }

    pub(super) fn seconds(&self, time: Time) -> f64 {
        time.since(self.created).as_secs_f64()
    }

    /// Tells the controller of an event, which may be about a request of `priority`, and puts its decision in force.
    pub(super) fn update(
        self: &Arc<Self>,
        now: Time,
        priority: Option<Priority>,
        event: impl FnOnce(&mut Controller, Load, Others),
    ) {
        let mut state = self.state.lock();
        state.now = state.now.max(now);
        if let Some(priority) = priority {
            state.last_request[priority.rank()] = now;
            self.server.class(priority).last_request.store(now);
        }
        let (load, others) = self.observe(&state);
        state.controller.advance(load, others);
        event(&mut state.controller, load, others);
        if !self.server.is_enabled() {
            state.controller.lift();
        }
        self.most_uncrowded.store(state.controller.most_uncrowded(), Ordering::Relaxed);

        let decision = state.controller.decision();
        if decision.is_none() && !self.is_limited() {
            return;
        }
        let limit = decision.map(|decision| decision.limit);
        let shed_after = decision.and_then(|decision| decision.shed_after).map(|wait| self.longest_wait(wait));
        let wakers = self.permits.steer(limit, shed_after);
        let was_limited = self.is_limited.swap(limit.is_some(), Ordering::Relaxed);
        let change = (was_limited != limit.is_some()).then(|| state.note_change(limit));
        self.recount(&mut state);
        let needs_ticks = limit.is_some() && !std::mem::replace(&mut state.is_ticking, true);
        drop(state);

        wakers.into_iter().for_each(Waker::wake);
        if let Some(change) = change {
            self.reporter().set_route_limit(limit);
            self.reporter().emit(change);
        }
        if needs_ticks && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(Arc::clone(self).tick_while_limited());
        }
    }

    /// Where handlers keep their threads, a request has also waited in the runtime before it came here.
    fn longest_wait(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(if self.blocks_thread.load(Ordering::Relaxed) { seconds / 2.0 } else { seconds })
    }

    fn observe(&self, state: &State) -> (Load, Others) {
        let queued = self.permits.queued();
        let load = Load { now: self.seconds(state.now), running: self.permits.running().into(), queued: queued.into() };
        // Pacing may be a false alarm, and less important routes would go on giving way long after it.
        if queued > 0 && state.controller.finding() != Finding::Surge {
            self.server.class(state.priority()).last_shortage.store(state.now);
        }
        let blocks_thread = self.blocks_thread.load(Ordering::Relaxed);
        (load, self.server.others(state.priority(), state.counted, blocks_thread, state.now))
    }

    /// Lets the other routes know what this one has found.
    fn recount(&self, state: &mut State) {
        let counted = Counted { priority: state.priority(), finding: state.controller.finding() };
        if counted != state.counted {
            self.server.recount(std::mem::replace(&mut state.counted, counted), counted);
        }
    }

    /// Keeps the metric current, and sees that a limit ends even if the route's traffic does.
    async fn tick_while_limited(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            self.refresh();
            let mut state = self.state.lock();
            let limit = state.controller.decision().map(|decision| decision.limit);
            state.is_ticking = limit.is_some();
            drop(state);
            self.reporter().set_route_limit(limit);
            if limit.is_none() {
                return;
            }
        }
    }
}

/// A request that waits under a route's limit.
struct Waiter<'a> {
    route: &'a Arc<RouteLimiter>,
    arrived: Time,
    end: WaitEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitEnd {
    Started,
    Shed,
    /// It was dropped, or ran out of time.
    Left,
}

impl<'a> Waiter<'a> {
    fn new(route: &'a Arc<RouteLimiter>, arrived: Time) -> Self {
        route.server.queued.fetch_add(1, Ordering::Relaxed);
        Self { route, arrived, end: WaitEnd::Left }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.route.server.queued.fetch_sub(1, Ordering::Relaxed);
        if self.end != WaitEnd::Started {
            self.route.state.lock().unserved += 1;
        }
        if self.end == WaitEnd::Left {
            let now = Time::now();
            self.route.update(now, None, |controller, _, others| {
                controller.on_departure(now.since(self.arrived).as_secs_f64(), others)
            });
        }
    }
}
