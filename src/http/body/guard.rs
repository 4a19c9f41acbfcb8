//! Response bodies that carry a permit or a breaker entry to their end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::Frame;

use super::{Body, NextFrame, forward_size};
use crate::breaker::Recorded;
use crate::bulkhead::Permit;
use crate::http::{CallDeadline, grpc};
use crate::middleware::attach::Attach;
use crate::time::Time;
use crate::{BoxError, Error, Health};

/// A call is not over until its response body ends, fails or is dropped. The `for_http` constructors supply it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UntilBodyEnds;

/// Something that a body holds until its end.
pub trait Guard: Send + Unpin + 'static {
    /// The body ended in a way that the peer is to blame for.
    fn broken(self);
}

impl Guard for Permit {
    fn broken(self) {}
}

impl Guard for Recorded {
    fn broken(self) {
        self.fail();
    }
}

impl<B, G: Guard> Attach<Response<B>, G> for UntilBodyEnds
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Output = Response<Body>;

    /// The guard goes in the body and not the extensions, which reqwest drops when it streams a response.
    #[inline]
    fn attach(self, response: Response<B>, guard: impl FnOnce() -> Option<G>) -> Response<Body> {
        let response = response.map(Body::new);
        let Some(guard) = response.body().in_memory().is_none().then(guard).flatten() else { return response };
        let excused_from = response.extensions().get().map_or(Time::NEVER, |&CallDeadline(at)| at);
        response.map(|body| Body::streaming(Guarded { body, guard: Some(guard), excused_from }))
    }

    fn reports_error(response: &Response<Body>) -> bool {
        response.status().as_u16() >= 400 || grpc::failure(response.headers()).is_some()
    }
}

struct Guarded<G> {
    body: Body,
    guard: Option<G>,
    excused_from: Time,
}

impl<G: Guard> http_body::Body for Guarded<G> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let frame = ready!(self.body.poll_next(cx));
        let broken = match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => None,
            Some(Ok(frame)) => Some(reports_failure(frame)),
            Some(Err(error)) => Some(!Error::find(&**error).is_some_and(Error::is_excused)),
            None => Some(false),
        };
        if let Some(guard) = self.guard.take_if(|_| broken.is_some())
            && broken == Some(true)
            && Time::now() < self.excused_from
        {
            guard.broken();
        }
        Poll::Ready(frame)
    }

    forward_size!();
}

fn reports_failure(frame: &Frame<Bytes>) -> bool {
    frame.trailers_ref().and_then(grpc::failure).is_some_and(|status| grpc::health(status) == Health::Failure)
}
