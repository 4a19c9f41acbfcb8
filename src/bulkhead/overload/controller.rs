//! Decides when a route has a limit, and what latency that aims for. It does no I/O, and is handed the time.

use super::climb::Climb;
use super::history::{ENOUGH, History, NEGLIGIBLE, Yield};
use super::limit::Limit;
use super::signals::{End, Finding, Load, Others, Standing};
use super::surge::Surge;

/// The shares of the callers' patience that a request may spend in the queue behind the route, and in ours.
const INSIDE_SHARE: f64 = 0.3;
const OUTSIDE_SHARE: f64 = 0.4;
/// The target of a route that must keep its queue short, as a multiple of its own latency. Any less would leave workers idle.
const HEADROOM: f64 = 1.7;
/// A latency is slow from this multiple of the route's own.
const SLOW: f64 = 2.5;
/// An answer in under this share of the calm latency has skipped any queue, as a cache hit does.
const SHORTCUT: f64 = 0.1;
/// With fewer requests in flight, a climb may be chance.
const CROWD: f64 = 24.0;
/// A gap between answers is a pause from this multiple of the recent ones.
const PAUSE: f64 = 10.0;
/// The shares of the callers' patience for which a route must have given no answer, and lost requests, to have collapsed.
const SILENT_SHARE: f64 = 0.45;
const LOSING_SHARE: f64 = 0.15;
/// Callers who leave in fewer seconds expected an answer, and did not poll.
const SHORTEST_POLL: f64 = 2.0;

/// One route's. All times are in seconds.
#[derive(Debug, Default)]
pub(super) struct Controller {
    history: History,
    surge: Surge,
    climb: Climb,
    limit: Option<Limit>,
    /// Whether the only reason for the limit so far is another route's queue.
    follows_others: bool,
}

/// What a route's permits are to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decision {
    pub(super) limit: u32,
    /// The seconds after which a request that waits is refused, if it is.
    pub(super) shed_after: Option<f64>,
}

impl Controller {
    /// `None` while the route has no limit.
    pub(super) fn decision(&self) -> Option<Decision> {
        let permits = self.limit.as_ref().map(Limit::permits).or(self.surge.permits())?;
        let is_shedding = self.limit.as_ref().is_some_and(Limit::is_shedding);
        Some(Decision {
            limit: permits as u32,
            shed_after: is_shedding.then(|| OUTSIDE_SHARE * self.history.patience()),
        })
    }

    /// What the other routes are to know.
    pub(super) fn finding(&self) -> Finding {
        match (&self.limit, self.surge.permits()) {
            (Some(_), _) if !self.follows_others => Finding::Queue,
            (None, Some(_)) => Finding::Surge,
            _ => Finding::Nothing,
        }
    }

    /// While the route has no limit and no more requests in flight than this, it need not be told of arrivals.
    pub(super) fn most_uncrowded(&self) -> u32 {
        self.history.most_uncrowded() as u32
    }

    /// Lets the time pass until `load.now`. Call it before telling of anything else.
    pub(super) fn advance(&mut self, load: Load, others: Others) {
        self.surge.advance(load, &self.history);
        let target = self.target(others);
        let Some(limit) = &mut self.limit else { return };
        limit.advance(load, &self.history);
        limit.set_target(target);
        if others.standing == Standing::GivingWay || others.wait_for_its_thread {
            // The one is meant to lose answers, and the other's queue is beyond doubt.
            limit.forget_deficit();
        }

        self.follows_others &= limit.is_on_trial();
        let has_lost_its_reason = self.follows_others && others.finding != Finding::Queue;
        if has_lost_its_reason || limit.idle_for() > self.history.patience() {
            self.lift();
        } else if limit.is_futile() {
            self.history.incurable = self.history.patience();
            self.lift();
        } else if limit.has_cost_answers() {
            self.correct(load.now, others);
        } else if others.standing == Standing::Highest
            && !others.wait_for_its_thread
            && load.queued > 0.0
            && limit.judge_unhelpful(&self.history)
        {
            limit.raise(self.history.recent_time);
        }
    }

    /// The answers have fallen with the limit.
    fn correct(&mut self, now: f64, others: Others) {
        let Some(limit) = &mut self.limit else { return };
        let latency = self.history.latency(now);
        if limit.is_on_trial() && !limit.is_shedding() && others.standing == Standing::Highest {
            self.history.incurable = latency;
            self.lift();
        } else if !limit.is_on_trial() && others.finding == Finding::Queue && !limit.is_minimal() {
            // Another route may be taking them. If each raised its target in turn, the queue would be as long as ever.
            limit.forget_deficit();
        } else {
            limit.raise(latency);
        }
    }

    pub(super) fn lift(&mut self) {
        self.limit = None;
        self.surge = Surge::Released;
        self.climb = Climb::default();
    }

    /// For every arrival under a limit, and for those at a crowded route.
    pub(super) fn on_arrival(&mut self, load: Load, others: Others) {
        if let Some(limit) = &mut self.limit {
            return limit.oldest_first.iter_mut().for_each(|shortfall| shortfall.on_arrival());
        }
        self.surge.on_arrival(load, &self.history, others);
        // If it shares a bottleneck with a route that has a limit, it would take all that the other leaves. If it shares
        // one with a more important route, it should give way.
        if others.finding == Finding::Queue || others.standing != Standing::Highest {
            self.on_delay(self.history.recent_time.max(load.now - self.history.last_end), load, others);
            self.follows_others = others.standing == Standing::Highest;
        }
    }

    /// There is reason to expect a queue, and requests are taking `latency`.
    pub(super) fn on_delay(&mut self, latency: f64, load: Load, others: Others) {
        // A long poll is over any target, and always was.
        let is_delayed = latency > self.target(others).max(HEADROOM.sqrt() * self.history.calm);
        if self.limit.is_none() && is_delayed && self.history.is_crowded(load.running) {
            self.start_limit(self.history.answer_rate(load.now), load.now, others);
        }
    }

    /// A caller has left our queue after `waited`.
    pub(super) fn on_departure(&mut self, waited: f64, others: Others) {
        self.history.note_departure(waited);
        // A handler that keeps its thread cannot be stopped, so it never shows that it started too late.
        if others.wait_for_its_thread
            && let Some(Limit { oldest_first: Some(shortfall), .. }) = &mut self.limit
        {
            shortfall.on_waste();
        }
    }

    pub(super) fn on_end(&mut self, end: End, load: Load, others: Others) {
        // Answers on the two sides of a pause say nothing of each other.
        if load.now - self.history.last_answer > (PAUSE * self.history.recent_gap).max(SLOW * NEGLIGIBLE) {
            self.climb = Climb::default();
        }
        let yielded = self.history.add(end, self.limit.is_some(), others, load.now);
        match (&mut self.limit, yielded) {
            (Some(limit), _) => limit.on_end(end, yielded, load, &self.history),
            (None, Yield::Served) => self.look_for_climb(end, load, others),
            (None, Yield::Lost) => self.look_for_collapse(load, others),
        }
    }

    fn look_for_climb(&mut self, end: End, load: Load, others: Others) {
        self.surge.on_answer();
        if load.now - end.started < SHORTCUT * self.history.calm {
            return;
        }
        let slow = SLOW * self.history.own_latency().max(NEGLIGIBLE);
        if let Some(queue) = self.climb.add(end, load)
            && queue.latency > slow
            && load.running >= CROWD
        {
            self.start_limit(queue.capacity, load.now, others);
        }
    }

    /// A route has collapsed if it loses most of its requests, and does not do so by nature as a long poll or a slow
    /// dependency may.
    fn look_for_collapse(&mut self, load: Load, others: Others) {
        let Some(losing_since) = self.history.losing_since else { return };
        let History { recent_answer, last_answer, best_rate, .. } = self.history;
        let patience = self.history.patience();
        let is_lasting = load.now - losing_since > LOSING_SHARE * patience && load.running >= ENOUGH;
        let is_quick = SLOW * self.history.own_latency() < patience;
        // A CPU that is swamped from the first request on has no latency to go by.
        let may_be_swamped = load.now < SLOW * patience && patience < SHORTEST_POLL && load.running >= CROWD;
        let is_silent = load.now - last_answer > SILENT_SHARE * patience;
        let has_more_than_it_can_answer = load.running > 2.0 * best_rate * patience;
        let has_slowed_in_a_surge = self.surge.permits().is_some() && recent_answer > 2.0 * self.history.likely_calm();

        let capacity = self.history.answer_rate(load.now);
        if is_lasting && is_silent && (is_quick || may_be_swamped) {
            self.start_limit(capacity, load.now, others).start_shedding();
        } else if has_slowed_in_a_surge || (is_lasting && is_quick && has_more_than_it_can_answer) {
            self.start_limit(capacity, load.now, others);
        }
    }

    fn start_limit(&mut self, capacity: f64, now: f64, others: Others) -> &mut Limit {
        self.surge = Surge::Released;
        self.follows_others = false;
        self.limit.insert(Limit::new(capacity, self.target(others), now))
    }

    /// Routes that share a bottleneck all see its queue, so the one with the lowest target gives way.
    fn target(&self, others: Others) -> f64 {
        let calm = self.history.likely_calm();
        let own = calm.max(self.history.incurable);
        match others.standing {
            Standing::GivingWay => HEADROOM.sqrt() * calm + NEGLIGIBLE,
            Standing::Lower => HEADROOM * own + NEGLIGIBLE,
            Standing::Highest if others.wait_for_its_thread => HEADROOM * own + NEGLIGIBLE,
            Standing::Highest => (own + INSIDE_SHARE * self.history.patience()).max(HEADROOM * own).max(NEGLIGIBLE),
        }
    }
}
