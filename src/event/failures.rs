//! Whether an origin or a route is failing, how, and since when.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::Cause;
use crate::time::Time;

/// A run of failures ends with a success that comes this long after the last failure, or with this many in a row.
const QUIET: Duration = Duration::from_secs(10);
const SUCCESSES_IN_A_ROW: u32 = 50;
/// With no result at all for this long, nothing current is known of the peer.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
/// A run of this many failures is reported even if every call succeeds in the end, and again after each such time.
const WORTH_REPORTING: u64 = 10;
const REPORT_EVERY: Duration = Duration::from_secs(30);
/// The commonest cause is taken from this many failures at most.
const RECENT: usize = 16;

/// The run of failures that an origin or a route is in.
///
/// It begins with a failure that counts against the peer's health, whether or not there is a breaker to count it. It
/// ends when the breaker closes, after 50 successes in a row, or after a success and 10 s with no failure. It is
/// forgotten after 10 minutes with no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Failing {
    /// The commonest cause among its latest failures.
    pub cause: Cause,
    /// The time since its first failure, or since that attempt began if it timed out. Serialized as `duration_ms`.
    #[cfg_attr(feature = "config", serde(rename = "duration_ms", serialize_with = "as_millis"))]
    pub duration: Duration,
    /// The time since its latest failure. Serialized as `since_last_ms`.
    #[cfg_attr(feature = "config", serde(rename = "since_last_ms", serialize_with = "as_millis"))]
    pub since_last: Duration,
    /// The attempts that have failed in it.
    pub failures: u64,
    /// The attempts that have succeeded in it.
    pub successes: u64,
}

#[cfg(feature = "config")]
fn as_millis<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(crate::time::ceil_millis(*duration))
}

#[derive(Default)]
pub(super) struct Failures {
    /// Whether `run` holds one. It is all that a healthy call reads.
    any: AtomicBool,
    run: Mutex<Option<Box<Run>>>,
}

struct Run {
    started: Time,
    last_failure: Time,
    failures: u64,
    successes: u64,
    successes_in_a_row: u32,
    /// When a warning last told of it.
    reported: Option<Time>,
    recent: VecDeque<(Time, Cause)>,
}

impl Failures {
    #[inline]
    pub(super) fn exist(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    /// `since` is when the failed attempt began to go wrong. Returns the run, if it is time to report it.
    pub(super) fn add(&self, cause: Cause, since: Time, now: Time) -> Option<Failing> {
        let mut run = self.lock();
        run.take_if(|run| run.is_over(now));
        let run = run.get_or_insert_with(|| Box::new(Run::new(since)));
        run.add(cause, now);
        self.any.store(true, Ordering::Relaxed);
        run.is_unreported(now).then(|| run.summary(now))
    }

    /// Notes that a warning has told of the run, so that its end is news. Returns whether it is the first to.
    pub(super) fn mark_reported(&self) -> bool {
        self.exist() && self.lock().as_mut().is_some_and(|run| run.reported.replace(Time::now()).is_none())
    }

    /// Takes back the success of a response whose body has failed.
    pub(super) fn retract_success(&self) {
        if let Some(run) = &mut *self.lock() {
            run.successes = run.successes.saturating_sub(1);
        }
    }

    /// Returns the run that this success ends, if it ends one that was reported.
    pub(super) fn add_success(&self, now: Time) -> Option<Failing> {
        let mut locked = self.lock();
        let run = locked.as_mut()?;
        run.successes += 1;
        run.successes_in_a_row += 1;
        let ended = locked.take_if(|run| run.is_over(now))?;
        self.any.store(false, Ordering::Relaxed);
        ended.reported.map(|_| ended.summary(now))
    }

    pub(super) fn clear(&self) {
        let mut run = self.lock();
        self.any.store(false, Ordering::Relaxed);
        *run = None;
    }

    pub(super) fn current(&self, now: Time) -> Option<Failing> {
        self.lock().as_ref().filter(|run| !run.is_over(now)).map(|run| run.summary(now))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<Run>>> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    fn new(now: Time) -> Self {
        Self {
            started: now,
            last_failure: now,
            failures: 0,
            successes: 0,
            successes_in_a_row: 0,
            reported: None,
            recent: VecDeque::new(),
        }
    }

    fn add(&mut self, cause: Cause, now: Time) {
        self.last_failure = self.last_failure.max(now);
        self.failures += 1;
        self.successes_in_a_row = 0;
        // An open breaker lets few calls through, so old causes must not outvote what its probes find.
        self.recent.retain(|&(time, _)| now.since(time) <= QUIET);
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back((now, cause));
    }

    /// Where nothing succeeds, a call soon gives up or a breaker opens, and that is the report.
    fn is_unreported(&self, now: Time) -> bool {
        let is_mixed = self.failures >= WORTH_REPORTING && self.successes > 0;
        is_mixed && self.reported.is_none_or(|reported| now.since(reported) >= REPORT_EVERY)
    }

    fn is_over(&self, now: Time) -> bool {
        let quiet_for = now.since(self.last_failure);
        match self.successes_in_a_row {
            0 => quiet_for >= FORGOTTEN_AFTER,
            successes => successes >= SUCCESSES_IN_A_ROW || quiet_for >= QUIET,
        }
    }

    fn summary(&self, now: Time) -> Failing {
        let causes = || self.recent.iter().map(|&(_, cause)| cause);
        // Of those that are equally common, this gives the latest.
        let commonest = causes().max_by_key(|cause| causes().filter(|other| other == cause).count());
        Failing {
            cause: commonest.unwrap_or(Cause::Other),
            duration: now.since(self.started),
            since_last: now.since(self.last_failure),
            failures: self.failures,
            successes: self.successes,
        }
    }
}
