//! The server preset as a Tower service.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::pipeline;
use super::policy::ServerPolicy;
use crate::context::pipeline::{Pipeline, PipelineContext};
use crate::http::{FromBody, request_id};
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{Body, BoxError};

/// A handler or router under a [`ServerLayer`](super::ServerLayer).
///
/// It is always ready: the inner service is readied once a request is admitted, under its deadline.
#[derive(Clone)]
pub struct Server<S> {
    pub(super) inner: S,
    pub(super) policy: Arc<ServerPolicy>,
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
    type Future = ServerFuture<S, B, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut context = PipelineContext::new(request_id(request.headers()));
        let policy = Arc::clone(&self.policy);
        let mut pipeline = Pipeline::new(pipeline::run(policy, self.inner.clone(), request, context.started()));
        context.start(|cx| pipeline.start(cx));
        ServerFuture { pipeline, context, types: PhantomData }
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
        pipeline: Pipeline<Response<Body>>,
        #[pin]
        context: PipelineContext,
        types: PhantomData<fn(S, B) -> R>,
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
        let this = self.project();
        this.context.poll(cx, |cx| this.pipeline.poll(cx)).map(Ok)
    }
}
