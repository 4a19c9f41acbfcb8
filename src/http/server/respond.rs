//! The layer that turns errors into responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{Problem, Responder};
use crate::context::call::Call;
use crate::event::Reporter;
use crate::http::server::ServerRules;
use crate::http::{Body, Live, request_id};
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{BoxError, Error};

/// Turns errors into responses, so that seawall's layers fit under axum with no `HandleErrorLayer`.
///
/// [`ServerLayer`](crate::ServerLayer) includes it. Use it to compose a server stack of your own, and put it first.
///
/// | Cause | Status | Headers |
/// |---|---|---|
/// | Breaker open, bulkhead full, overload | 503 | `Retry-After`, `X-Should-Retry: true` |
/// | Rate limit | 429 | `Retry-After`, `RateLimit`, `X-Should-Retry: true` |
/// | Timeout | 504 | |
/// | A client call's error, returned by the handler | 502, 503 or 504 | `Retry-After`, if the call was told to wait |
/// | Any other error | 500 | |
/// | Any 5xx, after a client call in the handler used its retries or was told not to retry | unchanged | `X-Should-Retry: false` |
/// | A 429 for a POST, after a client call in the handler failed or may have taken effect | unchanged | `X-Should-Retry: false` |
///
/// The body is `application/problem+json`, and gRPC requests get the matching gRPC status. `true` is sent only when
/// the handler never ran, which makes even a POST safe to resend; one that a handler passes on is removed. `false`
/// keeps retries from multiplying along a chain of services.
///
/// In a stack of your own, a refusal that the inner service returns as its `Err` passes for one of the stack's, and so
/// for proof that the handler never ran. A handler that is not axum's must wrap such an error in a type of its own.
#[derive(Clone, Debug)]
pub struct ErrorResponseLayer {
    rules: Live<ServerRules>,
}

impl ErrorResponseLayer {
    /// A layer with the built-in responses.
    pub fn new() -> Self {
        Self::with_rules(ServerRules::live(Reporter::default()))
    }

    pub(crate) fn with_rules(rules: Live<ServerRules>) -> Self {
        Self { rules }
    }

    /// Lets `hook` change each error response, and see the error behind it. It is not called for gRPC requests.
    #[must_use]
    pub fn error_response(self, hook: impl Fn(&mut Problem<'_>) + Send + Sync + 'static) -> Self {
        Self { rules: self.rules.with_problem_hook(hook) }
    }
}

impl Default for ErrorResponseLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ErrorResponseLayer {
    type Service = ErrorResponse<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ErrorResponse { inner, rules: self.rules.clone() }
    }
}

/// Turns the inner service's errors into responses. Made by [`ErrorResponseLayer`].
///
/// It is always ready, and readies the inner service in its future, where a failure can still become a response.
#[derive(Clone, Debug)]
pub struct ErrorResponse<S> {
    inner: S,
    pub(crate) rules: Live<ServerRules>,
}

impl<S> ErrorResponse<S> {
    inner_accessors!();
}

impl<S, B, R> Service<Request<B>> for ErrorResponse<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ErrorResponseFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut call = Call::inbound(request_id(request.headers()));
        let responder = Some(Responder::new(&self.rules.current(), &request));
        let inner = call.enter(|| Dispatch::shared(&mut self.inner, request));
        ErrorResponseFuture { inner, call, rules: self.rules.clone(), responder }
    }
}

pin_project! {
    /// The future of an [`ErrorResponse`].
    pub struct ErrorResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        inner: Dispatch<S, Request<B>>,
        call: Call,
        rules: Live<ServerRules>,
        responder: Option<Responder>,
    }
}

opaque_debug!(ErrorResponseFuture<S, B> where S: Service<Request<B>>);

impl<S, B, R> Future for ErrorResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.call.enter(|| {
            let result = ready!(this.inner.poll(cx)).map(|response| response.map(Body::new));
            let responder = this.responder.take().expect(POLLED_AGAIN);
            Poll::Ready(Ok(responder.respond(&this.rules.current(), result)))
        })
    }
}

/// Nothing has this trait. It is here for its name, which rustc shows when a layer's error reaches axum.
pub trait PutErrorResponseLayerOutsideThisLayer<'a> {
    /// Cannot be written.
    fn never(self) -> Infallible;
}

#[doc(hidden)]
impl From<Error> for Infallible
where
    for<'a> Error: PutErrorResponseLayerOutsideThisLayer<'a>,
{
    fn from(error: Error) -> Self {
        error.never()
    }
}
