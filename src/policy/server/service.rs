//! The server preset as a Tower service.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::pipeline::serve;
use super::policy::ServerPolicy;
use crate::http::server::ServerRules;
use crate::http::{FromBody, Live};
use crate::middleware::BoxFuture;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{Body, BoxError};

/// A handler or router under a [`ServerLayer`](super::ServerLayer).
///
/// It is always ready: the inner service is readied once a request is admitted, under its deadline.
#[derive(Clone)]
pub struct Server<S> {
    pub(super) inner: S,
    pub(super) policy: Arc<ServerPolicy>,
    pub(super) rules: Live<ServerRules>,
}

opaque_debug!(Server<S>);

impl<S> Server<S> {
    inner_accessors!();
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
    type Future = ServerFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ServerFuture {
        ServerFuture(Box::pin(serve(Arc::clone(&self.policy), self.rules.load(), self.inner.clone(), request)))
    }
}

/// The future of a [`Server`].
#[must_use = "futures do nothing unless they are polled"]
pub struct ServerFuture(BoxFuture<'static, Response<Body>>);

opaque_debug!(ServerFuture);

impl Future for ServerFuture {
    type Output = Result<Response<Body>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx).map(Ok)
    }
}
