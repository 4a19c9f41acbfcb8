use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Shared;
use super::{History, Retry};
use crate::classify::judge;
use crate::context::journal::Attempt;
use crate::context::{call, deadline};
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::middleware::replay::{Echo, Prepared, Preparing, Replay};
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Classify, Error, Health, StopReason, Verdict};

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
        retrying: Option<Box<Retrying<R::Attempt>>>,
        service: Retry<S, C, R>,
    }
}

opaque_debug!(ResponseFuture<S, C, R, Req> where R: Replay<Req>, S: Service<R::Attempt>, C: Classify<R::Attempt, S::Response>);

struct Retrying<A> {
    history: History,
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
        Self { attempt: Some(Dispatch::Called { future }), note, saved, retrying: None, service }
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
            let poll = match (this.attempt.as_mut().as_pin_mut(), this.retrying.as_deref_mut()) {
                (Some(first), None) => first.poll(cx),
                (Some(later), Some(retrying)) => call::in_attempt(retrying.history.attempt(), || later.poll(cx)),
                (None, retrying) => {
                    let retrying = retrying.expect(POLLED_AGAIN);
                    let next = match ready!(deadline::cut_short(retrying.poll_next(&shared.replay, cx))) {
                        Ok(next) => next,
                        Err(error) => return Poll::Ready(Err(shared.abandon(&mut retrying.history, error))),
                    };
                    *this.note = shared.classifier.note(&next);
                    let send = || Dispatch::shared(&mut this.service.inner, next);
                    this.attempt.set(Some(call::in_attempt(retrying.history.attempt(), send)));
                    continue;
                }
            };
            let result = ready!(deadline::cut_short(poll));
            let verdict = judge(&shared.classifier, this.note, &result);
            if verdict.health() == Health::Success {
                shared.state.budget.deposit();
            }
            if verdict.is_success() && this.retrying.is_none() {
                return Poll::Ready(result);
            }
            this.attempt.set(None);
            let history = this.retrying.take().map(|retrying| retrying.history).unwrap_or_default();
            let retrying = match shared.settle(result, verdict, this.saved, history) {
                ControlFlow::Break(result) => return Poll::Ready(result),
                ControlFlow::Continue(retrying) => this.retrying.insert(retrying),
            };
            if let Next::BackingOff(None, _) = retrying.next {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }
}

impl<A> Retrying<A> {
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
                    let attempt = attempt.take().expect(POLLED_AGAIN);
                    match replay.prepare(attempt, self.history.attempt(), self.history.last_status()) {
                        Prepared::Now(attempt) => return Poll::Ready(Ok(attempt)),
                        Prepared::Later(hook) => self.next = Next::Preparing(hook),
                    }
                }
            }
        }
    }
}

impl<C, R> Shared<C, R> {
    /// Ends the call with `result`, or prepares the next attempt.
    #[inline(never)]
    fn settle<Req, Res>(
        &self,
        result: Result<Res, Error>,
        mut verdict: Verdict,
        saved: &mut R::Saved,
        mut history: History,
    ) -> ControlFlow<Result<Res, Error>, Box<Retrying<R::Attempt>>>
    where
        R: Replay<Req>,
        C: Classify<R::Attempt, Res>,
    {
        let settings = self.state.settings.load();
        let retrier = self.state.retrier(&settings);
        let annotate = |response: &mut Res, attempts| self.classifier.annotate(response, attempts);
        let result = match result {
            Err(refusal) if refusal.is_refusal() => {
                return ControlFlow::Break(Err(retrier.abandon(&mut history, refusal, StopReason::Refused)));
            }
            result => result,
        };
        let now = Time::now();
        let decision = match self.replay.echo(saved, &verdict).filter(|_| history.any_may_have_run()) {
            Some(Echo::AlreadyApplied) => {
                let earlier = Err(retrier.earlier_failure(&mut history));
                let reason = Some(StopReason::NotRepeatable);
                return ControlFlow::Break(retrier.finish(&history, earlier, &verdict, reason, annotate));
            }
            Some(Echo::StillRunning) => {
                verdict = verdict.still_running();
                retrier.ask_again(&mut history, &verdict, now, deadline::at())
            }
            None => retrier.decide(&history, &verdict, self.replay.check(saved, &verdict), now, deadline::at()),
        };
        let copied = decision.and_then(|next| match self.replay.replay(saved) {
            Some(request) => Ok((request, next)),
            None => Err(Some(retrier.cancel(next))),
        });
        let (request, next) = match copied {
            Ok(copied) => copied,
            Err(reason) => return ControlFlow::Break(retrier.finish(&history, result, &verdict, reason, annotate)),
        };
        if let Some(journal) = self.replay.journal(saved) {
            journal.push(Attempt::ended(&result, &verdict));
        }
        retrier.retry(&mut history, &verdict, result.err(), next);
        let wait = (!next.delay.is_zero()).then(|| Wait::new(now, now.plus(next.delay)));
        ControlFlow::Continue(Box::new(Retrying { history, next: Next::BackingOff(wait, Some(request)) }))
    }

    /// Ends a call whose hook has failed or run out of time.
    fn abandon(&self, history: &mut History, error: Error) -> Error {
        self.state.retrier(&self.state.settings.load()).abandon(history, error, StopReason::Hook)
    }
}
