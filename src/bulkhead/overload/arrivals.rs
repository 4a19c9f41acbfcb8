//! How fast one route's requests come, and whether answers to them have stopped.
//!
//! Threads update it without a lock, so a count may be a little out of date.

use std::time::Duration;

use crate::sync::{AtomicU32, Ordering};
use crate::time::{AtomicTime, Time};

/// A stall is timed from this many unanswered requests on, so that one slow request cannot start the clock.
const UNANSWERED: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// It wraps around.
    count: AtomicU32,
    count_at_last_answer: AtomicU32,
    stalled_since: AtomicTime,
}

/// Requests that came one after another, with no answer to any in between.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stall {
    pub(super) lasted: Duration,
    /// The requests that came in that time.
    pub(super) arrivals: u32,
}

impl Arrivals {
    /// Counts a request, and returns its number.
    #[inline]
    pub(super) fn add(&self) -> u32 {
        self.count.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// The requests that came after the one with this `number`.
    pub(super) fn since(&self, number: u32) -> u32 {
        self.count.load(Ordering::Relaxed).wrapping_sub(number)
    }

    #[inline]
    pub(super) fn answered(&self) {
        self.count_at_last_answer.store(self.count.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// The stall that the request with this `number` has arrived in, if any. Call it for every request.
    #[inline]
    pub(super) fn stall(&self, number: u32, now: Time) -> Option<Stall> {
        // It is negative if an answer has come since this request was counted.
        let unanswered = number.wrapping_sub(self.count_at_last_answer.load(Ordering::Relaxed)).cast_signed();
        let arrivals = u32::try_from(unanswered).ok()?.checked_sub(UNANSWERED)?;
        if arrivals == 0 {
            self.stalled_since.store(now);
        }
        (arrivals >= UNANSWERED).then(|| Stall { lasted: now.since(self.stalled_since.load()), arrivals })
    }
}
