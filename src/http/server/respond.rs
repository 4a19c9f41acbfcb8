//! The layer that turns errors into responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body as _;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::problem::{self, NeverRan, Problem, Returned};
use crate::context::call::{self, Call};
use crate::event::{CallMeter, EventKind, Reporter};
use crate::http::classify::{SHOULD_RETRY, STRIPE_SHOULD_RETRY};
use crate::http::{Body, Guards, Http, ResponseHead, Rules, grpc, request_id};
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::time::{Time, ceil_millis};
use crate::{BoxError, Error, Health};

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
///
/// The body is `application/problem+json`, and gRPC requests get the matching gRPC status. `true` is sent only when
/// the handler never ran, which makes even a POST safe to resend; one that a handler passes on is removed. `false`
/// keeps retries from multiplying along a chain of services.
///
/// In a stack of your own, a refusal that the inner service returns as its `Err` passes for one of the stack's, and so
/// for proof that the handler never ran. A handler that is not axum's must wrap such an error in a type of its own.
#[derive(Clone, Debug)]
pub struct ErrorResponseLayer {
    http: Http,
}

impl ErrorResponseLayer {
    /// A layer with the built-in responses.
    pub fn new() -> Self {
        Self::with_rules(Http::new(Reporter::default(), |_| {}))
    }

    pub(crate) fn with_rules(http: Http) -> Self {
        Self { http }
    }

    /// Lets `hook` change each error response, and see the error behind it. It is not called for gRPC requests.
    #[must_use]
    pub fn error_response(self, hook: impl Fn(&mut Problem<'_>) + Send + Sync + 'static) -> Self {
        self.http.set_problem_hook(hook);
        self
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
        ErrorResponse { inner, http: self.http.clone() }
    }
}

/// Turns the inner service's errors into responses. Made by [`ErrorResponseLayer`].
///
/// It is always ready, and readies the inner service in its future, where a failure can still become a response.
#[derive(Clone, Debug)]
pub struct ErrorResponse<S> {
    inner: S,
    pub(crate) http: Http,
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
        let is_grpc = grpc::is_grpc(request.headers());
        let rules = self.http.rules();
        let meter = Some(CallMeter::start(&rules.reporter, || rules.route_key(&request)));
        drop(rules);
        let inner = call.enter(|| Dispatch::shared(&mut self.inner, request));
        ErrorResponseFuture { inner, call, is_grpc, http: self.http.clone(), meter }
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
        is_grpc: bool,
        http: Http,
        meter: Option<CallMeter>,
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
            let meter = this.meter.take().expect(POLLED_AGAIN);
            Poll::Ready(Ok(respond(&this.http.rules(), result, *this.is_grpc, meter)))
        })
    }
}

/// Turns the result of the current call into its response, and reports that the call has ended.
pub(crate) fn respond(
    rules: &Rules,
    result: Result<Response<Body>, Error>,
    is_grpc: bool,
    meter: CallMeter,
) -> Response<Body> {
    let mut response = result.unwrap_or_else(|error| problem::response(error, is_grpc));
    let returned = response.extensions_mut().remove::<Returned>();
    let error = returned.as_ref().map(|returned| &*returned.0);
    pass_wait_on(&mut response);
    if let Some(error) = error
        && let Some(hook) = &rules.hooks.problem
        && !is_grpc
    {
        hook(&mut Problem { error, response: &mut response });
    }
    if rules.reporter.hears_finished() {
        let status = Some(response.status().as_u16());
        let cause = error.map_or_else(|| ResponseHead::of(&response).cause(), Error::failure_cause);
        let finished = EventKind::Finished { status, error: error.map(Error::kind), cause };
        let success = meter.finish(&finished);
        // A handler's body that knows its length is nearly always in memory, and not worth the wrapping.
        if !success.is_empty() && (is_grpc || response.body().size_hint().exact().is_none()) {
            Guards { success, ..Guards::default() }.attach(&mut response);
        }
        rules.reporter.emit(finished);
    }
    if ResponseHead::of(&response).reports_error() {
        advise(&mut response, call::downstream().exhausted);
    }
    response
}

/// Tells the caller of a handler that failed how long a call inside the handler was told to wait.
#[inline]
fn pass_wait_on(response: &mut Response<Body>) {
    let retry_at = call::downstream().retry_at;
    if retry_at == Time::PAST {
        return;
    }
    let wait = retry_at.since(Time::now());
    let status = response.status();
    if wait.is_zero() || wait == Duration::MAX {
        return;
    }
    if grpc::failure(response.headers()).is_some_and(|status| grpc::health(status) != Health::Success) {
        response.headers_mut().entry(grpc::PUSHBACK).or_insert(ceil_millis(wait).into());
    } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().entry(RETRY_AFTER).or_insert(problem::whole_seconds(wait).into());
    }
}

/// Leaves only advice on retrying that is true of this server.
pub(crate) fn advise(response: &mut Response<Body>, exhausted: bool) {
    let grpc_status = grpc::failure(response.headers());
    if (response.status().as_u16() < 400 && grpc_status.is_none()) || response.extensions().get::<NeverRan>().is_some()
    {
        return;
    }
    let failed = response.status().is_server_error()
        || grpc_status.is_some_and(|status| grpc::health(status) == Health::Failure);
    let headers = response.headers_mut();
    for name in [SHOULD_RETRY, STRIPE_SHOULD_RETRY] {
        if headers.get_all(&name).iter().any(|advice| !advice.as_bytes().eq_ignore_ascii_case(b"false")) {
            headers.remove(name);
        }
    }
    if failed && exhausted {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        if grpc_status.is_some() {
            headers.insert(grpc::PUSHBACK, HeaderValue::from(-1));
        }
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
