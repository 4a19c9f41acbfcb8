//! A route's limit, from the moment that a queue is suspected until it is lifted.
//!
//! The limit is the answer rate times the target latency, which by Little's law holds the latency at that target. Behind a
//! queue the answers keep their rate as the limit falls. With no queue they fall with it, and run up a deficit.

use super::history::{ENOUGH, FORGETTING, History, Yield};
use super::order::Shortfall;
use super::signals::{End, Load};

/// A limit starts with no less, so that it has room to fall.
const LEAST_LEVEL: f64 = 3.0;
/// The targets over which the answer rate is taken. Over only one, a bunch of answers would always let in a larger bunch.
const WINDOW: f64 = 2.0;
/// The share of their best rate under which the answers run up a deficit.
const DUE: f64 = 0.67;
/// The standard deviations that are taken off a rate before it counts as the best.
const LUCK: f64 = 1.2;
/// A deficit as large as the limit may be chance, since answers can come in bunches. On trial, only this share of it may.
const DEFICIT_ON_TRIAL: f64 = 0.1;
/// A latency that is under this share of another is clearly lower.
const CLEARLY_LOWER: f64 = 0.7;
/// A raised target is this multiple of the latency, so that a route with no queue soon takes all that wait.
const ROOM: f64 = 2.5;
/// A limit is raised by this factor at most, in case the queue is real and has only become slower.
const MOST_RAISED: f64 = 4.0;
/// With this share of the requests lost, a raised target was a mistake.
const NEARLY_ALL: f64 = 0.9;
/// The least and the most seconds between two probes of a route that gives no answers.
const PROBE_GAPS: (f64, f64) = (0.1, 1.0);
/// A limit that has shed for this many seconds with no answer on target is given up.
const GIVE_UP_AFTER: f64 = 30.0;

/// All times are in seconds.
#[derive(Debug)]
pub(super) struct Limit {
    /// Answers a second, over about the last `WINDOW` targets.
    rate: f64,
    best_rate: f64,
    /// The answers that have been missing while requests waited.
    deficit: f64,
    pub(super) target: f64,
    /// The least target, since a lower one has cost answers.
    raised_target: f64,
    /// The answers that must still come until its trial is over.
    trial_left: f64,
    /// The highest that the route's latency has been. `None` once that has been judged, or the limit has been raised.
    worst_latency: Option<f64>,
    /// `None` once it sheds.
    pub(super) oldest_first: Option<Shortfall>,
    /// When it began, or began to shed. Only later requests say how that works.
    changed: f64,
    /// Running requests that are given up for lost and do not count, and when that was last done.
    written_off: f64,
    written_off_at: f64,
    last_busy: f64,
    last_timely: f64,
    now: f64,
}

impl Limit {
    /// For a route that gives `capacity` answers a second.
    pub(super) fn new(capacity: f64, target: f64, now: f64) -> Self {
        Self {
            rate: capacity.max(LEAST_LEVEL / target),
            best_rate: capacity,
            deficit: 0.0,
            target,
            raised_target: 0.0,
            trial_left: ENOUGH + capacity * target,
            worst_latency: Some(0.0),
            oldest_first: Some(Shortfall::new(capacity, now)),
            changed: now,
            written_off: 0.0,
            written_off_at: now,
            last_busy: now,
            last_timely: now,
            now,
        }
    }

    fn level(&self) -> f64 {
        self.rate * self.target
    }

    fn window(&self) -> f64 {
        WINDOW * self.target
    }

    /// The requests that may run at once. It is never 0.
    pub(super) fn permits(&self) -> f64 {
        (self.level() + self.written_off).round() + 1.0
    }

    pub(super) fn is_shedding(&self) -> bool {
        self.oldest_first.is_none()
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial_left > 0.0
    }

    /// Whether it lets hardly any requests run.
    pub(super) fn is_minimal(&self) -> bool {
        self.level() < 2.0 * LEAST_LEVEL
    }

    /// The time since it last held a request back.
    pub(super) fn idle_for(&self) -> f64 {
        self.now - self.last_busy
    }

    pub(super) fn is_futile(&self) -> bool {
        self.is_shedding() && self.now - self.last_timely > GIVE_UP_AFTER
    }

    /// Whether the answers have fallen with the limit.
    pub(super) fn has_cost_answers(&self) -> bool {
        let share = if self.is_on_trial() { DEFICIT_ON_TRIAL } else { 1.0 };
        self.deficit > ENOUGH + share * self.best_rate * self.target
    }

    /// Whether it has passed its trial and met its target without lowering the latency. That is judged only once.
    ///
    /// A route with no queue whose latency happens to be the target would otherwise keep any limit for good.
    pub(super) fn judge_unhelpful(&mut self, history: &History) -> bool {
        let has_settled = !self.is_on_trial() && CLEARLY_LOWER * history.recent_time < self.target;
        self.worst_latency.take_if(|_| has_settled).is_some_and(|worst| history.recent_time > CLEARLY_LOWER * worst)
    }

    /// Takes the fall of the answer rate so far as no evidence.
    pub(super) fn forget_deficit(&mut self) {
        self.best_rate = self.rate;
        self.deficit = 0.0;
    }

    pub(super) fn set_target(&mut self, target: f64) {
        self.target = target.max(self.raised_target);
    }

    /// Undoes a fall, and aims for a target that leaves room to grow at the present `latency`.
    pub(super) fn raise(&mut self, latency: f64) {
        let best_rate = self.best_rate.max(self.rate);
        let highest_level = MOST_RAISED * (self.level() + 1.0);
        self.forget_deficit();
        self.worst_latency = None;
        self.target = ROOM * latency.max(self.target);
        self.raised_target = self.target;
        self.rate = best_rate.min(highest_level / self.target);
        self.best_rate = self.best_rate.min(self.rate);
    }

    pub(super) fn start_shedding(&mut self) {
        self.oldest_first = None;
        self.changed = self.now;
        self.last_timely = self.now;
        self.deficit = 0.0;
    }

    /// Lets the time pass until `load.now`.
    pub(super) fn advance(&mut self, load: Load, history: &History) {
        let passed = load.now - std::mem::replace(&mut self.now, load.now);
        self.rate *= (-passed / self.window()).exp();
        self.worst_latency = self.worst_latency.map(|worst| worst.max(history.recent_time));
        self.raised_target = if history.lost > NEARLY_ALL { 0.0 } else { self.raised_target - FORGETTING * passed };
        if load.queued == 0.0 && load.running < self.permits() {
            return;
        }
        self.last_busy = self.now;
        if !history.is_losing() {
            self.deficit += DUE * self.best_rate.max(LEAST_LEVEL / self.target) * passed;
        }
        self.probe_if_silent(load.running, history);
    }

    /// Requests that hang keep their permits, so one more is let in now and then to see whether the route is back.
    fn probe_if_silent(&mut self, running: f64, history: &History) {
        let silence = self.now - history.last_answer.max(self.written_off_at);
        if silence > (ENOUGH * history.calm).clamp(PROBE_GAPS.0, PROBE_GAPS.1) {
            self.written_off += (running + 1.0 - self.permits()).max(0.0);
            self.written_off_at = self.now;
        }
    }

    pub(super) fn on_end(&mut self, end: End, yielded: Yield, load: Load, history: &History) {
        if end.started < self.written_off_at {
            self.written_off = (self.written_off - 1.0).max(0.0);
        }
        if yielded == Yield::Served {
            self.count_answer(end, load, history);
        }
        // An older request was not lost by the limit's fault.
        if yielded == Yield::Served || end.started >= self.changed {
            self.judge_order(yielded, load, history);
        }
    }

    fn count_answer(&mut self, end: End, load: Load, history: &History) {
        self.rate += self.window().recip();
        // Slow start, while even a latency that grew in step with the limit would stay well under the target.
        let foreseen = history.recent_time * (self.level() / end.concurrency).max(1.0);
        if load.queued > 0.0 && foreseen < self.target / 2.0 && !history.is_losing() {
            self.rate += self.target.recip();
        }
        self.deficit = (self.deficit - 1.0).max(0.0);
        let deviation = (self.rate / self.target).sqrt();
        self.best_rate = self.best_rate.max(self.rate - LUCK * deviation);
        if end.started >= self.changed {
            self.trial_left -= 1.0;
        }
        if self.now - end.started < self.target {
            self.last_timely = self.now;
        }
    }

    fn judge_order(&mut self, yielded: Yield, load: Load, history: &History) {
        let level = self.level();
        let Some(shortfall) = &mut self.oldest_first else { return };
        shortfall.on_end(yielded, history, self.now);
        if load.queued > 0.0 && shortfall.is_too_great(level, history) {
            self.start_shedding();
        }
    }
}
