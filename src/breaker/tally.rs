//! Counts a healthy breaker's successes without taking its lock.

use crate::sync::{AtomicU64, Ordering};
use crate::time::{AtomicTime, Time};

/// The high half of `word` is a stamp, and the low half the running number of results.
///
/// Whoever holds the breaker's lock makes the stamp odd first and even again last. A success is added with a
/// compare-and-swap on the whole word, so it lands only if nothing has changed since its checks were made.
#[derive(Debug)]
pub(super) struct Tally {
    word: AtomicU64,
    until: AtomicTime,
}

const STAMP: u64 = 1 << 32;
/// The lock is taken this often whatever happens, so that the low half cannot lap the machine's own count.
const SETTLE_EVERY: u32 = 1 << 20;

impl Tally {
    pub(super) fn new() -> Self {
        Self { word: AtomicU64::new(0), until: AtomicTime::new(Time::PAST) }
    }

    /// Counts a success, if that is all it takes. Returns its number.
    #[inline]
    pub(super) fn add(&self, now: Time, still_current: impl Fn() -> bool) -> Option<u32> {
        let counted = self.word.fetch_update(Ordering::AcqRel, Ordering::Acquire, |word| {
            let settles = (word as u32).wrapping_add(1).is_multiple_of(SETTLE_EVERY);
            (word & STAMP == 0 && !settles && now < self.until.load() && still_current()).then_some(word + 1)
        });
        counted.ok().map(|word| word as u32 + 1)
    }

    /// Stops the counting, and returns the number of the last result. Call it with the lock held.
    pub(super) fn close(&self) -> u32 {
        self.word.fetch_or(STAMP, Ordering::AcqRel) as u32
    }

    /// Lets successes be counted from `recorded` on, up to the time `until`. Call it with the lock held.
    pub(super) fn reopen(&self, recorded: u32, until: Time) {
        self.until.store(until);
        let stamp = (self.word.load(Ordering::Relaxed) & !(STAMP - 1)).wrapping_add(STAMP);
        self.word.store(stamp | u64::from(recorded), Ordering::Release);
    }
}
