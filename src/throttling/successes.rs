//! Whether a peer has lately been answering with successes, which is what tells throttling from failure.

use std::time::Duration;

use crate::sync::{AtomicBool, Ordering};
use crate::time::{AtomicDuration, AtomicTime, Time};

/// How long a success vouches for a peer that answers 429. It covers the window of most quotas.
const RECENT: Duration = Duration::from_secs(60);
/// A run of 503s with no success among them is taken for throttling for at least this long, and at most that long.
const SHORTEST_GRACE: Duration = Duration::from_secs(1);
const LONGEST_GRACE: Duration = Duration::from_secs(10);
/// A success this soon after the last is not written down, so that busy threads do not fight over the memory.
const RESOLUTION: Duration = Duration::from_millis(1);

/// The figures are hints, so each is read and written on its own, with no lock.
#[derive(Debug)]
pub(crate) struct Successes {
    latest: AtomicTime,
    /// The first refusal since the latest success, or `Time::NEVER`.
    refusing_since: AtomicTime,
    /// The same, but it starts again after a time without refusals too.
    run_started: AtomicTime,
    last_refusal: AtomicTime,
    /// When the wait that the latest refusal asked for ends.
    next_try: AtomicTime,
    /// See [`refusing_for`](Self::refusing_for).
    refused_for: AtomicDuration,
    /// During this run, every request that might have been accepted has ended, and none with a success.
    none_came: AtomicBool,
    /// How long the run of refusals before this one lasted. A slow quota has long runs.
    last_run: AtomicDuration,
}

impl Successes {
    pub(crate) fn new() -> Self {
        Self {
            latest: AtomicTime::new(Time::PAST),
            refusing_since: AtomicTime::new(Time::NEVER),
            run_started: AtomicTime::new(Time::PAST),
            last_refusal: AtomicTime::new(Time::PAST),
            next_try: AtomicTime::new(Time::PAST),
            refused_for: AtomicDuration::new(Duration::ZERO),
            none_came: AtomicBool::new(false),
            last_run: AtomicDuration::new(Duration::ZERO),
        }
    }

    #[inline]
    pub(crate) fn add(&self, now: Time) {
        if now >= self.latest.load().plus(RESOLUTION) {
            self.latest.store(now);
        }
        let refusing_since = self.refusing_since.load();
        if refusing_since != Time::NEVER {
            self.refusing_since.store(Time::NEVER);
            // A longer run was an outage, and says nothing about a quota.
            let run = Some(now.since(refusing_since)).filter(|&run| run <= LONGEST_GRACE);
            self.last_run.store(run.unwrap_or_default());
        }
    }

    /// Notes a 429, 503 or 529 that asked for `wait`.
    pub(crate) fn add_refusal(&self, wait: Duration, now: Time) {
        let gap = if self.is_refusing(now) { now.since(self.last_refusal.load()) } else { Duration::ZERO };
        self.refused_for.store(self.refusing_for(now) + gap.min(RECENT));
        self.next_try.store(now.plus(wait));

        let follows_success = self.refusing_since.load() == Time::NEVER;
        if follows_success {
            self.refusing_since.store(now);
        }
        if follows_success || now.since(self.last_refusal.load()) > LONGEST_GRACE {
            self.run_started.store(now);
            self.none_came.store(false, Ordering::Relaxed);
        }
        self.last_refusal.store(now);
    }

    pub(crate) fn latest(&self) -> Time {
        self.latest.load()
    }

    pub(crate) fn are_recent(&self, now: Time) -> bool {
        now.since(self.latest()) <= RECENT
    }

    /// How long the peer has been asked and has done nothing but refuse. However long a pause, it counts as a minute.
    pub(crate) fn refusing_for(&self, now: Time) -> Duration {
        if self.is_refusing(now) { self.refused_for.load() } else { Duration::ZERO }
    }

    /// Refusals that nobody has followed up on are forgotten.
    fn is_refusing(&self, now: Time) -> bool {
        self.refusing_since.load() != Time::NEVER && now.since(self.next_try.load()) <= RECENT
    }

    /// Whether there has been a recent success, or one may yet come from the requests that are `still_unanswered`.
    ///
    /// Refusals are quicker than real work, so those of a first burst come before its successes.
    pub(crate) fn are_expected(&self, still_unanswered: u32, now: Time) -> bool {
        if self.are_recent(now) {
            return true;
        }
        // Once that hope has failed, the retries that follow must not raise it again.
        if still_unanswered == 0 {
            self.none_came.store(true, Ordering::Relaxed);
        }
        !self.none_came.load(Ordering::Relaxed)
    }

    /// Whether the refusals so far are mixed with successes.
    pub(crate) fn surround_refusals(&self, still_unanswered: u32, now: Time) -> bool {
        let grace = (self.last_run.load() * 2).clamp(SHORTEST_GRACE, LONGEST_GRACE);
        now.since(self.run_started.load()) <= grace && self.are_expected(still_unanswered, now)
    }
}
