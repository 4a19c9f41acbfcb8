use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Recorded;
use super::layer::Shared;
use super::state::{Pass, open_error};
use crate::cause::PackedCause;
use crate::classify::judge;
use crate::context::deadline;
use crate::event::Reporter;
use crate::middleware::attach::Attach;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::{BoxError, Classify, Error};

pin_project! {
    /// The future of a [`CircuitBreaker`](super::CircuitBreaker).
    pub struct ResponseFuture<S, C, A, Req>
    where
        S: Service<Req>,
        C: Classify<Req, S::Response>,
    {
        #[pin]
        state: State<S::Future, C::Note, C, A>,
    }
}

opaque_debug!(ResponseFuture<S, C, A, Req> where S: Service<Req>, C: Classify<Req, S::Response>);

pin_project! {
    #[project = Projection]
    enum State<F, N, C, A> {
        Called { #[pin] future: F, note: N, guard: PassGuard<C>, attach: A },
        // An open breaker refuses every call, and these are much quicker to move than the error made from them.
        Open { now: Time, until: Time, cause: PackedCause, reporter: Option<Reporter> },
        Refused { error: Option<Error> },
    }
}

/// Frees the call's probe slot if it is dropped with no result.
pub(super) struct PassGuard<C> {
    pub(super) shared: Arc<Shared<C>>,
    pub(super) pass: Option<Pass>,
}

impl<C> Drop for PassGuard<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.shared.breaker.release(pass);
        }
    }
}

impl<S, C, A, Req> ResponseFuture<S, C, A, Req>
where
    S: Service<Req>,
    C: Classify<Req, S::Response>,
{
    #[inline]
    pub(super) fn called(future: S::Future, note: C::Note, guard: PassGuard<C>, attach: A) -> Self {
        Self { state: State::Called { future, note, guard, attach } }
    }

    #[inline]
    pub(super) fn open(now: Time, until: Time, cause: PackedCause, reporter: Option<Reporter>) -> Self {
        Self { state: State::Open { now, until, cause, reporter } }
    }

    #[inline]
    pub(super) fn refused(error: Error) -> Self {
        Self { state: State::Refused { error: Some(error) } }
    }
}

impl<S, C, A, Req> Future for ResponseFuture<S, C, A, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    C: Classify<Req, S::Response>,
    A: Attach<S::Response, Recorded>,
{
    type Output = Result<A::Output, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            Projection::Open { now, until, cause, reporter } => {
                Poll::Ready(Err(open_error(*now, *until, *cause, reporter.take())))
            }
            Projection::Refused { error } => Poll::Ready(Err(error.take().expect(POLLED_AGAIN))),
            Projection::Called { future, note, guard, attach } => {
                let poll = excusing_waits(&mut guard.pass, || future.poll(cx));
                let result = ready!(deadline::cut_short(poll.map_err(Error::new)));
                let Shared { breaker, classifier } = &*guard.shared;
                let mut entry = None;
                if let Some(pass) = guard.pass {
                    let verdict = judge(classifier, note, &result);
                    // The guard lets go only now, so a panic in the classifier still frees the slot.
                    guard.pass = None;
                    let now = Time::now();
                    if breaker.is_current(pass) {
                        breaker.reporter.note_result(&verdict, result.as_ref().err(), now);
                    }
                    entry = breaker.record(pass, &verdict, now);
                }
                let recorded = || entry.is_some().then(|| Recorded { breaker: Arc::clone(breaker), entry });
                Poll::Ready(result.map(|response| attach.attach(response, recorded)))
            }
        }
    }
}

/// Runs one poll of the call. The ambient total of waits may be other calls' too, so only its growth here counts.
#[inline]
fn excusing_waits<R>(pass: &mut Option<Pass>, poll: impl FnOnce() -> R) -> R {
    let timed = pass.as_mut().filter(|pass| pass.is_timed());
    let before = timed.is_some().then(|| deadline::current().waited());
    let result = poll();
    if let Some((pass, before)) = timed.zip(before) {
        pass.excuse(deadline::current().waited().saturating_sub(before));
    }
    result
}
