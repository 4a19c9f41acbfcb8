//! The edges of a protected handler: the request body on the way in, and its errors on the way out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;

use crate::http::body::watch_upload;
use crate::http::{Body, CallOptions, FromBody, Rules};
use crate::{BoxError, Error, ErrorKind};

/// Puts the body limits on `request`, and lets a breaker see whether the caller stalled it.
#[inline]
pub(crate) fn watch_request_body<B: FromBody>(rules: &Rules, request: Request<B>) -> Request<B> {
    if request.body().is_end_stream() {
        return request;
    }
    let mut request = match rules.body_limits(CallOptions::of(&request)) {
        Some(limits) => request.map(|body| limits.apply(Body::new(body))),
        None => request.map(Body::new),
    };
    watch_upload(&mut request);
    request.map(B::from_body)
}

/// Marks a refusal or a timeout that comes out of the handler as the handler's own failure: the handler has run.
#[inline]
pub(crate) fn from_handler<F>(future: F) -> HandlerFuture<F> {
    HandlerFuture { future }
}

pin_project! {
    pub(crate) struct HandlerFuture<F> {
        #[pin]
        future: F,
    }
}

impl<F, R> Future for HandlerFuture<F>
where
    F: Future<Output = Result<Response<R>, Error>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(self.project().future.poll(cx)) {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) if error.kind() == ErrorKind::Inner => Err(error),
            Err(error) => Err(error.outbound()),
        })
    }
}
