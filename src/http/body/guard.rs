//! Response bodies that carry a permit or a breaker entry to their end.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::Frame;

use super::{Body, NextFrame, forward_size};
use crate::breaker::Recorded;
use crate::bulkhead::Permit;
use crate::http::{CallDeadline, ResponseHead, grpc};
use crate::middleware::attach::Attach;
use crate::time::Time;
use crate::{BoxError, Error, Health};

/// A call is not over until its response body ends, fails or is dropped. The `for_http` constructors supply it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UntilBodyEnds;

/// What a body holds until its end.
#[derive(Debug, Default)]
pub struct Guards {
    /// Turned into a failure if the body ends in a way that the peer is to blame for.
    pub(crate) recorded: Option<Recorded>,
    pub(crate) permit: Option<Permit>,
}

impl From<Permit> for Guards {
    fn from(permit: Permit) -> Self {
        Self { recorded: None, permit: Some(permit) }
    }
}

impl From<Recorded> for Guards {
    fn from(recorded: Recorded) -> Self {
        Self { recorded: Some(recorded), permit: None }
    }
}

impl Guards {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.recorded.is_none() && self.permit.is_none()
    }

    /// Gives them to the body of `response`, unless that has ended already.
    #[inline]
    pub(crate) fn attach(self, response: Response<Body>) -> Response<Body> {
        if self.is_empty() || response.body().in_memory().is_some() {
            return response;
        }
        self.around(response).map(Body::streaming)
    }

    /// They go in the body and not the extensions, which reqwest drops when it streams a response.
    #[inline]
    pub(crate) fn around<B>(self, response: Response<B>) -> Response<Guarded<B>> {
        let excused_from = response.extensions().get().map_or(Time::NEVER, |&CallDeadline(at)| at);
        response.map(|body| Guarded { body, guards: self, excused_from })
    }
}

impl<B, G: Into<Guards>> Attach<Response<B>, G> for UntilBodyEnds
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Output = Response<Body>;

    #[inline]
    fn attach(self, response: Response<B>, guard: impl FnOnce() -> Option<G>) -> Response<Body> {
        let response = response.map(Body::new);
        if response.body().in_memory().is_some() {
            return response;
        }
        guard().map(Into::into).unwrap_or_default().attach(response)
    }

    fn reports_error(response: &Response<Body>) -> bool {
        ResponseHead::of(response).reports_error()
    }
}

pub(crate) struct Guarded<B> {
    body: B,
    guards: Guards,
    /// The caller's own deadline. A body that breaks from then on is not the peer's fault.
    excused_from: Time,
}

impl<B> Guarded<B> {
    fn end(&mut self, broken: bool) {
        if let Some(recorded) = mem::take(&mut self.guards).recorded
            && broken
            && Time::now() < self.excused_from
        {
            recorded.fail();
        }
    }
}

impl<B> http_body::Body for Guarded<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let frame: Option<Result<_, BoxError>> = ready!(Pin::new(&mut self.body).poll_frame(cx).map_err(Into::into));
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => {}
            Some(Ok(frame)) => self.end(reports_failure(frame)),
            Some(Err(error)) => self.end(!Error::find(&**error).is_some_and(Error::is_excused)),
            None => self.end(false),
        }
        Poll::Ready(frame)
    }

    forward_size!();
}

fn reports_failure(frame: &Frame<Bytes>) -> bool {
    frame.trailers_ref().and_then(grpc::failure).is_some_and(|status| grpc::health(status) == Health::Failure)
}
