//! When each breaker was open, and what the calls that were refused would have got.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall::event::{Event, EventKind};
use seawall::{BreakerState, ErrorKind};

use crate::log::{ID, Status};

/// Beyond these, openings are only counted.
const MAX_LISTED: usize = 10_000;

/// A time during which a breaker was open or half-open, in any process. Times count from the log's start.
#[derive(Clone, Debug)]
pub struct Opening {
    /// Its host or route.
    pub breaker: String,
    pub from: Duration,
    /// `None` if the log ended first.
    pub until: Option<Duration>,
    pub reason: String,
    pub refused: Refused,
}

/// Calls that were never sent, by what their lines got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refused {
    pub failures: u64,
    pub good_calls: u64,
}

impl Refused {
    fn count(&mut self, status: Status) {
        if status.is_success() { self.good_calls += 1 } else { self.failures += 1 }
    }
}

/// What was refused in a whole run.
#[derive(Debug, Default)]
pub struct Refusals {
    /// By a breaker or by any other limit.
    pub all: Refused,
    /// In order.
    pub listed: Vec<Opening>,
    pub openings: usize,
    /// The openings that refused more good calls than failures.
    pub false_trips: usize,
}

impl Refusals {
    fn add(&mut self, opening: Opening) {
        self.openings += 1;
        self.false_trips += usize::from(opening.refused.good_calls > opening.refused.failures);
        if self.listed.len() < MAX_LISTED {
            self.listed.push(opening);
        }
    }
}

#[derive(Default)]
pub struct Openings {
    /// Each breaker's latest opening, and the processes in which it is still open. One that has closed may go on
    /// refusing calls while it ramps up.
    latest: BTreeMap<String, (Opening, Vec<u16>)>,
    /// The breaker that made the latest refusal. A refused call ends before any other is polled.
    refuser: Option<String>,
    refusals: Refusals,
}

impl Openings {
    pub fn concerns(event: &Event) -> bool {
        matches!(event.kind(), EventKind::BreakerChanged { .. } | EventKind::Refused { .. })
    }

    pub fn hear(&mut self, process: u16, event: &Event, now: Duration) {
        let breaker = breaker_of(event);
        match event.kind() {
            EventKind::BreakerChanged { from: BreakerState::Closed, opening, .. } => {
                let reason = opening.map(|opening| opening.to_string()).unwrap_or_default();
                self.open(process, Opening { breaker, from: now, until: None, reason, refused: Refused::default() });
            }
            EventKind::BreakerChanged { to: BreakerState::Closed, .. } => {
                if let Some((opening, processes)) = self.latest.get_mut(&breaker) {
                    processes.retain(|&other| other != process);
                    opening.until = processes.is_empty().then_some(now);
                }
            }
            EventKind::Refused { reason, .. } => self.refuser = (*reason == ErrorKind::BreakerOpen).then_some(breaker),
            _ => {}
        }
    }

    fn open(&mut self, process: u16, opening: Opening) {
        match self.latest.get_mut(&opening.breaker) {
            Some((_, processes)) if !processes.is_empty() => processes.push(process),
            _ => {
                if let Some((earlier, _)) = self.latest.insert(opening.breaker.clone(), (opening, vec![process])) {
                    self.refusals.add(earlier);
                }
            }
        }
    }

    /// A call has ended without being sent. Its line had `status`.
    pub fn count_refusal(&mut self, status: Status) {
        self.refusals.all.count(status);
        if let Some((opening, _)) = self.refuser.take().and_then(|breaker| self.latest.get_mut(&breaker)) {
            opening.refused.count(status);
        }
    }

    pub fn finish(mut self) -> Refusals {
        self.latest.into_values().for_each(|(opening, _)| self.refusals.add(opening));
        self.refusals.listed.sort_by_key(|opening| opening.from);
        self.refusals
    }
}

/// The scheme is left out, since the replay made it up. An id is written as in the log's routes.
fn breaker_of(event: &Event) -> String {
    let key = event.key().unwrap_or_default();
    let key = key.strip_prefix("http://").unwrap_or(key);
    event.route().map_or(key.to_owned(), |route| format!("{key} {}", route.replace('*', ID)))
}
