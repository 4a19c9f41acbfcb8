//! What is known of one replica.

use std::time::Duration;

use super::Wanted;
use super::latency::Latency;
use crate::Cause;
use crate::time::Time;

/// The weight of each result in the failure rate.
const SMOOTHING: f64 = 0.05;
/// A replica is failing after this many failures in a row, unless its peers' failure rate makes that likely by chance.
const FAILURES_IN_A_ROW: u32 = 3;
const BY_CHANCE: f64 = 1e-5;
/// It is also failing if its rate is above its peers' by this much.
const EXCESS_FAILURE_RATE: f64 = 0.3;
/// Above this rate, a replica that is not failing is still spared retries that the budget has not paid for.
const SOUND_FAILURE_RATE: f64 = 0.2;

/// It has hung if so many requests have brought no answer, for so long and for ten times its usual latency.
const UNANSWERED: u32 = 3;
const SILENCE: Duration = Duration::from_secs(5);

/// A probe needs both this time and this many calls to pass, so that it is never much of the traffic. Each doubles with
/// every probe, up to `PROBE_DOUBLINGS` times.
const PROBE_AFTER: Duration = Duration::from_millis(250);
const PROBE_AFTER_CALLS: u64 = 50;
const PROBE_DOUBLINGS: u32 = 3;
/// A quiet client probes after this time, however few calls it has made.
const PROBE_AT_LATEST: Duration = Duration::from_secs(30);

/// A replica comes back over as long as it was away, within these bounds.
const SHORTEST_RAMP: Duration = Duration::from_secs(1);
const LONGEST_RAMP: Duration = Duration::from_secs(10);
const FIRST_SHARE: f64 = 0.1;

/// How a client policy treats one of its endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "config", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum EndpointState {
    /// It gets its full share of requests.
    Healthy,
    /// It is new or has recovered, and its share is growing.
    RampingUp,
    /// It is much slower than the quickest, and gets requests only when the others are busy.
    Slow,
    /// It fails or hangs, and gets only probes while another can serve.
    Failing,
}

/// How a request to a replica ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Success {
        latency: Duration,
    },
    /// The replica works, but the answer says nothing of its speed: a 404 is quick everywhere.
    Alive,
    Failure {
        cause: Cause,
        may_have_run: bool,
    },
    /// The request was given up before the replica answered.
    None,
}

#[derive(Debug)]
pub(crate) struct Replica<A> {
    pub(crate) address: A,
    pub(crate) is_standby: bool,
    pub(crate) in_flight: u32,
    pub(super) latency: Latency,
    pub(super) failing_since: Option<Time>,
    failure_rate: f64,
    /// The rate before its current run of failures.
    pub(super) usual_failure_rate: f64,
    failures_in_a_row: u32,
    last_cause: Option<Cause>,
    /// A request that cannot be repeated would probably be lost as a probe.
    fails_after_running: bool,
    /// The requests that were sent since its last answer.
    unanswered: u32,
    /// For how long it had kept requests waiting, since its last answer, at the time `silence_at`.
    silence: Duration,
    silence_at: Time,
    chosen_at: Time,
    /// The pool's count of calls at that time.
    chosen_at_call: u64,
    probes: u32,
    ramp_starts: Time,
    ramp_ends: Time,
}

impl<A> Replica<A> {
    pub(super) fn new(address: A, now: Time) -> Self {
        Self {
            address,
            is_standby: false,
            in_flight: 0,
            latency: Latency::default(),
            failing_since: None,
            failure_rate: 0.0,
            usual_failure_rate: 0.0,
            failures_in_a_row: 0,
            last_cause: None,
            fails_after_running: false,
            unanswered: 0,
            silence: Duration::ZERO,
            silence_at: now,
            chosen_at: now,
            chosen_at_call: 0,
            probes: 0,
            ramp_starts: now,
            ramp_ends: now,
        }
    }

    pub(crate) fn usual_latency(&self) -> Option<Duration> {
        self.latency.usual()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// How it fails, or `None` if it has only stopped answering.
    pub(super) fn cause(&self) -> Option<Cause> {
        self.last_cause.filter(|_| self.failures_in_a_row > 0)
    }

    /// Whether a request that has failed elsewhere is likely to succeed here.
    pub(super) fn is_sound(&self) -> bool {
        !self.is_failing() && self.failure_rate < SOUND_FAILURE_RATE
    }

    /// What its load is multiplied by, if latencies up to `tolerated` are all as good as each other.
    pub(super) fn weight(&self, tolerated: Option<Duration>, now: Time) -> f64 {
        let Some(tolerated) = tolerated else { return 1.0 };
        let latency = self.latency.usual().unwrap_or_default().max(self.silence(now));
        latency.div_duration_f64(tolerated).powi(2).max(1.0)
    }

    /// The part of its full share of requests that it gets.
    pub(super) fn share(&self, now: Time) -> f64 {
        if now >= self.ramp_ends {
            return 1.0;
        }
        let progress = now.since(self.ramp_starts).div_duration_f64(self.ramp_ends.since(self.ramp_starts));
        FIRST_SHARE + (1.0 - FIRST_SHARE) * progress
    }

    pub(super) fn ramp_up(&mut self, away_for: Duration, now: Time) {
        self.ramp_starts = now;
        self.ramp_ends = now.plus(away_for.clamp(SHORTEST_RAMP, LONGEST_RAMP));
    }

    /// Whether it has been passed over for long enough to be tried with call number `call`.
    pub(super) fn is_due_a_probe(&self, wanted: &Wanted<'_, A>, call: u64, now: Time) -> bool {
        let idle = now.since(self.chosen_at);
        let could_hang = self.silence(now) >= SHORTEST_RAMP && !wanted.can_be_copied;
        let could_fail = self.is_failing() && self.fails_after_running && !wanted.is_repeatable;
        if could_hang || could_fail {
            // Later than any other, so that it happens only if no request comes that can be rescued.
            return idle >= 2 * PROBE_AT_LATEST;
        }
        let factor = 1 << self.probes.min(PROBE_DOUBLINGS);
        let calls = call - self.chosen_at_call;
        idle >= PROBE_AT_LATEST || (idle >= PROBE_AFTER * factor && calls >= PROBE_AFTER_CALLS * u64::from(factor))
    }

    /// Notes that a request is on its way to it.
    pub(super) fn start(&mut self, is_probe: bool, call: u64, now: Time) {
        self.update_silence(now);
        self.in_flight += 1;
        self.unanswered = self.unanswered.saturating_add(1);
        self.chosen_at = now;
        self.chosen_at_call = call;
        if is_probe {
            self.probes = self.probes.saturating_add(1);
        } else if !self.is_failing() && now >= self.ramp_ends {
            self.probes = 0;
        }
    }

    pub(super) fn finish(&mut self, answer: Answer, now: Time) {
        self.update_silence(now);
        self.in_flight = self.in_flight.saturating_sub(1);
        match answer {
            Answer::None => return,
            Answer::Success { latency } => {
                self.latency.add(latency);
                self.count_success();
            }
            Answer::Alive => self.count_success(),
            Answer::Failure { cause, may_have_run } => {
                self.last_cause = Some(cause);
                self.failure_rate += SMOOTHING * (1.0 - self.failure_rate);
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                self.fails_after_running = may_have_run;
            }
        }
        self.unanswered = 0;
        self.silence = Duration::ZERO;
    }

    /// Marks it as failing if it does much worse than peers that fail at `peers_rate`. Returns whether that is news.
    pub(super) fn judge(&mut self, peers_rate: f64, now: Time) -> bool {
        if self.is_failing() {
            return false;
        }
        let has_run_of_failures =
            self.failures_in_a_row >= FAILURES_IN_A_ROW && peers_rate.powf(self.failures_in_a_row.into()) < BY_CHANCE;
        let fails_often = self.failure_rate > peers_rate + EXCESS_FAILURE_RATE;
        let patience = self.latency.usual().unwrap_or_default().saturating_mul(10).max(SILENCE);
        let has_hung = self.unanswered >= UNANSWERED && self.silence(now) >= patience;
        if has_run_of_failures || fails_often || has_hung {
            self.failing_since = Some(now);
        }
        self.is_failing()
    }

    /// Gives it a fresh start after a probe has succeeded. Returns whether it had been failing.
    pub(super) fn recover(&mut self, now: Time) -> bool {
        let Some(since) = self.failing_since.take() else { return false };
        self.failure_rate = self.failure_rate.min(SOUND_FAILURE_RATE / 2.0);
        self.usual_failure_rate = self.failure_rate;
        self.ramp_up(now.since(since), now);
        true
    }

    fn count_success(&mut self) {
        self.failure_rate -= SMOOTHING * self.failure_rate;
        self.usual_failure_rate = self.failure_rate;
        self.failures_in_a_row = 0;
    }

    fn silence(&self, now: Time) -> Duration {
        if self.in_flight == 0 { self.silence } else { self.silence.saturating_add(now.since(self.silence_at)) }
    }

    fn update_silence(&mut self, now: Time) {
        self.silence = self.silence(now);
        self.silence_at = self.silence_at.max(now);
    }
}
