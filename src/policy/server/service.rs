use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::route::RouteLayer;
use crate::bulkhead::Bulkhead;
use crate::http::idempotency::OncePerKeyLayer;
use crate::http::key::{ByRoute, Key};
use crate::http::server::{Handler, watch_request_body};
use crate::http::{ByCaller, ErrorResponse, FromBody, Http, TotalLimit, UntilBodyEnds};
use crate::keyed::Keyed;
use crate::middleware::macros::opaque_debug;
use crate::policy::optional::Optional;
use crate::timeout::Timeout;
use crate::{Body, BoxError, FallbackLayer, RateLimitLayer};

type Timed<S> = Timeout<Keyed<Bulkhead<Handler<S>, UntilBodyEnds>, Key, RouteLayer, ByRoute>, TotalLimit>;
type Limited<S> = Optional<RateLimitLayer<ByCaller>, Optional<OncePerKeyLayer, Timed<S>>>;
type Stack<S> = ErrorResponse<Optional<FallbackLayer<Request<Body>, Response<Body>, Http, Http>, Limited<S>>>;

/// A handler or router under a [`ServerLayer`](super::ServerLayer).
///
/// It is always ready: the inner service is readied once a request is admitted, under its deadline.
#[derive(Clone)]
pub struct Server<S> {
    pub(super) stack: Stack<S>,
}

opaque_debug!(Server<S>);

impl<S> Server<S> {
    /// Gets a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.stack.get_ref().inner.inner.inner.get_ref().get_ref().get_ref().0
    }

    /// Gets a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.stack.get_mut().inner.inner.inner.get_mut().get_mut().get_mut().0
    }

    /// Consumes `self`, returning the inner service.
    pub fn into_inner(self) -> S {
        self.stack.into_inner().inner.inner.inner.into_inner().into_inner().into_inner().0
    }
}

impl<S, B, R> Service<Request<B>> for Server<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ServerFuture<S, B, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let request = watch_request_body(&self.stack.http.rules(), request);
        ServerFuture { inner: self.stack.call(request) }
    }
}

pin_project! {
    /// The future of a [`Server`].
    pub struct ServerFuture<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>>,
        S: Clone,
        S: Send,
        S: 'static,
        S::Future: Send,
        B: FromBody,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        R: http_body::Body,
        R: Send,
        R: 'static,
        R::Error: Into<BoxError>,
    {
        #[pin]
        inner: <Stack<S> as Service<Request<B>>>::Future,
    }
}

opaque_debug!(ServerFuture<S, B, R> where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError> + 'static, Future: Send> + Clone + Send + 'static,
    B: FromBody,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
);

impl<S, B, R> Future for ServerFuture<S, B, R>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().inner.poll(cx)
    }
}
