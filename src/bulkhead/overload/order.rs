//! Whether requests that wait in their order of arrival still get enough answers.
//!
//! In that order a limit costs callers nothing, since they would have waited as long behind the route. But once the queue
//! is as long as they will wait, each request starts just as its caller leaves. Only where many requests are very quick
//! does that still yield as many answers as shedding would.

use super::history::{ENOUGH, History, Yield};

/// The order is kept while it yields this share of the capacity.
const GOOD_YIELD: f64 = 0.65;
/// The bounds on the share of the requests that this may come to.
const LEAST_DUE: f64 = 0.15;
const MOST_DUE: f64 = 0.4;
/// The seconds of answers that can be saved up against a later shortfall.
const MOST_SAVED: f64 = 5.0;

/// A running sum of the answers that are missing, which only a lasting shortfall can fill.
#[derive(Debug)]
pub(super) struct Shortfall {
    /// Answers a second.
    pub(super) capacity: f64,
    since: f64,
    arrivals: f64,
    missing: f64,
}

impl Shortfall {
    pub(super) fn new(capacity: f64, now: f64) -> Self {
        Self { capacity, since: now, arrivals: 1.0, missing: 0.0 }
    }

    pub(super) fn on_arrival(&mut self) {
        self.arrivals += 1.0;
    }

    /// Every request starts in the end, so each owes its share of the capacity.
    pub(super) fn on_end(&mut self, yielded: Yield, history: &History, now: f64) {
        let possible = self.capacity * (now - self.since) / self.arrivals;
        let due = (GOOD_YIELD * possible).clamp(LEAST_DUE, MOST_DUE);
        // Answers that come while callers leave show that the order works, so a run of losses after them may be chance.
        let least = if history.lost > MOST_DUE { -MOST_SAVED * self.capacity } else { self.missing.min(0.0) };
        self.missing = (self.missing + due - f64::from(yielded == Yield::Served)).max(least);
    }

    /// An answer has come too late, or is about to.
    pub(super) fn on_waste(&mut self) {
        self.missing += ENOUGH / 2.0;
    }

    /// A route with quick requests gets longer, since they get through only when the `limit` that run have left.
    pub(super) fn is_too_great(&self, limit: f64, history: &History) -> bool {
        self.missing > ENOUGH / 2.0 + history.quick * (ENOUGH + limit)
    }
}
