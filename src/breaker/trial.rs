//! The probes of a half-open breaker.

use std::time::Duration;

use super::BreakerSettings;
use crate::time::Time;

/// How long a probe may hang if nothing else limits it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// With `eager_probes`, how long a probe keeps its slot, and how long all calls go through after a quiet time.
const PATIENCE: Duration = Duration::from_secs(1);
/// With `eager_probes`, a trial that has had no call for this long knows nothing current of the peer.
const QUIET_AFTER: Duration = Duration::from_millis(500);
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Trial {
    running: Vec<Probe>,
    pub(super) passed: u32,
    /// The latest call, or else the start of the trial.
    last_call: Time,
    admits_all_until: Time,
}

#[derive(Debug)]
struct Probe {
    id: u32,
    started: Time,
    expires: Time,
    /// It expires at a deadline that the caller chose, which is no verdict on the peer.
    excused: bool,
}

impl Trial {
    pub(super) fn new(started: Time) -> Self {
        Self { running: Vec::new(), passed: 0, last_call: started, admits_all_until: Time::PAST }
    }

    /// Drops the probes that have run out of time. Returns when the first did so by the peer's fault.
    pub(super) fn expire_probes(&mut self, now: Time) -> Option<Time> {
        self.running.retain(|probe| !probe.excused || probe.expires > now);
        self.running.iter().map(|probe| probe.expires).filter(|&expires| expires <= now).min()
    }

    /// A burst after a quiet time would otherwise be refused for a failure that may be long over.
    pub(super) fn note_call(&mut self, settings: &BreakerSettings, now: Time) {
        if settings.eager_probes && self.running.is_empty() && now.since(self.last_call) > QUIET_AFTER {
            self.admits_all_until = now.plus(PATIENCE);
        }
        self.last_call = now;
    }

    /// Waiting for another process's probe is no quiet time, or each turn to probe would let all calls through.
    pub(super) fn note_held_call(&mut self, now: Time) {
        self.last_call = now;
    }

    /// Whether nobody has needed the peer for so long that its next failure starts a new outage.
    pub(super) fn was_abandoned(&self, now: Time) -> bool {
        now.since(self.last_call) > ABANDONED_AFTER
    }

    /// Whether calls that find no probe slot go through all the same.
    pub(super) fn admits_all(&self, now: Time) -> bool {
        now < self.admits_all_until
    }

    /// Probes that hung during an outage must not keep the peer's return from being seen.
    pub(super) fn is_full(&self, settings: &BreakerSettings, now: Time) -> bool {
        let holds_slot = |probe: &&Probe| !settings.eager_probes || now.since(probe.started) < PATIENCE;
        self.running.iter().filter(holds_slot).count() >= settings.probes as usize
    }

    pub(super) fn has_probes(&self) -> bool {
        !self.running.is_empty()
    }

    pub(super) fn start_probe(
        &mut self,
        id: u32,
        settings: &BreakerSettings,
        now: Time,
        deadline: Time,
        callers_deadline: bool,
    ) {
        let unlimited = if deadline == Time::NEVER { PROBE_TIMEOUT } else { Duration::MAX };
        let expires = now.plus(settings.probe_timeout.unwrap_or(unlimited)).min(deadline);
        self.running.push(Probe { id, started: now, expires, excused: callers_deadline && expires == deadline });
    }

    /// Returns whether the probe was still running.
    pub(super) fn end_probe(&mut self, id: u32) -> bool {
        let slot = self.running.iter().position(|probe| probe.id == id);
        slot.map(|slot| self.running.swap_remove(slot)).is_some()
    }
}
