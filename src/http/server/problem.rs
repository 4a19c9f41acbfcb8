//! The response for an error.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::http::classify::SHOULD_RETRY;
use crate::http::{Body, grpc};
use crate::middleware::macros::opaque_debug;
use crate::time::ceil_millis;
use crate::{Error, ErrorKind};

/// What a caller is told to wait when nobody knows how long it will be.
const UNKNOWN_WAIT: Duration = Duration::from_secs(1);

/// In a response's extensions, vouches for its `X-Should-Retry: true`: the handler never ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NeverRan;

/// The cause of a refusal that has a status of its own.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) status: StatusCode,
    /// For the caller.
    pub(crate) detail: &'static str,
    /// For whoever runs the server.
    pub(crate) advice: &'static str,
}

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.advice)
    }
}

impl std::error::Error for Rejection {}

/// In a response's extensions, the error that it stands for.
#[derive(Clone, Debug)]
pub(super) struct Returned(pub(super) Arc<Error>);

/// An error response that is about to be sent, as the hook given to `error_response` sees it.
///
/// ```
/// use http::HeaderValue;
///
/// let layer = seawall::ServerLayer::default().error_response(|problem| {
///     let text = format!("Sorry, that is a {}.", problem.status());
///     problem.set_body(HeaderValue::from_static("text/plain"), text);
/// });
/// ```
pub struct Problem<'a> {
    pub(super) error: &'a Error,
    pub(super) response: &'a mut Response<Body>,
}

impl Problem<'_> {
    /// The error. Its message names policies and causes, so it is for your logs and not for the caller.
    pub fn error(&self) -> &Error {
        self.error
    }

    /// The status that will be sent.
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// The headers that will be sent.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        self.response.headers_mut()
    }

    /// Replaces the `application/problem+json` body.
    pub fn set_body(&mut self, content_type: HeaderValue, body: impl Into<Body>) {
        self.headers_mut().insert(CONTENT_TYPE, content_type);
        self.headers_mut().remove(CONTENT_LENGTH);
        *self.response.body_mut() = body.into();
    }
}

opaque_debug!(Problem<'a>);

/// The status, and words that give nothing internal away.
fn describe(error: &Error) -> (StatusCode, &'static str) {
    if let Some(rejection) = error.downcast_ref::<Rejection>().filter(|_| error.is_shed()) {
        return (rejection.status, rejection.detail);
    }
    match error.kind() {
        ErrorKind::RateLimited if error.is_shed() => (StatusCode::TOO_MANY_REQUESTS, "Too many requests. Slow down."),
        ErrorKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "The request took too long."),
        ErrorKind::Inner if error.is_outbound() => (StatusCode::BAD_GATEWAY, "A service that this one needs failed."),
        ErrorKind::Inner => (StatusCode::INTERNAL_SERVER_ERROR, "The request failed."),
        _ if error.is_shed() => (StatusCode::SERVICE_UNAVAILABLE, "The request was not processed. Try again later."),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "A service that this one needs is unavailable."),
    }
}

/// How long to tell the caller to wait, if it is safe for it to send the request again.
fn invitation(error: &Error) -> Option<Duration> {
    (error.is_shed() && matches!(describe(error).0.as_u16(), 409 | 429 | 503))
        .then(|| error.retry_after().unwrap_or(UNKNOWN_WAIT))
}

/// The wait that a call inside the handler was given. The handler has run, so this invites no retry.
fn passed_on_wait(error: &Error) -> Option<Duration> {
    error.retry_after().filter(|_| error.is_outbound())
}

/// Rounded up, so that nobody comes back early.
pub(super) fn whole_seconds(wait: Duration) -> u64 {
    ceil_millis(wait).div_ceil(1000).max(1)
}

/// The response for `error`, which it takes along.
pub(super) fn response(error: Error, is_grpc: bool) -> Response<Body> {
    let mut response = if is_grpc { grpc_response(&error) } else { http_response(&error) };
    response.extensions_mut().insert(Returned(Arc::new(error)));
    response
}

fn http_response(error: &Error) -> Response<Body> {
    let (status, detail) = describe(error);
    let code = status.as_u16();
    let title = status.canonical_reason().unwrap_or_default();
    let json = format!(r#"{{"type":"about:blank","title":"{title}","status":{code},"detail":"{detail}"}}"#);
    let mut response = Response::new(Body::from(json));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    if let Some(wait) = invitation(error) {
        let seconds = whole_seconds(wait);
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
        if status == StatusCode::TOO_MANY_REQUESTS {
            let quota = HeaderValue::try_from(format!(r#""default";r=0;t={seconds}"#)).expect("plain ASCII");
            response.headers_mut().insert("ratelimit", quota);
        }
        invite_retry(&mut response);
    } else if let Some(wait) = passed_on_wait(error) {
        response.headers_mut().insert(RETRY_AFTER, whole_seconds(wait).into());
    }
    response
}

/// A "trailers-only" gRPC response.
fn grpc_response(error: &Error) -> Response<Body> {
    let (status, detail) = describe(error);
    let status = match status {
        StatusCode::GATEWAY_TIMEOUT => grpc::DEADLINE_EXCEEDED,
        StatusCode::INTERNAL_SERVER_ERROR => grpc::INTERNAL,
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::BAD_GATEWAY => grpc::UNAVAILABLE,
        StatusCode::TOO_MANY_REQUESTS => grpc::RESOURCE_EXHAUSTED,
        StatusCode::FORBIDDEN => grpc::PERMISSION_DENIED,
        StatusCode::CONFLICT => grpc::ABORTED,
        StatusCode::GONE => grpc::ALREADY_EXISTS,
        _ => grpc::INVALID_ARGUMENT,
    };
    let mut response = Response::new(Body::empty());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(grpc::STATUS, status.into());
    headers.insert("grpc-message", HeaderValue::from_static(detail));
    if let Some(wait) = invitation(error) {
        headers.insert(grpc::PUSHBACK, ceil_millis(wait).into());
        invite_retry(&mut response);
    } else if let Some(wait) = passed_on_wait(error) {
        headers.insert(grpc::PUSHBACK, ceil_millis(wait).into());
    }
    response
}

fn invite_retry(response: &mut Response<Body>) {
    response.headers_mut().insert(SHOULD_RETRY, HeaderValue::from_static("true"));
    response.extensions_mut().insert(NeverRan);
}

/// Lets a handler return a client call's error with `?`: 504 for a timeout, 503 for a refusal, and otherwise 502.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        response(self.outbound(), false).map(axum::body::Body::new)
    }
}

/// `DEADLINE_EXCEEDED` for a timeout, and otherwise `UNAVAILABLE`. The message gives nothing internal away, and
/// [`Error::find`] gets the error back out.
#[cfg(feature = "grpc")]
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let message = error.kind().to_string();
        let mut status = match error.kind() {
            ErrorKind::Timeout => Self::deadline_exceeded(message),
            _ => Self::unavailable(message),
        };
        status.set_source(Arc::new(error));
        status
    }
}
