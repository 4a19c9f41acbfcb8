//! Readying a service and calling it, inside a future.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error};

pin_project! {
    /// Like tower's `Oneshot`, but a service that is ready at once is neither cloned nor kept.
    #[project = Projection]
    pub enum Dispatch<S, Req>
    where
        S: Service<Req>,
    {
        Called { #[pin] future: S::Future },
        // Boxed because it is rare, and would otherwise set the size of every future around it.
        Waiting { unready: Box<(S, Option<Req>)> },
        Failed { error: Option<Error> },
    }
}

opaque_debug!(Dispatch<S, Req> where S: Service<Req>);

impl<S, Req> Dispatch<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    /// Calls a service that has not been readied, and that the caller keeps.
    #[inline]
    pub(crate) fn shared(service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        match poll_once(service) {
            Poll::Ready(ready) => Self::call(ready, service, request),
            Poll::Pending => {
                // The instance that was polled may hold a place in a queue, so it is the one to take along.
                let fresh = service.clone();
                Self::Waiting { unready: Box::new((mem::replace(service, fresh), Some(request))) }
            }
        }
    }

    /// Calls a service that has not been readied, and that is of no further use.
    #[inline]
    pub(crate) fn owned(mut service: S, request: Req) -> Self {
        match poll_once(&mut service) {
            Poll::Ready(ready) => Self::call(ready, &mut service, request),
            Poll::Pending => Self::Waiting { unready: Box::new((service, Some(request))) },
        }
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self::Failed { error: Some(error) }
    }

    #[inline(always)]
    fn call(ready: Result<(), S::Error>, service: &mut S, request: Req) -> Self {
        match ready {
            Ok(()) => Self::Called { future: service.call(request) },
            Err(error) => Self::failed(Error::new(error)),
        }
    }
}

/// Asks for readiness where there is no task to wake.
#[inline]
pub(crate) fn poll_once<S: Service<Req>, Req>(service: &mut S) -> Poll<Result<(), S::Error>> {
    service.poll_ready(&mut Context::from_waker(Waker::noop()))
}

impl<S, Req> Future for Dispatch<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                Projection::Called { future } => return future.poll(cx).map_err(Error::new),
                Projection::Failed { error } => return Poll::Ready(Err(error.take().expect(POLLED_AGAIN))),
                Projection::Waiting { unready } => {
                    let (service, request) = &mut **unready;
                    let ready = ready!(service.poll_ready(cx));
                    let called = Self::call(ready, service, request.take().expect(POLLED_AGAIN));
                    self.set(called);
                }
            }
        }
    }
}

pub(crate) const POLLED_AGAIN: &str = "a future was polled after it had completed";
