//! Sending a request again and again, until a result settles the call.

use std::sync::Arc;

use http::Request;

use super::attempt::Attempt;
use super::{Call, Classified};
use crate::context::journal::{self, Journal};
use crate::context::pipeline::first_poll;
use crate::context::scope::{Scope, Timed};
use crate::context::{call, deadline};
use crate::http::{Incoming, SavedHead, SavedRequest, journal_of};
use crate::keyed::Entry;
use crate::middleware::replay::{Echo, Prepared};
use crate::policy::client::origin::Origin;
use crate::policy::client::transport::Transport;
use crate::retry::{History, NextAttempt, Retrier};
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Attempts, Body, Error, Health, StopReason};

/// What one call has done so far: its deadline, its attempts and the cause of the last failure.
struct Progress {
    clock: CallClock,
    history: History,
    /// The state of the origin that the latest attempt went to.
    origin: Arc<Entry<Origin>>,
    /// The caller's request, from which each retry is copied.
    saved: SavedRequest,
    /// The latest attempt's head, if a hook has had the chance to change it.
    changed: Option<Box<SavedHead>>,
    /// The first failure of a write that may have had its effect.
    uncertain: Option<Box<Classified>>,
    /// Where failed attempts are written down, if the call may become a dead letter.
    journal: Option<Arc<Journal>>,
}

impl<T: Transport> Call<'_, T> {
    /// Sends `request` until it succeeds, or until another attempt is of no use, unsafe or too late.
    pub(super) async fn send(&self, mut request: Request<Body>, now: Time) -> Classified {
        let mut progress = match self.begin(&mut request, now) {
            Ok(progress) => progress,
            Err(refusal) => return self.failed(refusal),
        };
        loop {
            let attempt = Attempt {
                call: self,
                origin: &progress.origin.layer,
                head: progress.changed.as_deref().unwrap_or(&progress.saved.head),
                is_resendable: progress.saved.is_always_resendable(),
            };
            let ended = attempt.run_round(request, &mut progress.clock).await;
            if ended.verdict.health() == Health::Success {
                progress.origin.layer.budget.deposit();
            }
            if ended.verdict.is_success() && progress.history.is_empty() {
                return ended;
            }
            request = match Box::pin(self.prepare_retry(&mut progress, ended)).await {
                Ok(request) => request,
                Err(last) => return last,
            };
        }
    }

    /// Sets the deadline, finds the origin and saves the request.
    #[inline]
    fn begin(&self, request: &mut Request<Body>, now: Time) -> Result<Progress, Error> {
        let deadline = deadline::current().limited(self.rules.total_limit(request), now);
        // Nobody is waiting for the answer to a call that is already too late.
        if now >= deadline.at {
            return Err(self.policy.reporter.note_timeout(deadline.error().unsent()));
        }
        let listed = self.rules.is_repeatable_path(self.transport.target(request.uri()).path());
        Ok(Progress {
            clock: CallClock { now, deadline },
            history: History::default(),
            origin: self.origin_of(request)?,
            journal: journal_of(request),
            saved: SavedRequest::new(self.rules, request, listed),
            changed: None,
            uncertain: None,
        })
    }

    #[inline]
    fn origin_of(&self, request: &Request<Body>) -> Result<Arc<Entry<Origin>>, Error> {
        let key = self.rules.origin_key(request, self.transport.target(request.uri()));
        self.policy.origins.table.get_or_make(key)
    }

    /// Yields the next request to send once it is due, or else what the call ends with.
    async fn prepare_retry(&self, progress: &mut Progress, mut ended: Classified) -> Result<Request<Body>, Classified> {
        let origin = Arc::clone(&progress.origin.layer);
        let retrier = Retrier { settings: &self.rules.retry.base, budget: &origin.budget, reporter: &origin.reporter };
        ended.result = match ended.result {
            Err(refusal) if refusal.is_refusal() => {
                return Err(self.failed(retrier.abandon(&mut progress.history, refusal, StopReason::Refused)));
            }
            result => result,
        };

        let (request, next) = match self.decide(&retrier, progress, &mut ended) {
            Ok(retry) => retry,
            Err(reason) => {
                let annotate =
                    |response: &mut Incoming, attempts: Attempts| _ = response.extensions_mut().insert(attempts);
                ended.result = retrier.finish(&progress.history, ended.result, &ended.verdict, reason, annotate);
                return Err(ended);
            }
        };
        progress.note_failure(&retrier, ended, next);
        call::set_attempt(progress.history.attempt());

        progress.clock.back_off(next.delay).await;
        match self.run_hook(progress, request).await {
            Ok(request) => Ok(request),
            Err(error) => {
                let reason = if error.is_refusal() { StopReason::Refused } else { StopReason::Hook };
                let error = origin.reporter.note_timeout(error);
                Err(self.failed(retrier.abandon(&mut progress.history, error, reason)))
            }
        }
    }

    /// Decides on a retry and copies the request for it, or says why there is none. It corrects `ended` where that is
    /// the peer's answer to the call's own earlier attempt.
    fn decide(
        &self,
        retrier: &Retrier<'_>,
        progress: &mut Progress,
        ended: &mut Classified,
    ) -> Result<(Request<Body>, NextAttempt), Option<StopReason>> {
        let Progress { history, saved, clock, .. } = progress;
        let echo = saved.echo(&ended.verdict).filter(|_| history.any_may_have_run());
        let next = match echo {
            Some(Echo::AlreadyApplied) => {
                if let Some(first_failure) = progress.uncertain.take() {
                    *ended = *first_failure;
                }
                return Err(Some(StopReason::NotRepeatable));
            }
            Some(Echo::StillRunning) => {
                ended.verdict = ended.verdict.still_running();
                retrier.ask_again(history, &ended.verdict, clock.now, clock.deadline.at)?
            }
            None => {
                retrier.decide(history, &ended.verdict, saved.check(&ended.verdict), clock.now, clock.deadline.at)?
            }
        };
        match saved.copy() {
            Some(request) => Ok((request, next)),
            None => Err(Some(retrier.cancel(next))),
        }
    }

    /// Lets the before-retry hook change `request`, and books the coming attempt to wherever it then goes.
    async fn run_hook(&self, progress: &mut Progress, request: Request<Body>) -> Result<Request<Body>, Error> {
        first_poll().await;
        let history = &progress.history;
        let hook = match self.rules.hooks.prepare_retry(request, history.attempt(), history.last_status()) {
            Prepared::Now(request) => return Ok(request),
            Prepared::Later(hook) => hook,
        };
        let request = Timed::new(Scope::new(progress.clock.deadline, progress.clock.now), hook).await?;
        progress.clock.now = Time::now();
        progress.origin = self.origin_of(&request)?;
        progress.changed = Some(Box::new(SavedHead::of(&request)));
        Ok(request)
    }
}

impl Progress {
    /// Writes down a failed attempt that is to be followed by `next`.
    fn note_failure(&mut self, retrier: &Retrier<'_>, ended: Classified, next: NextAttempt) {
        if let Some(journal) = &self.journal {
            journal.push(journal::Attempt::ended(&ended.result, &ended.verdict));
        }
        let verdict = ended.verdict;
        if self.saved.is_write() && verdict.may_have_run() && !self.history.any_may_have_run() {
            let stand_in = ended.result.as_ref().err().map(Error::outline);
            self.uncertain = Some(Box::new(ended));
            retrier.retry(&mut self.history, &verdict, stand_in, next);
        } else {
            retrier.retry(&mut self.history, &verdict, ended.result.err(), next);
        }
    }
}
