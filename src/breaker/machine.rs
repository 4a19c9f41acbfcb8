//! The breaker's states and transitions. It has no lock and no clock: every step is handed the time.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::config::SlowCallSettings;
use super::ramp::Ramp;
pub(super) use super::ticket::{Admission, Entry, Order, Ticket};
use super::trial::Trial;
use super::window::{Counts, Mark, Results};
use super::{BreakerSettings, BreakerState};
use crate::event::{EventKind, FleetUpdate, Opening, Trigger};
use crate::random;
use crate::settings::Section;
use crate::time::{Time, scale};

const STALE_AFTER: Duration = Duration::from_secs(600);
/// The margin of `allow_for_chance`. A peer that fails at exactly `failure_rate` exceeds it in one window of 160.
const STANDARD_ERRORS: f64 = 2.5;

#[derive(Debug)]
pub(super) struct Machine {
    settings: Arc<BreakerSettings>,
    slow_call: Option<SlowCallSettings>,
    phase: Phase,
    /// Changes with the phase, so that a late result can be told from a current one.
    generation: u32,
    results: Results,
    /// The results counted so far, wrapping.
    recorded: u32,
    streak: u32,
    failed_trials: u32,
    /// Why it is not closed. The cause is left to whoever knows the failures.
    opening: Option<Opening>,
    ramp: Option<Ramp>,
    next_probe: u32,
    /// Transitions that have yet to be reported.
    changes: Vec<EventKind>,
    /// What its own calls have shown, for a fleet.
    fleet_update: Option<FleetUpdate>,
    /// Until then, it is another process's turn to probe.
    held_until: Time,
    wants_to_probe: bool,
    /// It was given a turn and has yet to use it. The turn of a quiet process would otherwise pass between its calls.
    owed_probe: bool,
    last_open_until: Time,
    advanced_to: Time,
    /// When it last stopped being closed.
    left_closed: Time,
    /// Calls that are older than the latest result and are still running, if the caller keeps track of that. They may
    /// yet succeed, so they weigh against opening.
    unanswered: Option<u32>,
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open { until: Time },
    HalfOpen(Trial),
    ForcedOpen,
    ForcedClosed,
}

impl Machine {
    pub(super) fn new(settings: Arc<BreakerSettings>, now: Time) -> Self {
        Self {
            slow_call: slow_call(&settings),
            results: Results::new(settings.window, now),
            settings,
            phase: Phase::Closed,
            generation: 0,
            recorded: 0,
            streak: 0,
            failed_trials: 0,
            opening: None,
            ramp: None,
            next_probe: 0,
            changes: Vec::new(),
            fleet_update: None,
            held_until: Time::PAST,
            wants_to_probe: false,
            owed_probe: false,
            last_open_until: Time::PAST,
            advanced_to: now,
            left_closed: now,
            unanswered: None,
        }
    }

    /// Applies whatever the passing of time has caused. Every other step expects this to have been done.
    pub(super) fn advance(&mut self, now: Time) {
        self.advanced_to = now;
        if let Phase::HalfOpen(trial) = &mut self.phase
            && let Some(hung) = trial.expire_probes(now)
        {
            self.fail_trial(hung);
        }
        self.ramp.take_if(|ramp| ramp.share(self.settings.ramp_up, now).is_none());
        match self.phase {
            Phase::Open { until } if until <= now => self.enter(Phase::HalfOpen(Trial::new(until)), now),
            _ => self.results.slide(now),
        }
    }

    pub(super) fn admit(&mut self, now: Time, deadline: Time, callers_deadline: bool) -> Admission {
        let refused = |retry_after, setting| Admission::Refused { retry_after, setting };
        self.wants_to_probe = matches!(self.phase, Phase::HalfOpen(_));
        match &mut self.phase {
            Phase::ForcedClosed => Admission::Uncounted,
            Phase::Closed if !self.settings.enabled => Admission::Uncounted,
            Phase::Closed if self.ramp.as_mut().is_some_and(|ramp| !ramp.admits(self.settings.ramp_up, now)) => {
                refused(None, "breaker.ramp_up")
            }
            Phase::Closed => Admission::Counted(Ticket { generation: self.generation, probe: None }),
            Phase::ForcedOpen => refused(None, "forced open"),
            Phase::Open { until } => refused(Some(until.since(now)), "breaker.open_for"),
            Phase::HalfOpen(trial) if now < self.held_until && !self.owed_probe => {
                trial.note_held_call(now);
                refused(None, "fleet")
            }
            Phase::HalfOpen(trial) => {
                if trial.was_abandoned(now) {
                    self.left_closed = now;
                }
                trial.note_call(&self.settings, now);
                if trial.is_full(&self.settings, now) {
                    return if trial.admits_all(now) { Admission::Uncounted } else { refused(None, "breaker.probes") };
                }
                self.next_probe = self.next_probe.wrapping_add(1);
                self.owed_probe = false;
                trial.start_probe(self.next_probe, &self.settings, now, deadline, callers_deadline);
                Admission::Counted(Ticket { generation: self.generation, probe: Some(self.next_probe) })
            }
        }
    }

    pub(super) fn is_refusing(&self) -> bool {
        let now = self.advanced_to;
        match &self.phase {
            _ if self.settings.shadow => false,
            Phase::Closed | Phase::ForcedClosed => false,
            Phase::Open { .. } | Phase::ForcedOpen => true,
            Phase::HalfOpen(trial) => trial.is_full(&self.settings, now) && !trial.admits_all(now),
        }
    }

    /// Frees the probe slot of a call that ended with no result to count. Returns whether it held one.
    pub(super) fn release(&mut self, ticket: Ticket) -> bool {
        match (&mut self.phase, ticket.probe) {
            (Phase::HalfOpen(trial), Some(probe)) => trial.end_probe(probe),
            _ => false,
        }
    }

    /// Sets how many older calls are still running as the next result is recorded.
    pub(super) fn set_unanswered(&mut self, unanswered: Option<u32>) {
        self.unanswered = unanswered;
    }

    pub(super) fn record(&mut self, ticket: Ticket, mark: Mark, now: Time) -> Option<Entry> {
        if ticket.generation != self.generation {
            return None;
        }
        let streak = self.streak;
        if ticket.probe.is_none() {
            self.count(mark, 1);
            // A slow success has outlasted the calls before it, and so cannot vouch for the newer ones still running.
            if mark != Mark::Success || self.unanswered.is_none() {
                self.open_if_unhealthy(now);
            }
        } else if self.release(ticket) {
            match &mut self.phase {
                // A slow probe fails too, or a peer that opened the breaker by being slow would close it again.
                _ if mark != Mark::Success => self.fail_trial(now),
                Phase::HalfOpen(trial) if trial.passed + 1 < self.settings.probes => trial.passed += 1,
                _ => {
                    self.recover(now);
                    self.fleet_update = Some(FleetUpdate::Recovered);
                }
            }
        }
        (!mark.failed()).then_some(Entry { generation: ticket.generation, time: now, number: self.recorded, streak })
    }

    pub(super) fn count(&mut self, mark: Mark, times: u32) {
        self.results.push(mark, times);
        self.recorded = self.recorded.wrapping_add(times);
        self.streak = if mark.failed() { self.streak.saturating_add(times) } else { 0 };
    }

    /// Turns a success into a failure.
    pub(super) fn amend(&mut self, entry: Entry, now: Time) {
        match self.phase {
            _ if entry.generation != self.generation => {}
            Phase::HalfOpen(_) => self.fail_trial(now),
            _ => {
                let age = self.recorded.wrapping_sub(entry.number);
                if !self.results.amend(entry.time, age) {
                    self.recorded = self.recorded.wrapping_add(1);
                }
                // If it is the latest result, it did not end the run of failures after all.
                self.streak = self.streak.max(if age == 0 { entry.streak } else { 0 }).saturating_add(1);
                self.open_if_unhealthy(now);
            }
        }
    }

    pub(super) fn obey(&mut self, order: Order, now: Time) {
        match (order, &self.phase) {
            (Order::ForceOpen, _) => {
                self.note_trigger(Trigger::Operator, self.results.totals());
                self.enter(Phase::ForcedOpen, now);
            }
            (Order::ForceClosed, _) => self.enter(Phase::ForcedClosed, now),
            (Order::Reset, _) => self.enter(Phase::Closed, now),
            (Order::FleetOpened, Phase::Closed) if self.settings.enabled => {
                self.note_trigger(Trigger::Fleet, self.results.totals());
                self.open_for_a_time(now);
            }
            (Order::FleetClosed, Phase::Open { .. } | Phase::HalfOpen(_)) => self.recover(now),
            (Order::FleetOpened | Order::FleetClosed, _) => {}
        }
    }

    /// Admits no probe before `until`. Returns whether it has had a use for probes since it was last asked.
    pub(super) fn hold_probes(&mut self, until: Time) -> bool {
        let turn_begins = mem::replace(&mut self.held_until, until) != Time::PAST && until == Time::PAST;
        self.owed_probe |= turn_begins && matches!(self.phase, Phase::HalfOpen(_));
        mem::take(&mut self.wants_to_probe) || matches!(&self.phase, Phase::HalfOpen(trial) if trial.has_probes())
    }

    /// Keeps the state and its timer. Only a window of another shape starts empty.
    pub(super) fn reconfigure(&mut self, settings: Arc<BreakerSettings>, now: Time) {
        let before = mem::replace(&mut self.settings, settings);
        self.slow_call = slow_call(&self.settings);
        if !self.settings.enabled && !matches!(self.phase, Phase::ForcedOpen | Phase::ForcedClosed) {
            self.enter(Phase::Closed, now);
        } else if before.window != self.settings.window {
            self.results = Results::new(self.settings.window, now);
        }
        if matches!(self.phase, Phase::Closed) {
            self.open_if_unhealthy(now);
        }
    }

    fn open_if_unhealthy(&mut self, now: Time) {
        let totals @ Counts { calls, failures, slow } = self.results.totals();
        let unanswered = self.unanswered.unwrap_or(0);
        let all = calls + u64::from(unanswered);
        let reaches = |count: u64, rate: f64| count as f64 / all as f64 >= rate - f64::EPSILON;
        if calls < self.settings.min_calls.into() {
            if self.streak < self.settings.consecutive_failures.max(unanswered) {
                return;
            }
            let streak = self.streak.into();
            self.note_trigger(Trigger::ConsecutiveFailures, Counts { calls: streak, failures: streak, slow: 0 });
        } else if reaches(failures, self.failure_rate_among(all)) {
            self.note_trigger(Trigger::FailureRate, totals);
        } else if self.slow_call.as_ref().is_some_and(|slow_call| reaches(slow, slow_call.rate)) {
            self.note_trigger(Trigger::SlowCallRate, totals);
        } else {
            return;
        }
        self.open(now);
    }

    /// The share of `calls` that must have failed for it to open.
    ///
    /// The rate is checked after every failure, and the window starts empty after each closing. So without a margin, a peer
    /// that fails 45% of its requests soon shows 10 failures in 20, and the breaker is open most of the time.
    fn failure_rate_among(&self, calls: u64) -> f64 {
        let rate = self.settings.failure_rate;
        if !self.settings.allow_for_chance {
            return rate;
        }
        let standard_error = (rate * (1.0 - rate) / calls as f64).sqrt();
        (rate + STANDARD_ERRORS * standard_error).min(1.0)
    }

    fn note_trigger(&mut self, trigger: Trigger, counts: Counts) {
        let Counts { calls, failures, slow } = counts;
        self.opening = Some(Opening { trigger, calls, failures, slow_calls: slow, failed_trials: 0, cause: None });
    }

    fn fail_trial(&mut self, now: Time) {
        self.failed_trials = self.failed_trials.saturating_add(1);
        self.open(now);
    }

    fn recover(&mut self, now: Time) {
        self.enter(Phase::Closed, now);
        self.ramp = self.settings.ramp_up.map(|_| Ramp::new(now));
    }

    fn open(&mut self, now: Time) {
        self.fleet_update = Some(FleetUpdate::Opened(self.open_for_a_time(now)));
    }

    fn open_for_a_time(&mut self, now: Time) -> Duration {
        let doubled = scale(self.settings.open_for, f64::from(self.failed_trials).exp2());
        let open_for = doubled.min(self.settings.max_open_for);
        self.enter(Phase::Open { until: now.plus(random::stretch(open_for, open_for, Duration::MAX)) }, now);
        open_for
    }

    fn enter(&mut self, phase: Phase, now: Time) {
        let from = self.state();
        if matches!(phase, Phase::Closed) {
            self.results = Results::new(self.settings.window, now);
            self.streak = 0;
            self.failed_trials = 0;
            self.held_until = Time::PAST;
        }
        if from.is_closed() {
            self.left_closed = now;
        }
        self.phase = phase;
        self.ramp = None;
        self.wants_to_probe = false;
        self.owed_probe = false;
        self.last_open_until = self.open_until().unwrap_or(self.last_open_until);
        self.generation = self.generation.wrapping_add(1);
        if from != self.state() {
            let to = self.state();
            let opening = self.opening().filter(|_| to != BreakerState::HalfOpen);
            self.changes.push(EventKind::BreakerChanged { from, to, open_for: self.time_left(now), opening });
        }
    }

    pub(super) fn take_changes(&mut self) -> Vec<EventKind> {
        mem::take(&mut self.changes)
    }

    pub(super) fn take_fleet_update(&mut self) -> Option<FleetUpdate> {
        self.fleet_update.take()
    }

    pub(super) fn state(&self) -> BreakerState {
        match self.phase {
            Phase::Closed => BreakerState::Closed,
            Phase::Open { .. } => BreakerState::Open,
            Phase::HalfOpen(_) => BreakerState::HalfOpen,
            Phase::ForcedOpen => BreakerState::ForcedOpen,
            Phase::ForcedClosed => BreakerState::ForcedClosed,
        }
    }

    pub(super) fn opening(&self) -> Option<Opening> {
        let opening = self.opening.filter(|_| !self.state().is_closed())?;
        let failed_trials = if opening.trigger == Trigger::Operator { 0 } else { self.failed_trials };
        Some(Opening { failed_trials, ..opening })
    }

    pub(super) fn open_until(&self) -> Option<Time> {
        if let Phase::Open { until } = self.phase { Some(until) } else { None }
    }

    pub(super) fn not_closed_for(&self, now: Time) -> Duration {
        if self.state().is_closed() { Duration::ZERO } else { now.since(self.left_closed) }
    }

    /// Whether it has long been waiting for a call to probe with.
    pub(super) fn is_stale(&self, now: Time) -> bool {
        now.since(self.last_open_until) > STALE_AFTER
    }

    pub(super) fn time_left(&self, now: Time) -> Option<Duration> {
        self.open_until().map(|until| until.since(now)).filter(|left| *left != Duration::MAX)
    }

    /// The time up to which a fast success cannot change the state, and so needs only to be counted.
    ///
    /// It holds when the window is clean, or is full enough that the rates were checked and can only fall.
    pub(super) fn calm_until(&self) -> Time {
        let Counts { calls, failures, slow } = self.results.totals();
        let settled = failures + slow == 0 || calls >= self.settings.min_calls.into();
        let calm = matches!(self.phase, Phase::Closed) && self.streak == 0 && settled;
        if calm { self.results.next_slide() } else { Time::PAST }
    }

    pub(super) fn is_ramping(&self) -> bool {
        self.ramp.is_some()
    }

    /// The share of calls that it admits while it ramps up.
    pub(super) fn ramp_share(&self, now: Time) -> Option<f64> {
        self.ramp.as_ref()?.share(self.settings.ramp_up, now)
    }

    pub(super) fn slow_over(&self) -> Duration {
        self.slow_call.as_ref().map_or(Duration::MAX, |slow_call| slow_call.over)
    }

    pub(super) fn settings(&self) -> &BreakerSettings {
        &self.settings
    }

    pub(super) fn generation(&self) -> u32 {
        self.generation
    }

    pub(super) fn recorded(&self) -> u32 {
        self.recorded
    }

    pub(super) fn totals(&self) -> Counts {
        self.results.totals()
    }
}

fn slow_call(settings: &BreakerSettings) -> Option<SlowCallSettings> {
    settings.slow_call.as_ref().map(Section::resolve).filter(|slow_call| slow_call.enabled)
}
