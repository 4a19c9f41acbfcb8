//! How long one route takes, and what that says about a queue inside it.
//!
//! A queue has two marks. Answers get slower in step with the requests in flight, and requests come faster than the
//! route has ever answered them. A long poll or a slow dependency has neither: it is as slow alone as in a crowd.
//!
//! A handler that keeps its thread is a case of its own. The time that it keeps the thread is its unloaded latency, and
//! whatever a request takes beyond that is a queue in the runtime.

use std::time::Duration;

use tokio::runtime::Handle;

use super::QUICK;
use super::arrivals::Stall;
use super::curve::{Curve, Mean};
use super::episode::Evidence;
use crate::sync::{AtomicBool, AtomicU32, Ordering};

/// From this multiple of the unloaded latency on, a request is slow.
const SLOW: f32 = 2.0;
/// Where nothing has been wasted, answers must be this many times slower before a route counts as congested.
const CONGESTED: f32 = 3.0;
/// A latency below this many seconds harms no caller, however it has climbed.
const HARMLESS: f32 = 0.05;
/// With this many requests wasted in a row, answers have stopped.
const STALLED: u32 = 12;
/// Arrivals must be this many times the best throughput, which is known only to within a level of concurrency.
const OUTRUN: f32 = 1.75;
/// A route that takes this many seconds with no load mostly waits, and its requests do not load the other routes.
const LONG: f32 = 1.0;

/// The requests in flight.
///
/// Neither count is enough alone. Where many routes share a pool, each has too few requests to show a trend. Where
/// some routes hold long polls, those swamp the server's count.
#[derive(Clone, Copy, Debug)]
pub(super) struct InFlight {
    pub(super) route: u32,
    pub(super) server: u32,
}

#[derive(Debug, Default)]
pub(super) struct Profile {
    by_route: Curve,
    by_server: Curve,
    /// The seconds that the latest answers took.
    recent: Mean,
    wasted_in_a_row: AtomicU32,
    /// Whether the handler last kept its thread from start to end, and the seconds for which it tends to.
    blocks_thread: AtomicBool,
    thread_time: Mean,
}

impl Profile {
    pub(super) fn answered(&self, at_start: InFlight, took: Duration) {
        let seconds = took.as_secs_f32();
        self.by_route.add(at_start.route, seconds);
        self.by_server.add(at_start.server, seconds);
        self.recent.add(seconds);
        self.wasted_in_a_row.store(0, Ordering::Relaxed);
        if took >= QUICK && !self.is_slow(took) {
            let latency = self.recent.value();
            self.by_route.add_quick(at_start.route, latency);
            self.by_server.add_quick(at_start.server, latency);
        }
    }

    /// `blocked_for` is how long the handler ran, if it never waited for anything.
    pub(super) fn handler_ended(&self, blocked_for: Option<Duration>) {
        let blocked_for = blocked_for.filter(|time| *time >= QUICK);
        if let Some(time) = blocked_for {
            self.thread_time.add(time.as_secs_f32());
        }
        self.blocks_thread.store(blocked_for.is_some(), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn blocks_thread(&self) -> bool {
        self.blocks_thread.load(Ordering::Relaxed)
    }

    /// Records a request that timed out, failed or lost its caller. Returns whether slowness was the cause.
    pub(super) fn wasted(&self, took: Duration) -> bool {
        let seconds = took.as_secs_f32();
        // A caller who leaves well before the others get their answers was not failed by the server.
        let was_late =
            seconds >= self.unloaded().map_or(LONG, |unloaded| SLOW * unloaded) && seconds >= self.recent.value() / 2.0;
        // While the runtime is jammed, a request waits in its socket and may have lost its caller before it is read.
        let was_late = was_late || (self.blocks_thread() && self.is_congested());
        if was_late {
            self.wasted_in_a_row.fetch_add(1, Ordering::Relaxed);
        }
        was_late && self.unloaded().is_some()
    }

    pub(super) fn wasted_in_a_row(&self) -> u32 {
        self.wasted_in_a_row.load(Ordering::Relaxed)
    }

    /// Whether a queue looks to be why a request was wasted after `took`.
    pub(super) fn blames_a_queue(&self, at_start: InFlight, at_end: InFlight, took: Duration) -> bool {
        if self.blocks_thread() {
            return self.is_congested();
        }
        let Some(unloaded) = self.unloaded() else { return false };
        let seconds = took.as_secs_f32();
        let recent = self.recent.value();
        let shows_queue = |curve: &Curve, at_start: u32, at_end: u32| {
            // A queue fails those who joined it at its longest, just after it has answered those before them. A slow
            // dependency fails the early ones too.
            let came_last = curve.is_at_the_top(at_start) && recent >= seconds / 2.0;
            // By Little's law, this is how many arrive each second.
            let arrivals = at_end as f32 / seconds;
            let is_outrun = arrivals > OUTRUN * curve.highest_throughput(SLOW * unloaded);
            (came_last && curve.has_climbed(recent, SLOW)) || (is_outrun && self.wasted_in_a_row() >= STALLED)
        };
        shows_queue(&self.by_route, at_start.route, at_end.route)
            || shows_queue(&self.by_server, at_start.server, at_end.server)
    }

    /// Whether its latest answers were much slower than with no load, for whatever reason.
    pub(super) fn is_congested(&self) -> bool {
        self.shows_congestion(self.recent.value())
    }

    /// Whether they slowed in step with concurrency.
    pub(super) fn has_climbed(&self) -> bool {
        [&self.by_route, &self.by_server].iter().any(|curve| curve.has_climbed(self.recent.value(), CONGESTED))
    }

    /// Whether `arrivals` in `time` are more than the route has ever answered. A slow dependency does not cause that.
    pub(super) fn is_surge(&self, arrivals: u32, time: Duration) -> bool {
        let Some(unloaded) = self.unloaded() else { return false };
        let most_answers = self.by_route.highest_throughput(SLOW * unloaded) * time.as_secs_f32();
        // This is asked again and again, so a chance peak of random arrivals must not pass.
        let chance = 3.0 * most_answers.sqrt();
        arrivals as f32 > OUTRUN * most_answers + chance
    }

    pub(super) fn is_slow(&self, took: Duration) -> bool {
        self.unloaded().is_none_or(|unloaded| took.as_secs_f32() >= SLOW * unloaded)
    }

    /// Whether it is slow by nature, as a long poll is.
    #[inline]
    pub(super) fn is_long(&self) -> bool {
        match self.recent.value() {
            0.0 => self.unloaded().is_none() && self.wasted_in_a_row() > 0,
            recent => recent >= LONG && self.unloaded().is_some_and(|unloaded| unloaded >= LONG),
        }
    }

    /// The latency of the latest answers.
    pub(super) fn recent(&self) -> Duration {
        duration(self.recent.value())
    }

    /// What a limit should start from, now that requests take `congested` with this many `in_flight`.
    pub(super) fn evidence(&self, congested: Duration, in_flight: InFlight) -> Evidence {
        let unloaded = self.unloaded().unwrap_or_default();
        if self.blocks_thread() {
            let threads = Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
            let congested = congested.max(self.recent());
            return Evidence { unloaded: duration(unloaded), congested, knee: threads as u32, backlog: None };
        }
        let route_share = in_flight.route as f32 / in_flight.server as f32;
        let by_route = self.by_route.highest_concurrency(SLOW * unloaded) / route_share;
        let by_server = self.by_server.highest_concurrency(SLOW * unloaded);
        Evidence { unloaded: duration(unloaded), congested, knee: by_route.min(by_server) as u32, backlog: None }
    }

    /// What a limit should start from, if `stall` looks like a surge that has swamped the route.
    pub(super) fn evidence_of_stall(&self, stall: Stall, in_flight: InFlight) -> Option<Evidence> {
        let is_swamped =
            self.shows_congestion(stall.lasted.as_secs_f32()) && self.is_surge(stall.arrivals, stall.lasted);
        if !is_swamped || self.is_long() || self.blocks_thread() {
            return None;
        }
        let evidence = self.evidence(stall.lasted, in_flight);
        Some(Evidence { backlog: Some(evidence.unloaded.saturating_mul(in_flight.route)), ..evidence })
    }

    fn shows_congestion(&self, seconds: f32) -> bool {
        seconds >= HARMLESS && self.unloaded().is_some_and(|unloaded| seconds >= CONGESTED * unloaded)
    }

    fn unloaded(&self) -> Option<f32> {
        if self.blocks_thread() {
            return Some(self.thread_time.value());
        }
        [self.by_route.lowest(), self.by_server.lowest()].into_iter().flatten().reduce(f32::min)
    }
}

fn duration(seconds: f32) -> Duration {
    Duration::try_from_secs_f32(seconds).unwrap_or_default()
}
