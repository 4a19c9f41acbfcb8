//! A server's protection from overload, which acts only on evidence.
//!
//! While nothing is wrong it only watches: each route keeps a [`Profile`](profile::Profile) of its latency, in atomics.
//! When a queue inside the handlers wastes work, or a surge is building one, the [`Gate`] begins an
//! [`Episode`](episode::Episode). The routes that wait in that queue then share a limit, and all others pass as before.
//! This file holds the lock around the gate, and [`Visit`] takes one request through it.

mod arrivals;
mod curve;
mod episode;
mod gate;
mod judge;
mod profile;
mod routes;
#[cfg(test)]
mod tests;
mod visit;

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::gate::Gate;
use self::routes::Routes;
pub(crate) use self::visit::Visit;
use crate::Priority;
use crate::event::Reporter;
use crate::sync::{AtomicBool, AtomicU32, Mutex, Ordering};
use crate::time::{AtomicTime, Time};

/// With fewer requests running than this, a server whose answers are quick needs watching only now and then.
const FEW: u32 = 4;
/// An answer within this time is quick, and after one the watching rests for as long.
const QUICK: Duration = Duration::from_millis(1);
const FIRST_ANSWERS: u32 = 8;

/// A server's protection from overload, while it limits some routes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct OverloadSnapshot {
    /// The requests to those routes that may run at once.
    pub limit: u32,
    /// The requests that run under the limit.
    pub running: u32,
    /// The requests that wait for a place under it.
    pub queued: u32,
    /// Whether requests that wait are refused. Until the limit has proved that it helps, they only wait.
    pub shedding: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OverloadOptions {
    pub(crate) enabled: bool,
    /// The most requests that may wait for the limit.
    pub(crate) max_waiting: usize,
    /// With priorities, the lower ones wait as soon as latency climbs, which is before a critical one would be lost.
    pub(crate) has_priorities: bool,
}

#[derive(Debug)]
pub(crate) struct Overload {
    is_enabled: AtomicBool,
    routes: Routes,
    /// The requests in flight, except on routes that are slow by nature.
    in_flight: AtomicU32,
    rests_until: AtomicTime,
    has_priorities: AtomicBool,
    /// Counts down the first answers that took any time. Until they have come, or an episode has ended, the server has
    /// no latency to go by and may try a limit on a guess.
    answers_awaited: AtomicU32,
    gate: Mutex<Gate>,
    // Copies of what the gate knows, for requests to read without its lock. `episode` is 0 while there is none.
    episode: AtomicU32,
    has_waste: AtomicBool,
    wary_until: AtomicTime,
    reporter: Reporter,
}

impl Overload {
    pub(crate) fn new(reporter: Reporter) -> Self {
        Self {
            is_enabled: AtomicBool::new(false),
            routes: Routes::new(),
            in_flight: AtomicU32::new(0),
            rests_until: AtomicTime::new(Time::PAST),
            has_priorities: AtomicBool::new(false),
            answers_awaited: AtomicU32::new(FIRST_ANSWERS),
            gate: Mutex::new(Gate::new()),
            episode: AtomicU32::new(0),
            has_waste: AtomicBool::new(false),
            wary_until: AtomicTime::new(Time::PAST),
            reporter,
        }
    }

    /// Switching it off lets every waiting request run.
    pub(crate) fn configure(&self, options: OverloadOptions) {
        self.is_enabled.store(options.enabled, Ordering::Relaxed);
        self.has_priorities.store(options.has_priorities, Ordering::Relaxed);
        self.change(Time::now(), |gate| gate.max_waiting = options.max_waiting);
    }

    pub(crate) fn snapshot(&self) -> Option<OverloadSnapshot> {
        // An episode whose time is up ends here, since no request may have come to end it.
        self.change(Time::now(), |_| {});
        self.gate.lock().snapshot()
    }

    /// Starts to watch a request, unless the server is all but idle. `running` is how many the bulkhead has admitted.
    #[inline]
    pub(crate) fn watch(
        self: &Arc<Self>,
        route_hash: impl FnOnce() -> u64,
        priority: Priority,
        running: u32,
        now: Time,
    ) -> Option<Box<Visit>> {
        let is_resting = running < FEW && now < self.rests_until.load();
        if is_resting || !self.is_enabled.load(Ordering::Relaxed) {
            return None;
        }
        Some(Box::new(Visit::new(Arc::clone(self), self.routes.find(route_hash()), priority, now)))
    }

    /// Applies `change` to the gate, makes the decisions that are due, and acts on them with the lock released.
    fn change<R>(&self, now: Time, change: impl FnOnce(&mut Gate) -> R) -> R {
        let mut gate = self.gate.lock();
        let result = change(&mut gate);
        if !self.is_enabled.load(Ordering::Relaxed) {
            gate.lift();
        }
        gate.advance(now);
        let episode_before = self.episode.swap(gate.current().unwrap_or(0), Ordering::Relaxed);
        if episode_before != 0 && gate.current() != Some(episode_before) {
            self.answers_awaited.store(0, Ordering::Relaxed);
        }
        self.has_waste.store(gate.has_waste(), Ordering::Relaxed);
        self.wary_until.store(gate.wary_until);
        let effects = mem::take(&mut gate.effects);
        drop(gate);
        effects.wake.into_iter().for_each(Waker::wake);
        for event in effects.events {
            self.reporter.emit(event);
        }
        result
    }
}
