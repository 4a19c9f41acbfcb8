//! Latency as a function of concurrency. Latencies are in seconds.
//!
//! Every figure is an estimate that threads update without a lock, so now and then a sample is lost.

use crate::sync::{AtomicU64, Ordering};

/// Level `n` holds the answers to requests that found 2^n to 2^(n+1) - 1 in flight, themselves included.
const LEVELS: usize = 14;
/// A mean follows about this many of its latest samples.
const MEMORY: u32 = 8;
/// A level with fewer samples may be low by chance.
const ENOUGH_SAMPLES: u32 = 4;
/// A queue makes latency grow in proportion to concurrency. This many times more is a change in the service itself.
const STEEPEST_CLIMB: f32 = 3.0;

#[derive(Debug, Default)]
pub(super) struct Curve {
    levels: [Mean; LEVELS],
    /// The concurrency that the latest answers started at.
    recent: Mean,
    /// Answers a second when they were last quick. Unlike the levels, a slow spell does not overwrite it.
    usual_throughput: Mean,
}

impl Curve {
    pub(super) fn add(&self, concurrency: u32, latency: f32) {
        self.levels[level(concurrency)].add(latency);
        self.recent.add(concurrency as f32);
    }

    pub(super) fn add_quick(&self, concurrency: u32, latency: f32) {
        self.usual_throughput.add(concurrency as f32 / latency);
    }

    /// Whether `concurrency` is about that of the latest answers, or above it.
    pub(super) fn is_at_the_top(&self, concurrency: u32) -> bool {
        concurrency as f32 >= 0.8 * self.recent.value()
    }

    /// Whether the latest answers, which took `latency`, were at least `factor` times as slow as those at a quarter of
    /// their concurrency.
    pub(super) fn has_climbed(&self, latency: f32, factor: f32) -> bool {
        let concurrency = self.recent.value();
        let lower_levels = self.filled(1).take_while(|(lower, _)| lower + 2 <= level(concurrency as u32));
        let Some((lower, lower_latency)) = lower_levels.last() else { return false };
        let climb = latency / lower_latency;
        factor <= climb && climb <= STEEPEST_CLIMB * concurrency / middle(lower)
    }

    /// The latency with no queue, or `None` if there has been no answer.
    pub(super) fn lowest(&self) -> Option<f32> {
        // A server that is overloaded from its first request passes through the low levels with a sample or two. Those
        // count, with a margin for chance.
        let (_, first) = self.filled(1).next()?;
        let trusted = self.filled(ENOUGH_SAMPLES).map(|(_, latency)| latency).reduce(f32::min);
        Some(trusted.map_or(first, |trusted| trusted.min(2.0 * first)))
    }

    /// The highest concurrency at which answers took no more than `latency`.
    pub(super) fn highest_concurrency(&self, latency: f32) -> f32 {
        let by_level = self.within(latency).last().map_or(1.0, |(level, _)| middle(level));
        by_level.max(self.usual_throughput.value() * self.lowest().unwrap_or_default())
    }

    /// The most answers a second, by Little's law, where they took no more than `latency`.
    pub(super) fn highest_throughput(&self, latency: f32) -> f32 {
        let by_level = self.within(latency).map(|(level, latency)| middle(level) / latency);
        by_level.fold(self.usual_throughput.value(), f32::max)
    }

    fn within(&self, most: f32) -> impl Iterator<Item = (usize, f32)> {
        self.filled(1).filter(move |(_, latency)| *latency <= most)
    }

    /// Each level with at least `samples`, and its latency, from the lowest up.
    fn filled(&self, samples: u32) -> impl Iterator<Item = (usize, f32)> {
        let means = self.levels.iter().map(Mean::read).enumerate();
        means.filter(move |(_, (count, _))| *count >= samples).map(|(level, (_, latency))| (level, latency))
    }
}

fn level(concurrency: u32) -> usize {
    (concurrency.max(1).ilog2() as usize).min(LEVELS - 1)
}

/// The concurrency in the middle of a level.
fn middle(level: usize) -> f32 {
    (3 << level) as f32 / 2.0
}

/// A moving mean. The upper half of the word counts its samples, up to `MEMORY`, and the lower half is its value.
#[derive(Debug, Default)]
pub(super) struct Mean(AtomicU64);

impl Mean {
    fn read(&self) -> (u32, f32) {
        let word = self.0.load(Ordering::Relaxed);
        ((word >> 32) as u32, f32::from_bits(word as u32))
    }

    pub(super) fn value(&self) -> f32 {
        self.read().1
    }

    pub(super) fn add(&self, sample: f32) {
        let (count, mean) = self.read();
        let count = MEMORY.min(count + 1);
        let mean = mean + (sample - mean) / count as f32;
        self.0.store(u64::from(count) << 32 | u64::from(mean.to_bits()), Ordering::Relaxed);
    }
}
