//! What a route's requests have shown of its latency, of its answer rate and of its callers' patience.

use super::signals::{End, Finding, Others, Outcome};

/// So many requests are evidence, where fewer are chance. The recent means cover about as many.
pub(super) const ENOUGH: f64 = 8.0;
/// Seconds of delay that a busy machine can add to any route, and that are not worth a limit.
pub(super) const NEGLIGIBLE: f64 = 0.05;
/// The share of the requests that is most of them.
const MOSTLY: f64 = 0.6;
/// The requests that the lasting means cover.
const MANY: f64 = 64.0;
/// The seconds after which a change in concurrency has become usual.
const USUAL_AFTER: f64 = 60.0;
/// The seconds over which the best answer rate is forgotten.
const BEST_FOR: f64 = 600.0;
/// The patience that callers are taken to have at first.
const FIRST_PATIENCE: f64 = 0.7;
/// Under this share of the calm latency, a request is quick.
const QUICK: f64 = 0.2;
/// The seconds by which a latency that a limit could not lower is forgotten in each second.
pub(super) const FORGETTING: f64 = 0.05;

/// All times are in seconds.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The mean time of the requests that began with no more in flight than usual.
    pub(super) calm: f64,
    /// The share of those that were quick.
    pub(super) quick: f64,
    calm_samples: f64,
    usual_concurrency: f64,
    /// A latency that a limit could not lower.
    pub(super) incurable: f64,
    patience: Patience,
    /// Recent means: of the time in the handler, of that of the answers alone, and of the time between answers.
    pub(super) recent_time: f64,
    pub(super) recent_answer: f64,
    pub(super) recent_gap: f64,
    /// The answers of about the last second, and the most that there have been in one.
    rate: f64,
    pub(super) best_rate: f64,
    /// The share of recent requests that were lost.
    pub(super) lost: f64,
    /// Since when most of them have been.
    pub(super) losing_since: Option<f64>,
    pub(super) last_answer: f64,
    pub(super) last_end: f64,
}

/// How long callers wait for an answer.
#[derive(Debug)]
struct Patience {
    seconds: f64,
    /// Whether a caller has shown it by leaving.
    is_known: bool,
}

impl Default for Patience {
    fn default() -> Self {
        Self { seconds: FIRST_PATIENCE, is_known: false }
    }
}

/// What came of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Yield {
    Served,
    Lost,
}

impl History {
    pub(super) fn add(&mut self, end: End, is_limited: bool, others: Others, now: f64) -> Yield {
        let time = now - end.started;
        let passed = now - std::mem::replace(&mut self.last_end, now);
        let yielded = self.yield_of(end.outcome, time);
        match yielded {
            Yield::Served => self.note_answer(end, now),
            Yield::Lost => self.note_departure(now - end.arrived),
        }
        follow(&mut self.recent_time, time, ENOUGH);
        let is_loss = yielded == Yield::Lost && self.has_waited(now - end.arrived);
        follow(&mut self.lost, is_loss.into(), ENOUGH);
        self.losing_since = (self.lost > MOSTLY).then(|| self.losing_since.unwrap_or(now));
        self.incurable = (self.incurable - FORGETTING * passed).max(0.0);
        // Its requests may be few, and yet wait in another route's queue.
        let may_have_waited = others.finding != Finding::Nothing && self.calm_samples >= ENOUGH;
        if !end.was_limited && !may_have_waited {
            self.learn_calm(end.concurrency, time, if is_limited { 0.0 } else { passed });
        }
        yielded
    }

    fn yield_of(&self, outcome: Outcome, time: f64) -> Yield {
        match outcome {
            Outcome::Abandoned => Yield::Lost,
            // A slow failure is as a rule a time limit that passed further in.
            Outcome::Failed if time > 2.0 * self.calm => Yield::Lost,
            Outcome::Failed | Outcome::Answered => Yield::Served,
        }
    }

    fn note_answer(&mut self, end: End, now: f64) {
        let gap = now - std::mem::replace(&mut self.last_answer, now);
        follow(&mut self.recent_answer, now - end.started, ENOUGH);
        follow(&mut self.recent_gap, gap, ENOUGH);
        self.rate = self.rate * (-gap).exp() + 1.0 + end.unreported;
        self.best_rate = self.rate.max(self.best_rate * (-gap / BEST_FOR).exp());
        // Otherwise a guess, or a few callers who hang up early, would speak for all.
        let waited = self.patience().max(now - end.arrived);
        follow(&mut self.patience.seconds, waited, 2.0 * ENOUGH);
    }

    fn learn_calm(&mut self, concurrency: f64, time: f64, passed: f64) {
        if !self.is_crowded(concurrency) {
            // The first requests of a hang must not pass for the route's nature.
            let time = if self.calm_samples < ENOUGH { time } else { time.min(ENOUGH * self.calm + 0.01) };
            self.calm_samples = MANY.min(self.calm_samples + 1.0);
            follow(&mut self.calm, time, self.calm_samples);
            follow(&mut self.quick, f64::from(time < QUICK * self.calm), self.calm_samples + ENOUGH);
        }
        follow(&mut self.usual_concurrency, concurrency, (USUAL_AFTER / passed).max(1.0));
    }

    /// A caller has left, or its time has run out, after `waited`.
    pub(super) fn note_departure(&mut self, waited: f64) {
        if self.has_waited(waited) {
            let was_known = std::mem::replace(&mut self.patience.is_known, true);
            follow(&mut self.patience.seconds, waited, if was_known { 2.0 * ENOUGH } else { 1.0 });
        }
    }

    /// A caller who hangs up before an answer could be expected says nothing about load.
    fn has_waited(&self, waited: f64) -> bool {
        waited > self.calm.max(self.recent_answer) / 2.0
    }

    /// Whether most requests are lost. Abandoned work may then be in the way, and the answers prove nothing.
    pub(super) fn is_losing(&self) -> bool {
        self.losing_since.is_some()
    }

    pub(super) fn knows_calm(&self) -> bool {
        self.calm_samples > 0.0
    }

    /// The most requests in flight that are no crowd.
    pub(super) fn most_uncrowded(&self) -> f64 {
        ENOUGH / 2.0 + 2.0 * self.usual_concurrency
    }

    pub(super) fn is_crowded(&self, concurrency: f64) -> bool {
        concurrency > self.most_uncrowded()
    }

    /// The latency that is the route's own, and no queue's.
    pub(super) fn own_latency(&self) -> f64 {
        self.calm.max(self.incurable)
    }

    /// The calm latency, for a route that may have been overloaded from its first request on and so has never been calm.
    pub(super) fn likely_calm(&self) -> f64 {
        if self.patience.is_known { self.calm.min(QUICK * self.patience()) } else { self.calm }
    }

    /// What an answer takes at present, so far as the recent ones and the wait for the next show.
    pub(super) fn latency(&self, now: f64) -> f64 {
        self.recent_answer.max(now - self.last_answer)
    }

    pub(super) fn patience(&self) -> f64 {
        self.patience.seconds
    }

    /// Answers a second, of late.
    pub(super) fn answer_rate(&self, now: f64) -> f64 {
        self.recent_gap.max(now - self.last_answer).max(1e-6).recip()
    }
}

/// Moves `mean` towards `value` by one part in `parts`.
fn follow(mean: &mut f64, value: f64, parts: f64) {
    *mean += (value - *mean) / parts;
}
