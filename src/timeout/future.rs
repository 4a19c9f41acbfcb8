use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::context::deadline::Scope;
use crate::event::Reporter;
use crate::middleware::macros::opaque_debug;
use crate::time::alarm::Alarm;
use crate::{BoxError, Error};

pin_project! {
    /// The future of a [`Timeout`](super::Timeout).
    pub struct ResponseFuture<F> {
        #[pin]
        inner: Option<F>,
        #[pin]
        alarm: Alarm,
        scope: Scope,
        reporter: Option<Reporter>,
    }
}

opaque_debug!(ResponseFuture<F>);

impl<F> ResponseFuture<F> {
    #[inline]
    pub(super) fn new(inner: Option<F>, scope: Scope, reporter: Option<Reporter>) -> Self {
        Self { inner, alarm: Alarm::default(), scope, reporter }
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
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(Err(report(this.reporter, this.scope.error().unsent())));
        };
        let error = loop {
            let entered = this.scope.enter(Some(cx.waker()));
            let poll = inner.as_mut().poll(cx);
            drop(entered);
            match poll {
                Poll::Ready(Ok(response)) => return Poll::Ready(Ok(response)),
                Poll::Ready(Err(error)) => break Error::new(error),
                Poll::Pending if this.scope.has_expired() => break this.scope.error(),
                Poll::Pending => {}
            }
            let wake_at = this.scope.next_wake();
            ready!(this.alarm.as_mut().poll_until(wake_at, cx));
            this.scope.reach(wake_at);
        };
        // Its permits are given back now, however long the caller keeps this future.
        this.inner.set(None);
        Poll::Ready(Err(report(this.reporter, error)))
    }
}

fn report(reporter: &mut Option<Reporter>, error: Error) -> Error {
    if error.limit().is_some() { reporter.take().unwrap_or_default().note_timeout(error) } else { error }
}
