use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::context::scope::Timed;
use crate::event::Reporter;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error};

pin_project! {
    /// The future of a [`Timeout`](super::Timeout).
    pub struct ResponseFuture<F> {
        #[pin]
        state: State<F>,
        reporter: Option<Reporter>,
    }
}

opaque_debug!(ResponseFuture<F>);

pin_project! {
    #[project = Projection]
    enum State<F> {
        Called { #[pin] future: Timed<F> },
        Ended { error: Option<Error> },
    }
}

impl<F> ResponseFuture<F> {
    #[inline]
    pub(super) fn called(future: Timed<F>, reporter: Option<Reporter>) -> Self {
        Self { state: State::Called { future }, reporter }
    }

    pub(super) fn too_late(error: Error, reporter: Option<Reporter>) -> Self {
        Self { state: State::Ended { error: Some(error) }, reporter }
    }
}

impl<F, T, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let error = match this.state.as_mut().project() {
            Projection::Ended { error } => error.take().expect(POLLED_AGAIN),
            Projection::Called { future } => match ready!(future.poll(cx)) {
                Ok(response) => return Poll::Ready(Ok(response)),
                Err(error) => error,
            },
        };
        // The inner future gives its permits back now, however long the caller keeps this one.
        this.state.set(State::Ended { error: None });
        if error.limit().is_none() {
            return Poll::Ready(Err(error));
        }
        Poll::Ready(Err(this.reporter.take().unwrap_or_default().note_timeout(error)))
    }
}
