use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Recorded;
use super::layer::Shared;
use super::state::Pass;
use crate::classify::judge;
use crate::context::deadline;
use crate::middleware::attach::Attach;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::middleware::macros::opaque_debug;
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
        Called { #[pin] future: F, note: N, admitted: Admitted<C>, attach: A },
        Refused { error: Option<Error> },
    }
}

/// Frees the call's probe slot if it is dropped with no result.
pub(super) struct Admitted<C> {
    pub(super) shared: Arc<Shared<C>>,
    pub(super) pass: Option<Pass>,
}

impl<C> Drop for Admitted<C> {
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
    pub(super) fn called(future: S::Future, note: C::Note, admitted: Admitted<C>, attach: A) -> Self {
        Self { state: State::Called { future, note, admitted, attach } }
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
            Projection::Refused { error } => Poll::Ready(Err(error.take().expect(POLLED_AGAIN))),
            Projection::Called { future, note, admitted, attach } => {
                let poll = Pass::excusing_waits(&mut admitted.pass, || future.poll(cx));
                let result = ready!(deadline::cut_short(poll.map_err(Error::new)));
                let Shared { breaker, classifier } = &*admitted.shared;
                // The pass is taken only after the classifier has run, so a panic in it still frees the slot.
                let verdict = admitted.pass.is_some().then(|| judge(classifier, note, &result));
                let entry =
                    admitted.pass.take().zip(verdict).and_then(|(pass, verdict)| breaker.record(pass, &verdict));
                let recorded = || entry.map(|entry| Recorded { breaker: Arc::clone(breaker), entry });
                Poll::Ready(result.map(|response| attach.attach(response, recorded)))
            }
        }
    }
}
