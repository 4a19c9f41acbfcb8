//! A replica's usual latency, and how much it varies.

use std::time::Duration;

/// The first requests also pay for connecting, so the estimate starts as the least of this many.
const WARM_UP: u32 = 3;
/// The weight of each sample in the averages.
const SMOOTHING: f64 = 0.2;
/// One long export must not make a replica look slow, so a sample counts as at most this many times the estimate.
const MAX_RATIO: f64 = 10.0;
/// Differences below this are noise.
const FLOOR: Duration = Duration::from_micros(500);

/// Moving averages of the logarithm, since latencies differ by factors.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latency {
    mean: f64,
    deviation: f64,
    samples: u32,
}

impl Latency {
    pub(super) fn add(&mut self, sample: Duration) {
        let sample = logarithm(sample);
        if self.samples < WARM_UP {
            self.mean = if self.samples == 0 { sample } else { self.mean.min(sample) };
            self.samples += 1;
            return;
        }
        let difference = (sample - self.mean).clamp(-MAX_RATIO.ln(), MAX_RATIO.ln());
        self.mean += SMOOTHING * difference;
        self.deviation += SMOOTHING * (difference.abs() - self.deviation);
    }

    /// Forgets the earlier samples, which are stale.
    pub(super) fn restart(&mut self, sample: Duration) {
        self.mean = logarithm(sample);
    }

    pub(super) fn usual(&self) -> Option<Duration> {
        (self.samples == WARM_UP).then(|| Duration::from_secs_f64(self.mean.exp()))
    }

    /// The latency up to which another replica is as good as this one. It is higher if the requests differ widely.
    pub(super) fn tolerated(&self) -> Option<Duration> {
        Some(self.usual()?.mul_f64(2.0 * self.deviation.exp()))
    }
}

fn logarithm(latency: Duration) -> f64 {
    latency.max(FLOOR).as_secs_f64().ln()
}
