//! One spell of overload, from the first limit to letting go. It does no I/O, and is handed the time.
//!
//! The limit starts as an experiment, which makes requests wait and refuses none. Requests are shed only once work has
//! been wasted and the limit itself has shown that latency follows concurrency. If the limit does not help, it is lifted.

use std::time::Duration;

use crate::Priority;
use crate::bulkhead::adaptive::Adaptive;
use crate::bulkhead::round::{Ending, Reading};
use crate::time::Time;

/// Two readings prove a queue if one has this many times the load of the other, and this many times its latency.
const PROOF: f64 = 1.5;
/// How many requests must have ended under the limit before it is judged not to help.
const TRIAL_SIZE: u32 = 8;
/// A stall is weaker evidence, so while nothing is wasted its trial is shorter.
const STALL_TRIAL_SIZE: u32 = 2;
/// After a stall, the first answer is awaited for this many times as long as the backlog should take.
const BACKLOG_MARGIN: u32 = 4;
/// Handlers may work on for callers who have left, and at ten times capacity that backlog takes about ten times as long
/// as the callers waited. So answers are awaited for twice that.
const PATIENCE: u32 = 20;
const MAX_PATIENCE: Duration = Duration::from_secs(60);
/// The limit is lifted once it has held hardly anyone back for this long.
const CALM: Duration = Duration::from_secs(2);
/// Chance peaks at a load that the server can bear make fewer than one in this many requests wait too long.
const CALM_ONE_IN: u32 = 50;
/// Timers cannot tell shorter waits apart.
const MIN_WAIT: Duration = Duration::from_millis(5);
/// Critical requests may run up to this multiple of the limit, so that a probe for a lower limit does not hold them up.
const CRITICAL_HEADROOM: u32 = 2;
const CRITICAL_WAIT: Duration = Duration::from_secs(1);

/// What was known of the route whose queue began an episode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    /// Zero for a guess.
    pub(super) unloaded: Duration,
    /// How long requests took, or lasted before they were wasted.
    pub(super) congested: Duration,
    /// The highest concurrency at which they were not yet slow.
    pub(super) knee: u32,
    /// Where answers have stopped, how long the requests in flight would take one after another.
    pub(super) backlog: Option<Duration>,
}

/// How a request started under the limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    pub(super) at: Time,
    is_critical: bool,
    /// False for a critical request that no limit applied to, and whose latency therefore says nothing of the limit.
    tests_limit: bool,
}

/// Why an episode is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The server keeps up again.
    Calm,
    /// Requests are no quicker under the limit, so the cause was not a queue.
    NoHelp,
}

#[derive(Debug)]
pub(super) struct Episode {
    pub(super) evidence: Evidence,
    adaptive: Adaptive,
    /// The requests that were admitted under the limit. Those from before it do not count: they are lost already.
    running: u32,
    /// Those of them that are critical.
    critical: u32,
    has_sheddable: bool,
    is_wasteful: bool,
    is_proven: bool,
    /// Until the first answer, the backlog from before the limit is all that could be measured.
    first_answer: Option<Time>,
    last_answer: Time,
    /// While there is no first answer, the loss of a request that started after this halves the limit.
    halves_after: Time,
    /// The first answer after a stall did not have to wait, so there was no backlog.
    is_false_alarm: bool,
    last_reading: Option<Reading>,
    /// The trial lasts until there are enough answers for a reading.
    is_on_trial: bool,
    trial: Trial,
    pressure: Pressure,
}

impl Episode {
    pub(super) fn new(evidence: Evidence, now: Time) -> Self {
        Self {
            evidence,
            adaptive: Adaptive::starting_at(evidence.knee, now),
            running: 0,
            critical: 0,
            has_sheddable: false,
            is_wasteful: false,
            is_proven: false,
            first_answer: None,
            last_answer: now,
            halves_after: now.plus(evidence.congested.saturating_mul(2)),
            is_false_alarm: false,
            last_reading: None,
            is_on_trial: true,
            trial: Trial::default(),
            pressure: Pressure { last_felt: now, window_start: now, arrivals: 0, held_back: 0 },
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.adaptive.limit()
    }

    pub(super) fn running(&self) -> u32 {
        self.running
    }

    pub(super) fn is_wasteful(&self) -> bool {
        self.is_wasteful
    }

    pub(super) fn is_shedding(&self) -> bool {
        self.is_wasteful && self.is_proven
    }

    /// A request that has waited this long is held back by the limit, and is shed if the episode sheds.
    pub(super) fn max_wait(&self, priority: Priority) -> Duration {
        let short = MIN_WAIT.max(self.evidence.unloaded / 2);
        match priority {
            Priority::Critical => CRITICAL_WAIT.max(short),
            // A sheddable request takes any place that is free, so a normal one must be able to wait for that to end.
            Priority::Normal if self.has_sheddable => short * 8,
            Priority::Normal | Priority::Sheddable => short,
        }
    }

    /// Whether it began with no latency to go by, and has seen none since.
    pub(super) fn is_a_guess(&self) -> bool {
        self.evidence.unloaded.is_zero() && self.first_answer.is_none()
    }

    /// Whether requests under the limit are getting their answers.
    pub(super) fn has_answered_since(&self, time: Time) -> bool {
        self.first_answer.is_some_and(|first| first <= time) && self.last_answer > time
    }

    /// Requests are being wasted after `lasted`. An episode that began before any was has seen only milder congestion,
    /// which would be too strict a mark for its trial.
    pub(super) fn waste_seen(&mut self, lasted: Duration) {
        if !self.is_wasteful {
            self.evidence.congested = self.evidence.congested.max(lasted);
        }
        self.is_wasteful = true;
    }

    /// Another route has come under the limit. Until now it may have kept the queue full, so the trial starts again.
    pub(super) fn route_joined(&mut self, now: Time) {
        if self.is_on_trial {
            self.first_answer = None;
            self.last_answer = now;
            self.trial = Trial::default();
        }
    }

    pub(super) fn arrived(&mut self, priority: Priority) {
        self.has_sheddable |= priority == Priority::Sheddable;
        self.pressure.arrivals += 1;
    }

    /// A request was shed, or left after a long wait.
    pub(super) fn turned_away(&mut self, now: Time) {
        self.pressure.held_back += 1;
        self.pressure.last_felt = now;
    }

    /// Takes a place under the limit, if there is one.
    pub(super) fn try_start(&mut self, priority: Priority, now: Time) -> Option<Start> {
        let is_critical = priority == Priority::Critical;
        if self.running >= if is_critical { self.critical_limit() } else { self.limit() } {
            return None;
        }
        self.running += 1;
        self.critical += u32::from(is_critical);
        self.adaptive.call_started(now, self.running);
        Some(Start { at: now, is_critical, tests_limit: self.is_wasteful || self.running <= self.limit() })
    }

    pub(super) fn ended(&mut self, start: Start, ending: Ending, now: Time) {
        self.running -= 1;
        self.critical -= u32::from(start.is_critical);
        if ending == Ending::Answer {
            self.last_answer = now;
        }
        let Some(first_answer) = self.first_answer else {
            if ending == Ending::Answer && start.tests_limit {
                self.first_answer = Some(now);
                self.is_false_alarm = self.rests_on_a_stall() && now.since(start.at) < self.evidence.unloaded * 2;
                // It waited behind the whole backlog, which may have grown since the evidence was seen.
                self.evidence.congested = self.evidence.congested.max(now.since(start.at));
                self.adaptive.restart_round(now, self.running);
            } else if ending != Ending::Answer && self.is_wasteful {
                self.lost_behind_backlog(start, now);
            }
            return;
        };
        if self.is_on_trial && start.tests_limit && start.at >= first_answer {
            self.trial.ended += 1;
            self.trial.total += now.since(start.at);
        }
        // A probe leaves capacity unused, which callers who still wait for their answers would pay for.
        if !self.is_wasteful {
            self.adaptive.search.put_off_probe();
        }
        // Until the requests above a lowered limit have ended, it is the old limit that would be measured.
        let is_settling = self.running - self.critical > self.limit() || self.running > self.critical_limit();
        // Timeouts would halve the limit, and so draw the trial out.
        let is_too_soon = self.is_on_trial && self.trial.ended < TRIAL_SIZE && ending == Ending::Timeout;
        if is_settling || is_too_soon {
            self.adaptive.restart_round(now, self.running);
        } else if let Some(reading) = self.adaptive.measure(now, self.running, ending) {
            self.is_on_trial &= reading.latency.is_infinite();
            self.is_proven |= self.last_reading.is_some_and(|before| shows_queue(before, reading));
            self.last_reading = Some(reading);
        }
    }

    /// The work of a request that was lost may go on, so those who take its place could keep the backlog from ever ending.
    fn lost_behind_backlog(&mut self, start: Start, now: Time) {
        if start.at >= self.halves_after {
            self.adaptive.search.halve_limit();
            self.halves_after = now;
        }
    }

    /// Whether it is over. `is_backlogged` says that some request has waited for longer than its `max_wait`.
    pub(super) fn end(&mut self, is_backlogged: bool, now: Time) -> Option<End> {
        let Evidence { unloaded, congested, backlog, .. } = self.evidence;
        let patience = congested.saturating_mul(PATIENCE).min(MAX_PATIENCE).max(congested.saturating_mul(2));
        let (patience, trial_size) = match backlog.filter(|_| self.rests_on_a_stall()) {
            Some(backlog) => (backlog.saturating_mul(BACKLOG_MARGIN).min(MAX_PATIENCE), STALL_TRIAL_SIZE),
            None => (patience, TRIAL_SIZE),
        };
        let has_stalled = now.since(self.last_answer) > patience;
        // A server with no CPU to spare reads no requests for seconds on end, so only an answer shows that it is calm.
        let awaits_backlog = self.is_wasteful && self.first_answer.is_none() && !has_stalled;
        if self.pressure.is_gone(is_backlogged, now) && !awaits_backlog {
            return Some(End::Calm);
        }
        // Where latency had only begun to climb, a limit that works may leave it above the halfway mark.
        let harmless = if self.is_wasteful { Duration::ZERO } else { unloaded * 3 };
        let Trial { ended, total } = self.trial;
        let is_as_slow = ended >= trial_size && total / ended > harmless.max((unloaded + congested) / 2);
        (has_stalled || is_as_slow || self.is_false_alarm).then_some(End::NoHelp)
    }

    /// Whether a stall is all the evidence so far.
    fn rests_on_a_stall(&self) -> bool {
        self.evidence.backlog.is_some() && self.is_on_trial && !self.is_wasteful
    }

    /// While nothing is wasted, no critical request waits.
    fn critical_limit(&self) -> u32 {
        if self.is_wasteful { self.limit().saturating_mul(CRITICAL_HEADROOM) } else { u32::MAX }
    }
}

/// The requests that started after the first answer and have ended, and how long they took together.
#[derive(Clone, Copy, Debug, Default)]
struct Trial {
    ended: u32,
    total: Duration,
}

fn shows_queue(before: Reading, after: Reading) -> bool {
    let is_worse = |high: Reading, low: Reading| high.load >= PROOF * low.load && high.latency >= PROOF * low.latency;
    // Answers that come back after none did may be a dependency's recovery, and no work of the limit's.
    before.latency.is_finite() && (is_worse(after, before) || is_worse(before, after))
}

/// How much the limit holds requests back.
#[derive(Debug)]
struct Pressure {
    last_felt: Time,
    window_start: Time,
    arrivals: u32,
    held_back: u32,
}

impl Pressure {
    fn is_gone(&mut self, is_backlogged: bool, now: Time) -> bool {
        if is_backlogged {
            self.last_felt = now;
        }
        let mut is_rare = false;
        if now.since(self.window_start) >= CALM {
            is_rare = !is_backlogged && self.held_back <= self.arrivals / CALM_ONE_IN;
            *self = Self { last_felt: self.last_felt, window_start: now, arrivals: 0, held_back: 0 };
        }
        is_rare || now.since(self.last_felt) >= CALM
    }
}
