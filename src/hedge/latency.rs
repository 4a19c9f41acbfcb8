//! A percentile of recent latencies, at constant cost and memory.

use std::time::Duration;

/// Each bucket is 9% wider than the one before.
const PER_DOUBLING: f64 = 8.0;
/// From 64 microseconds to about a minute.
const BUCKETS: usize = 160;
const SMALLEST: Duration = Duration::from_micros(64);
const MIN_SAMPLES: u16 = 50;
/// At this many samples every count is halved, so that old ones fade.
const MAX_SAMPLES: u16 = 2000;

#[derive(Debug)]
pub(super) struct Latencies {
    counts: [u16; BUCKETS],
    total: u16,
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self { counts: [0; BUCKETS], total: 0 }
    }

    pub(super) fn add(&mut self, latency: Duration) {
        let bucket = (latency.div_duration_f64(SMALLEST).log2() * PER_DOUBLING).ceil() as usize;
        self.counts[bucket.min(BUCKETS - 1)] += 1;
        self.total += 1;
        if self.total == MAX_SAMPLES {
            self.counts = self.counts.map(|count| count / 2);
            self.total = self.counts.iter().sum();
        }
    }

    /// Rounded up to the edge of its bucket, so that calls which all take equally long are never copied.
    pub(super) fn percentile(&self, percent: f64) -> Option<Duration> {
        let mut slower = f64::from(self.total) * (1.0 - percent / 100.0);
        let bucket = self.counts.iter().rposition(|&count| {
            slower -= f64::from(count);
            slower < 0.0
        })?;
        (self.total >= MIN_SAMPLES).then(|| SMALLEST.mul_f64((bucket as f64 / PER_DOUBLING).exp2()))
    }
}
