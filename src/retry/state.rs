//! Whether to retry, and when.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::{RetrySettings, backoff};
use crate::budget::Budget;
use crate::event::Reporter;
use crate::random;
use crate::settings::Section;
use crate::time::Time;
use crate::{StopReason, Verdict};

/// What all calls through one retry layer share.
#[derive(Debug)]
pub(super) struct Retrier {
    settings: ArcSwap<RetrySettings>,
    pub(super) budget: Arc<Budget>,
    pub(super) reporter: Reporter,
}

/// A failed attempt that is worth repeating.
pub(super) struct Failure<'a> {
    pub(super) verdict: &'a Verdict,
    pub(super) attempt: u32,
    /// The back-off drawn after the attempt before.
    pub(super) last_backoff: Option<Duration>,
}

pub(super) struct Plan {
    pub(super) delay: Duration,
    pub(super) backoff: Duration,
    /// It took a token from the budget.
    pub(super) paid: bool,
}

impl Retrier {
    pub(super) fn new(settings: Arc<RetrySettings>, reporter: Reporter) -> Self {
        Self { budget: Arc::new(Budget::new(settings.budget.resolve())), settings: ArcSwap::new(settings), reporter }
    }

    pub(super) fn reconfigure(&self, settings: Arc<RetrySettings>, now: Time) {
        self.budget.reconfigure(settings.budget.resolve(), now);
        self.settings.store(settings);
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.settings.load().enabled
    }

    pub(super) fn plan(&self, failure: &Failure<'_>, now: Time, deadline: Time) -> Result<Plan, StopReason> {
        let settings = self.settings.load();
        if failure.attempt >= settings.max_attempts {
            return Err(StopReason::MaxAttempts);
        }
        let (hint, time_left) = (failure.verdict.wait().unwrap_or_default(), deadline.since(now));
        if hint > settings.max_wait || hint == Duration::MAX {
            return Err(StopReason::WaitTooLong);
        }
        let backoff = backoff::delay(&settings, failure.attempt, failure.last_backoff);
        if hint.max(backoff) >= time_left {
            return Err(StopReason::Deadline);
        }
        // Jitter alone must not turn a wait that fits into one that leaves the attempt no time.
        let longest = settings.max_wait.min(hint + (time_left - hint) / 2);
        let delay = random::stretch(hint, hint, longest).max(backoff);

        // A pause already holds the load back, so waiting one out is free.
        let paid = failure.verdict.pause().is_none();
        if paid && !self.budget.withdraw(now) {
            return Err(StopReason::Budget);
        }
        Ok(Plan { delay, backoff, paid })
    }
}
