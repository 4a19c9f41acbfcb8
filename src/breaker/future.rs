use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Shared;
use super::{Admitted, Recorded};
use crate::classify::judge;
use crate::context::deadline;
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
        Called { #[pin] future: F, note: N, admitted: Admitted<Arc<Shared<C>>>, attach: A },
        Refused { error: Option<Error> },
    }
}

impl<S, C, A, Req> ResponseFuture<S, C, A, Req>
where
    S: Service<Req>,
    C: Classify<Req, S::Response>,
{
    #[inline]
    pub(super) fn called(future: S::Future, note: C::Note, admitted: Admitted<Arc<Shared<C>>>, attach: A) -> Self {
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
                let poll = excusing_waits(admitted, || future.poll(cx));
                let result = ready!(deadline::cut_short(poll.map_err(Error::new)));
                let mut recorded = None;
                if admitted.is_counted() {
                    let Shared { breaker, classifier } = &**admitted.owner();
                    let verdict = judge(classifier, note, &result);
                    let now = Time::now();
                    if admitted.is_current() {
                        breaker.reporter.note_result(&verdict, result.as_ref().err(), now);
                    }
                    recorded = admitted.record(&verdict, A::CARRIES_GUARDS, now);
                }
                Poll::Ready(result.map(|response| attach.attach(response, || recorded)))
            }
        }
    }
}

/// Runs one poll of the call. The ambient total of waits may be other calls' too, so only its growth here counts.
#[inline]
fn excusing_waits<C, R>(admitted: &mut Admitted<Arc<Shared<C>>>, poll: impl FnOnce() -> R) -> R {
    let before = admitted.is_timed().then(|| deadline::current().waited());
    let result = poll();
    if let Some(before) = before {
        admitted.excuse(deadline::current().waited().saturating_sub(before));
    }
    result
}
