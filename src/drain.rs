//! Stopping a process without abandoning the work that no connection waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::event::{EventKind, Reporter};
use crate::middleware::macros::opaque_debug;
use crate::sync::Mutex;

/// Stops a process cleanly.
///
/// A server's graceful shutdown waits for its connections. It does not know of a keyed handler whose client has left, a
/// dead letter on its way to the store, or a redrive's delivery. This waits for those.
///
/// With the feature `axum` or `grpc`, `Drain::serve` does the whole stop, from the signal on. A program with no such
/// server calls [`begin`](Self::begin) and [`finish`](Self::finish) itself.
///
/// It covers everything that uses one store. Clones share everything.
#[derive(Clone)]
#[must_use = "nothing is drained until `serve`, `begin` or `finish`"]
pub struct Drain(Arc<Shared>);

opaque_debug!(Drain);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Notified after draining has begun, and after the last piece of work has ended.
    changed: Notify,
}

#[derive(Default)]
struct State {
    has_begun: bool,
    /// The work under way by its number, with the reporter of its policy.
    work: BTreeMap<u64, (Work, Reporter)>,
    started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// From before its key is claimed until its result is stored.
    KeyedRequest,
    DeadLetter,
    /// From before its record is leased until its fate is stored.
    Delivery,
}

/// What was still under way when [`Drain::finish`] gave up waiting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct DrainReport {
    /// Requests with an idempotency key. Each keeps its claim until `idempotency.lease` ends, since its handler may have
    /// had its effect.
    pub keyed_requests: usize,
    /// Dead letters whose last write was not made. One that was written ahead is redriven when its lease ends.
    pub dead_letters: usize,
    /// Records that a redrive was sending. Each is due again when its lease ends.
    pub deliveries: usize,
    /// Whether the server still had a connection open, such as an event stream. Only `Drain::serve` knows of them.
    pub has_open_connections: bool,
}

impl DrainReport {
    /// Whether everything finished in time.
    pub fn is_complete(&self) -> bool {
        *self == Self::default()
    }
}

impl Drain {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// The first step, for the signal to stop: [`is_ready`](Self::is_ready) turns false, and redrives take no more
    /// records. Requests are still served. It cannot be undone.
    pub fn begin(&self) {
        self.0.state.lock().has_begun = true;
        self.0.changed.notify_waiters();
    }

    /// What a readiness check should answer: true until draining begins.
    pub fn is_ready(&self) -> bool {
        !self.0.state.lock().has_begun
    }

    /// The second step, for when the server has stopped: waits up to `limit` for the work under way. It begins draining
    /// if that has not been done.
    ///
    /// Work that overruns is not cancelled. It is counted in the report, and each piece is an
    /// [event](EventKind::DrainOverrun).
    pub async fn finish(&self, limit: Duration) -> DrainReport {
        self.begin();
        if tokio::time::timeout(limit, self.idle()).await.is_ok() {
            return DrainReport::default();
        }
        // Copied out, because a listener may use this drain.
        let unfinished: Vec<_> = self.0.state.lock().work.values().cloned().collect();
        let mut report = DrainReport::default();
        for (work, reporter) in unfinished {
            let (count, work) = match work {
                Work::KeyedRequest => (&mut report.keyed_requests, "a keyed request, which keeps its claim"),
                Work::DeadLetter => (&mut report.dead_letters, "the writing of a dead letter"),
                Work::Delivery => (&mut report.deliveries, "the delivery of a dead letter"),
            };
            *count += 1;
            reporter.emit(EventKind::DrainOverrun { work });
        }
        report
    }

    /// Waits until draining begins. An event stream that ends at this does not hold up the stop.
    pub async fn begun(&self) {
        self.wait_until(|state| state.has_begun).await;
    }

    /// Waits until no work is under way.
    pub(crate) async fn idle(&self) {
        self.wait_until(|state| state.work.is_empty()).await;
    }

    async fn wait_until(&self, condition: fn(&State) -> bool) {
        loop {
            // Made before the check, so that it hears of any change after it.
            let changed = self.0.changed.notified();
            if condition(&self.0.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Makes [`finish`](Self::finish) wait until the guard is dropped. Take it before the work's task is spawned.
    pub(crate) fn track(&self, work: Work, reporter: &Reporter) -> WorkGuard {
        let mut state = self.0.state.lock();
        state.started += 1;
        let number = state.started;
        state.work.insert(number, (work, reporter.clone()));
        WorkGuard { drain: self.clone(), number }
    }

    /// Like [`track`](Self::track), for work that must not start once draining has begun.
    pub(crate) fn track_unless_begun(&self, work: Work, reporter: &Reporter) -> Option<WorkGuard> {
        // In this order, `finish` either sees the work or has begun before the check.
        let guard = self.track(work, reporter);
        self.is_ready().then_some(guard)
    }
}

pub(crate) struct WorkGuard {
    drain: Drain,
    number: u64,
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        let mut state = self.drain.0.state.lock();
        // The reporter is dropped after the lock, since it may be the last owner of a listener.
        let _ended = state.work.remove(&self.number);
        let is_idle = state.work.is_empty();
        drop(state);
        if is_idle {
            self.drain.0.changed.notify_waiters();
        }
    }
}

/// A store, which knows of the work that writes to it.
pub(crate) trait Drains {
    fn drain(&self) -> &Drain;
}
