//! Finds the limit from readings.
//!
//! A service that is given more calls than it can run gets no faster: the rest queue inside it. The limit is kept at
//! twice what it can run, which is its throughput times its *baseline*, the latency with no queue.
//!
//! A rise in latency is either such a queue or a new baseline, and watching cannot tell which. So the baseline rises
//! only by experiment: a *probe* halves the limit for as long as that makes calls faster.

use std::time::Duration;

use super::round::Reading;

const FIRST_LIMIT: f64 = 16.0;
const MIN_LIMIT: f64 = 2.0;
/// The limit, as a multiple of the calls that the service can run.
const HEADROOM: f64 = 2.0;
/// From this multiple of the baseline on, the limit stops growing.
const QUEUEING: f64 = 1.6;
/// From this multiple on, a probe starts at once.
const CONGESTED: f64 = 2.6;
/// Halving the limit halves the latency if calls queue, and leaves it if not. This is the line between the two.
const RELIEF: f64 = 0.75;
/// The share of the limit that is in use, on average, when it holds calls back.
const SATURATED: f64 = 0.8;
/// A probe wastes up to one round of capacity.
const ROUNDS_BETWEEN_PROBES: u32 = 50;
/// How far the baseline moves towards a lower reading.
const FALL: f64 = 0.25;

#[derive(Debug)]
pub(super) struct Search {
    limit: f64,
    ceiling: f64,
    /// In seconds.
    baseline: Option<f64>,
    /// During a probe, the reading before the limit was last halved.
    probe: Option<Reading>,
    rounds_to_probe: u32,
    /// Demand is above what the service can do, so a long wait for a permit would only make answers late.
    overloaded: bool,
}

impl Search {
    /// Leaves room for the calls that are `running`, so that switching it on refuses none of a healthy load.
    pub(super) fn new(running: u32) -> Self {
        let limit = FIRST_LIMIT.max(HEADROOM * f64::from(running));
        Self { limit, ceiling: f64::INFINITY, baseline: None, probe: None, rounds_to_probe: 0, overloaded: false }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    /// How long a call may wait for a permit, if that is to be cut short.
    pub(super) fn max_wait(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.baseline.filter(|_| self.overloaded)? / 2.0).ok()
    }

    pub(super) fn set_ceiling(&mut self, ceiling: u32) {
        self.ceiling = f64::from(ceiling);
        self.set_limit(self.limit);
    }

    pub(super) fn learn(&mut self, reading: Reading) {
        let saturated = reading.load >= SATURATED * f64::from(self.limit());
        match self.probe.take() {
            _ if reading.latency.is_infinite() => self.back_off(saturated),
            Some(before) => self.continue_probe(before, reading),
            None => self.cruise(reading, saturated),
        }
    }

    /// Most calls time out. That leaves no latency to compare, and nothing to lose by admitting fewer.
    fn back_off(&mut self, saturated: bool) {
        if saturated {
            self.overloaded = true;
            self.set_limit(self.limit / 2.0);
        }
    }

    fn cruise(&mut self, reading: Reading, saturated: bool) {
        let baseline = self.baseline.get_or_insert(reading.latency);
        if reading.latency < RELIEF * *baseline {
            // The service has become faster. Even this reading may hold a queue, so a probe is due.
            (*baseline, self.rounds_to_probe) = (reading.latency, 0);
        }
        *baseline -= FALL * (*baseline - reading.latency).max(0.0);
        let (slowdown, served) = (reading.latency / *baseline, reading.throughput() * *baseline);
        self.rounds_to_probe = self.rounds_to_probe.saturating_sub(1);
        self.overloaded = saturated && (self.overloaded || slowdown >= QUEUEING);
        if slowdown < QUEUEING {
            // A light load needs more than the usual headroom for its chance peaks.
            let peaks = if saturated { 0.0 } else { served + 4.0 * served.sqrt() };
            self.set_limit((HEADROOM * served).max(peaks).clamp(self.limit, HEADROOM * self.limit));
        } else if saturated && (slowdown >= CONGESTED || self.rounds_to_probe == 0) {
            self.halve(reading);
        }
    }

    fn continue_probe(&mut self, before: Reading, reading: Reading) {
        if reading.latency < RELIEF * before.latency && self.limit > MIN_LIMIT {
            return self.halve(reading);
        }
        let baseline = reading.latency.min(before.latency);
        (self.baseline, self.rounds_to_probe) = (Some(baseline), ROUNDS_BETWEEN_PROBES);
        self.set_limit(HEADROOM * baseline * before.throughput().max(reading.throughput()));
    }

    fn halve(&mut self, reading: Reading) {
        self.probe = Some(reading);
        self.set_limit(self.limit / 2.0);
    }

    fn set_limit(&mut self, limit: f64) {
        self.limit = limit.max(MIN_LIMIT).min(self.ceiling);
    }
}
