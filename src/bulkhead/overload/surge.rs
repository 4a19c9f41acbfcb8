//! Paces a sudden surge, until it is clear whether it has met a queue.
//!
//! A climb takes some dozens of answers to show. At ten times a route's capacity, hundreds of requests would begin in that
//! time, and a CPU that is shared among them answers none. So the requests in flight may grow by only one for each answer.
//! A route with no queue then doubles them in each of its latencies, and soon takes all that wait.

use super::history::{History, NEGLIGIBLE};
use super::signals::{Finding, Load, Others};

/// A surge adds this many requests in flight, within this many seconds.
const LEAST_GROWTH: f64 = 12.0;
const WITHIN: f64 = 0.5;
/// The growth that is enough beside a route which has a surge or a queue, since the two may share a CPU.
const LEAST_GROWTH_BESIDE_OTHERS: f64 = 4.0;
/// It adds this many for each answer that the route could have given in that time.
const GROWTH_PER_ANSWER: f64 = 1.5;
/// A route that gives no answer for this many seconds may only be slow, so its requests wait no longer.
const LONGEST_SILENCE: f64 = 0.45;
/// They wait for twice as long once they are this many times those that run, since letting them in would then cost most.
const FLOOD: f64 = 4.0;
/// Pacing ends once this many permits go unused, or after this many seconds.
const SPARE: f64 = 4.0;
const LONGEST: f64 = 1.2;

/// All times are in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Surge {
    /// The route has no more requests in flight than usual.
    #[default]
    None,
    /// It has had more `since` a time at which it had `running`, and has given `answers` since then.
    Possible {
        since: f64,
        running: f64,
        answers: f64,
    },
    Paced {
        since: f64,
        permits: f64,
    },
    /// Each surge is paced only once.
    Released,
}

impl Surge {
    /// `None` unless it is paced.
    pub(super) fn permits(&self) -> Option<f64> {
        match *self {
            Self::Paced { permits, .. } => Some(permits),
            _ => None,
        }
    }

    /// Lets the time pass until `load.now`.
    pub(super) fn advance(&mut self, load: Load, history: &History) {
        match *self {
            Self::Paced { since, permits } => {
                let has_room = load.queued == 0.0 && load.running + SPARE < permits;
                let longest_silence =
                    if load.queued > FLOOD * permits { 2.0 * LONGEST_SILENCE } else { LONGEST_SILENCE };
                let is_silent = load.now - history.last_answer.max(since) > longest_silence;
                if has_room || is_silent || load.now - since > LONGEST {
                    *self = Self::Released;
                }
            }
            _ if !history.is_crowded(load.running) => *self = Self::None,
            Self::None => *self = Self::Possible { since: load.now, running: load.running, answers: 0.0 },
            Self::Possible { .. } | Self::Released => {}
        }
    }

    pub(super) fn on_answer(&mut self) {
        match self {
            Self::Possible { answers, .. } => *answers += 1.0,
            Self::Paced { permits, .. } => *permits += 1.0,
            Self::None | Self::Released => {}
        }
    }

    /// Starts the pacing if requests pile up faster than the route has ever answered, and it has slowed too.
    pub(super) fn on_arrival(&mut self, load: Load, history: &History, others: Others) {
        let Self::Possible { since, running, answers } = *self else { return };
        let lasted = load.now - since;
        let growth = load.running - running;
        let least_growth = if others.finding == Finding::Nothing { LEAST_GROWTH } else { LEAST_GROWTH_BESIDE_OTHERS };
        let possible_answers = answers.max(history.best_rate * lasted);
        let is_sudden = lasted < WITHIN && growth >= least_growth && growth > GROWTH_PER_ANSWER * possible_answers;

        // Requests that have had no answer for a while are as a rule no more than half-way.
        let silence = lasted.min(load.now - history.last_answer);
        let latency = history.recent_answer.max(2.0 * silence);
        // Without that, every busy route would be held up each time that its server starts.
        let has_slowed = history.knows_calm() && latency > NEGLIGIBLE.max(2.0 * history.calm);
        if is_sudden && has_slowed {
            *self = Self::Paced { since: load.now, permits: load.running };
        }
    }
}
