use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Retry;
use super::layer::Shared;
use super::state::{Failure, Plan};
use crate::classify::judge;
use crate::context::call;
use crate::context::deadline;
use crate::context::journal::{self, Attempt};
use crate::error::LastStatus;
use crate::event::EventKind;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::middleware::replay::{Prepared, Preparing, Replay};
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{Attempts, BoxError, Classify, Error, ErrorKind, Health, StopReason, Verdict};

pin_project! {
    /// The future of a [`Retry`].
    pub struct ResponseFuture<S, C, R, Req>
    where
        R: Replay<Req>,
        S: Service<R::Attempt>,
        C: Classify<R::Attempt, S::Response>,
    {
        // `None` between attempts.
        #[pin]
        attempt: Option<Dispatch<S, R::Attempt>>,
        note: C::Note,
        saved: R::Saved,
        // `None` until an attempt fails, which keeps the common case small.
        history: Option<Box<History<R::Attempt>>>,
        service: Retry<S, C, R>,
    }
}

opaque_debug!(ResponseFuture<S, C, R, Req> where R: Replay<Req>, S: Service<R::Attempt>, C: Classify<R::Attempt, S::Response>);

/// The attempts that have failed so far.
struct History<A> {
    failed: u32,
    any_may_have_run: bool,
    last_verdict: Verdict,
    last_backoff: Duration,
    /// Becomes the cause if the next attempt is refused.
    last_cause: Option<BoxError>,
    next: Next<A>,
}

enum Next<A> {
    /// With no `Wait`, it only yields, so that retries without a delay cannot hog the thread.
    BackingOff(Option<Wait>, Option<A>),
    Preparing(Preparing<A>),
}

impl<S, C, R, Req> ResponseFuture<S, C, R, Req>
where
    R: Replay<Req>,
    S: Service<R::Attempt>,
    C: Classify<R::Attempt, S::Response>,
{
    #[inline]
    pub(super) fn new(future: S::Future, note: C::Note, saved: R::Saved, service: Retry<S, C, R>) -> Self {
        Self { attempt: Some(Dispatch::Called { future }), note, saved, history: None, service }
    }
}

impl<S, C, R, Req> Future for ResponseFuture<S, C, R, Req>
where
    R: Replay<Req>,
    S: Service<R::Attempt> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<R::Attempt, S::Response>,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let shared = &*this.service.layer.shared;
        loop {
            let poll = match (this.attempt.as_mut().as_pin_mut(), this.history.as_deref_mut()) {
                (Some(first), None) => first.poll(cx),
                (Some(later), Some(history)) => call::in_attempt(history.failed + 1, || later.poll(cx)),
                (None, history) => {
                    let history = history.expect(POLLED_AGAIN);
                    let next = match ready!(deadline::cut_short(history.poll_next(&shared.replay, cx))) {
                        Ok(next) => next,
                        Err(error) => return Poll::Ready(Err(history.abandon(shared, error, StopReason::Hook))),
                    };
                    *this.note = shared.classifier.note(&next);
                    let inner = &mut this.service.inner;
                    this.attempt.set(Some(call::in_attempt(history.failed + 1, || Dispatch::shared(inner, next))));
                    continue;
                }
            };
            let result = ready!(deadline::cut_short(poll));
            let verdict = judge(&shared.classifier, this.note, &result);
            if verdict.health() == Health::Success {
                shared.retrier.budget.deposit();
            }
            if verdict.is_success() && this.history.is_none() {
                return Poll::Ready(result);
            }
            this.attempt.set(None);
            if let ControlFlow::Break(result) = shared.settle(result, verdict, this.saved, this.history) {
                return Poll::Ready(result);
            }
            if let Some(History { next: Next::BackingOff(None, _), .. }) = this.history.as_deref() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }
}

impl<A> History<A> {
    /// Waits out the back-off and the hook, and yields the next attempt.
    fn poll_next<R, Req>(&mut self, replay: &R, cx: &mut Context<'_>) -> Poll<Result<A, Error>>
    where
        R: Replay<Req, Attempt = A>,
    {
        loop {
            match &mut self.next {
                Next::Preparing(hook) => return hook.as_mut().poll(cx).map_err(Error::from),
                Next::BackingOff(wait, attempt) => {
                    if let Some(wait) = wait {
                        ready!(wait.poll(cx));
                        wait.finish();
                    }
                    match replay.prepare(attempt.take().expect(POLLED_AGAIN), self.failed + 1, &self.last_verdict) {
                        Prepared::Now(attempt) => return Poll::Ready(Ok(attempt)),
                        Prepared::Later(hook) => self.next = Next::Preparing(hook),
                    }
                }
            }
        }
    }

    /// Ends the call with `error`, which kept the next attempt from being sent.
    fn abandon<C, R>(&mut self, shared: &Shared<C, R>, mut error: Error, reason: StopReason) -> Error {
        let reason = if error.kind() == ErrorKind::Timeout { StopReason::Deadline } else { reason };
        if let Some(cause) = self.last_cause.take().filter(|_| std::error::Error::source(&error).is_none()) {
            error = error.caused_by(cause);
        }
        shared.give_up(self.failed, reason, &self.last_verdict);
        error.after(Attempts::new(self.failed, Some(reason)), self.any_may_have_run)
    }
}

impl<C, R> Shared<C, R> {
    /// Ends the call with `result`, or puts the next attempt in `history`.
    #[inline(never)]
    fn settle<Req, Res>(
        &self,
        result: Result<Res, Error>,
        verdict: Verdict,
        saved: &mut R::Saved,
        history: &mut Option<Box<History<R::Attempt>>>,
    ) -> ControlFlow<Result<Res, Error>>
    where
        R: Replay<Req>,
        C: Classify<R::Attempt, Res>,
    {
        let mut before = history.take();
        let result = match (result, &mut before) {
            (Err(refusal), None) if refusal.is_refusal() => return ControlFlow::Break(Err(refusal)),
            (Err(refusal), Some(before)) if refusal.is_refusal() => {
                return ControlFlow::Break(Err(before.abandon(self, refusal, StopReason::Refused)));
            }
            (result, _) => result,
        };
        let attempt = before.as_ref().map_or(1, |before| before.failed + 1);
        let ran_earlier = before.as_ref().is_some_and(|before| before.any_may_have_run);
        let failure = Failure { verdict: &verdict, attempt, last_backoff: before.map(|before| before.last_backoff) };

        let now = Time::now();
        let stop_reason = match self.next_attempt(&failure, saved, now) {
            Err(reason) => reason,
            Ok((next, Plan { delay, backoff, .. })) => {
                journal::note(R::PROTOCOL, || Attempt::ended(&result, &verdict));
                let last_cause = match result {
                    Ok(_) => verdict.status.map(|status| LastStatus(status).into()),
                    Err(error) => Some(self.retrier.reporter.note_timeout(error).into_cause()),
                };
                self.retrier.reporter.emit_at(Some(attempt), EventKind::Retrying { delay, status: verdict.status });
                *history = Some(Box::new(History {
                    failed: attempt,
                    any_may_have_run: ran_earlier || verdict.may_have_run(),
                    last_verdict: verdict,
                    last_backoff: backoff,
                    last_cause,
                    next: Next::BackingOff((!delay.is_zero()).then(|| Wait::new(now, now.plus(delay))), Some(next)),
                }));
                return ControlFlow::Continue(());
            }
        };
        if let Some(reason) = stop_reason {
            self.give_up(attempt, reason, &verdict);
        }
        let attempts = Attempts::new(attempt, stop_reason);
        let mut result = result.map_err(|error| error.after(attempts, ran_earlier).named_by(&self.retrier.reporter));
        if let Ok(response) = &mut result
            && attempts != Attempts::ONE
        {
            self.classifier.annotate(response, attempts);
        }
        ControlFlow::Break(result)
    }

    /// Fails with `None` if no retry is called for.
    fn next_attempt<Req>(
        &self,
        failure: &Failure<'_>,
        saved: &mut R::Saved,
        now: Time,
    ) -> Result<(R::Attempt, Plan), Option<StopReason>>
    where
        R: Replay<Req>,
    {
        if !failure.verdict.should_retry() || !self.retrier.is_enabled() {
            return Err(failure.verdict.declined.then_some(StopReason::Declined));
        }
        if now >= deadline::at() {
            return Err(Some(StopReason::Deadline));
        }
        self.replay.check(saved, failure.verdict)?;
        let plan = self.retrier.plan(failure, now, deadline::at())?;
        let Some(next) = self.replay.replay(saved) else {
            if plan.paid {
                self.retrier.budget.refund();
            }
            return Err(Some(StopReason::NotReplayable));
        };
        Ok((next, plan))
    }

    fn give_up(&self, attempts: u32, reason: StopReason, last: &Verdict) {
        if attempts > 1 || reason == StopReason::Declined {
            call::mark_exhausted();
        }
        self.retrier.reporter.emit_at(Some(attempts), EventKind::GaveUp { reason, status: last.status });
    }
}
