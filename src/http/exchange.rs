//! The innermost step of a client: one request out, and one response head back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::{BodyLimits, Buffering, Shortfall, is_event_stream};
use super::server::NeverRan;
use super::{Body, CallDeadline, CallOptions, Http, grpc};
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::time::ceil_millis;
use crate::{BoxError, Error, time_left};

/// Writes the time left into each request, and puts the body limits on each response.
///
/// It is always ready, so that readying the client counts against the deadline.
#[derive(Clone, Debug)]
pub struct Exchange<S> {
    pub(crate) inner: S,
    pub(crate) http: Http,
}

impl<S, B, R> Service<Request<B>> for Exchange<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ExchangeFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let rules = self.http.rules();
        if let Some(name) = &rules.timeout.deadline_header
            && let Some(left) = time_left()
        {
            // Rounded up, so that we give up before the server does and its 504 is not held against it.
            request.headers_mut().insert(name, ceil_millis(left).into());
        }
        let deadline = grpc::write_timeout(&mut request);
        let (limits, buffer_up_to) = (rules.body_limits(CallOptions::of(&request)), rules.retry.buffer_response);
        ExchangeFuture {
            head: Dispatch::shared(&mut self.inner, request),
            deadline,
            limits,
            buffer_up_to,
            buffering: None,
        }
    }
}

pin_project! {
    pub struct ExchangeFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        head: Dispatch<S, Request<B>>,
        deadline: Option<CallDeadline>,
        limits: Option<Box<BodyLimits>>,
        buffer_up_to: Option<usize>,
        buffering: Option<Box<(Response<()>, Buffering)>>,
    }
}

opaque_debug!(ExchangeFuture<S, B> where S: Service<Request<B>>);

impl<S, B, R> Future for ExchangeFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(buffering) = this.buffering {
            return poll_whole(buffering, cx);
        }
        let mut response = ready!(this.head.poll(cx))?.map(Body::new);
        // A server in this process vouches only for its own handler, not for whoever passes its response on.
        response.extensions_mut().remove::<NeverRan>();
        if let Some(deadline) = *this.deadline {
            response.extensions_mut().insert(deadline);
        }
        if let Some(limits) = this.limits.take() {
            response = response.map(|body| limits.apply(body));
        }
        match *this.buffer_up_to {
            Some(limit) if may_buffer(&response) => {
                let (head, body) = response.into_parts();
                let buffering = Box::new((Response::from_parts(head, ()), Buffering::new(body, limit)));
                poll_whole(this.buffering.insert(buffering), cx)
            }
            _ => Poll::Ready(Ok(response)),
        }
    }
}

/// The head of an error says whether and when to retry, and must not be lost with its body.
fn may_buffer(response: &Response<Body>) -> bool {
    response.status().as_u16() < 400 && !is_event_stream(response.headers()) && !grpc::is_grpc(response.headers())
}

/// Reads the body within the attempt, so that one which is cut short can be retried.
fn poll_whole(
    (head, body): &mut (Response<()>, Buffering),
    cx: &mut Context<'_>,
) -> Poll<Result<Response<Body>, Error>> {
    let body = ready!(body.poll(cx));
    Poll::Ready(match body.shortfall {
        Some(Shortfall::Failed(error)) => Err(error.into()),
        _ => Ok(std::mem::take(head).map(|()| body.into_body())),
    })
}
