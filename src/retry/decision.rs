//! What follows a failed attempt. The retry layer and the client preset both decide here.

use std::sync::Arc;

use super::{History, NextAttempt, Retrier};
use crate::context::journal::{self, Journal};
use crate::middleware::replay::{Echo, Resend};
use crate::time::Time;
use crate::{Attempts, Error, StopReason, Verdict};

/// A result, and what it means.
pub(crate) struct Judged<Res> {
    pub(crate) result: Result<Res, Error>,
    pub(crate) verdict: Verdict,
}

/// What follows a failure.
pub(crate) enum Decision {
    Retry(NextAttempt),
    /// The reason is `None` if the result calls for no retry.
    Stop(Option<StopReason>),
}

/// The failed attempts of one call.
pub(crate) struct Failures<Res> {
    pub(crate) history: History,
    /// The first failure of a write that may have had its effect.
    uncertain: Option<Box<Judged<Res>>>,
    /// Where they are written down, if the call may become a dead letter.
    journal: Option<Arc<Journal>>,
}

impl<Res> Failures<Res> {
    #[inline]
    pub(crate) fn new(journal: Option<Arc<Journal>>) -> Self {
        Self { history: History::default(), uncertain: None, journal }
    }

    /// Decides all that does not depend on how a retry is paced and paid for. `None` leaves that to the caller, which
    /// [backs off](Self::back_off) unless it has a better way.
    ///
    /// It corrects `failure` where that is the peer's answer to the call's own earlier attempt.
    pub(crate) fn decide_early(
        &mut self,
        retrier: &Retrier<'_>,
        failure: &mut Judged<Res>,
        resend: Resend,
        now: Time,
        deadline: Time,
    ) -> Option<Decision> {
        if failure.result.as_ref().is_err_and(Error::is_refusal) {
            return Some(Decision::Stop(Some(StopReason::Refused)));
        }
        match resend.echo {
            Some(Echo::AlreadyApplied) if self.history.any_may_have_run() => {
                if let Some(first_failure) = self.uncertain.take() {
                    *failure = *first_failure;
                }
                Some(Decision::Stop(Some(StopReason::NotRepeatable)))
            }
            Some(Echo::StillRunning) if self.history.any_may_have_run() => {
                failure.verdict = failure.verdict.still_running();
                let next = retrier.ask_again(&mut self.history, &failure.verdict, now, deadline);
                Some(next.map_or_else(Decision::Stop, Decision::Retry))
            }
            _ => retrier.check(&failure.verdict, resend.allowed, now, deadline).err().map(Decision::Stop),
        }
    }

    /// The usual retry: within `max_attempts`, after a back-off, and paid for from the budget.
    pub(crate) fn back_off(&self, retrier: &Retrier<'_>, verdict: &Verdict, now: Time, deadline: Time) -> Decision {
        retrier.decide(&self.history, verdict, Ok(()), now, deadline).map_or_else(Decision::Stop, Decision::Retry)
    }

    /// Adds a `failure` that is followed by `next`. If its response must be kept, `release` frees what a retry may need.
    pub(crate) fn add(
        &mut self,
        retrier: &Retrier<'_>,
        mut failure: Judged<Res>,
        resend: Resend,
        next: NextAttempt,
        release: impl FnOnce(&mut Res),
    ) {
        let verdict = failure.verdict;
        if let Some(journal) = &self.journal {
            journal.push(journal::Attempt::ended(&failure.result, &verdict));
        }
        let error = if resend.is_write && verdict.may_have_run() && self.uncertain.is_none() {
            let outline = failure.result.as_ref().err().map(Error::outline);
            if let Ok(response) = &mut failure.result {
                release(response);
            }
            self.uncertain = Some(Box::new(failure));
            outline
        } else {
            failure.result.err()
        };
        retrier.retry(&mut self.history, &verdict, error, next);
    }

    /// Ends the call with `last`. `annotate` records the attempts on a response.
    pub(crate) fn stop(
        &mut self,
        retrier: &Retrier<'_>,
        last: Judged<Res>,
        reason: Option<StopReason>,
        annotate: impl FnOnce(&mut Res, Attempts),
    ) -> Judged<Res> {
        let result = match last.result {
            Err(refusal) if refusal.is_refusal() => {
                Err(retrier.abandon(&mut self.history, refusal, StopReason::Refused))
            }
            result => retrier.finish(&self.history, result, &last.verdict, reason, annotate),
        };
        // An error says for itself that an earlier attempt may have run. A response cannot.
        let ran_earlier = result.is_ok() && self.history.any_may_have_run();
        let verdict = if ran_earlier { last.verdict.after_one_that_may_have_run() } else { last.verdict };
        Judged { result, verdict }
    }
}
