//! The edges of a protected handler: the request body on the way in, and its errors on the way out.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::Request;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::http::body::watch_upload;
use crate::http::{Body, CallOptions, FromBody, Rules};
use crate::middleware::dispatch::Dispatch;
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

/// Marks a refusal that comes out of the handler as the handler's own failure: the handler has run.
#[derive(Clone, Debug)]
pub(crate) struct Handler<S>(pub(crate) S);

impl<S, Req> Service<Req> for Handler<S>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = HandlerFuture<S, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        HandlerFuture { inner: Dispatch::shared(&mut self.0, request) }
    }
}

pin_project! {
    pub(crate) struct HandlerFuture<S, Req>
    where
        S: Service<Req>,
    {
        #[pin]
        inner: Dispatch<S, Req>,
    }
}

impl<S, Req> Future for HandlerFuture<S, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mark = |error: Error| if error.kind() == ErrorKind::Inner { error } else { error.outbound() };
        self.project().inner.poll(cx).map_err(mark)
    }
}
