//! The copies of a request that hedges and fallbacks make, and the responses that fallbacks and chaos make up.

use std::any::Any;

use bytes::Bytes;
use http::header::UPGRADE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

use super::dead_letter::{Kept, Redriven};
use super::{Body, CallOptions, Http};
use crate::chaos::InjectResponse;
use crate::context::journal::{self, Protocol};
use crate::fallback::{Standby, Substitute};
use crate::hedge::CopyRequest;
use crate::receipt::Stored;
use crate::{Attempts, BoxError, Error, Fallback};

const FALLBACK: HeaderName = HeaderName::from_static("seawall-fallback");

/// A [`Fallback`] for the presets and for `FallbackLayer::for_http`.
pub type HttpFallback = Fallback<Request<Body>, Response<Body>>;

/// Whether a response came from a fallback, in this process or in the server that sent it. Such a response has the
/// header `seawall-fallback: true`.
pub fn is_fallback(headers: &HeaderMap) -> bool {
    headers.contains_key(FALLBACK)
}

impl HttpFallback {
    /// Answers with a copy of `response`.
    ///
    /// ```
    /// let fallback = seawall::Fallback::response(http::Response::new("[]"));
    /// let layer = seawall::ClientLayer::default().fallback(fallback);
    /// ```
    pub fn response(response: Response<impl Into<Bytes>>) -> Self {
        let response: Response<Bytes> = response.map(Into::into);
        Self::from_fn(move |_| std::future::ready(Ok(response.clone().map(Body::from))))
    }
}

/// The body, if all of it is at hand.
fn in_memory<B: http_body::Body + 'static>(body: &B) -> Option<Bytes> {
    let ours = (body as &dyn Any).downcast_ref().and_then(Body::in_memory).cloned();
    ours.or_else(|| body.is_end_stream().then(Bytes::new))
}

fn with_body<B>(request: &Request<B>, body: Bytes) -> Request<Body> {
    let mut copy = Request::new(body.into());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

impl CopyRequest<Request<Body>> for Http {
    fn twin(&self, request: &Request<Body>) -> Option<Request<Body>> {
        let options = CallOptions::of(request);
        let is_read = request.method().is_safe() && !request.headers().contains_key(UPGRADE);
        let wanted = options.hedge.unwrap_or(is_read && !options.no_retry && options.repeatable != Some(false));
        in_memory(request.body()).filter(|_| wanted).map(|body| with_body(request, body))
    }
}

impl<B, R> Substitute<Request<B>, Response<R>, Request<Body>, Response<Body>> for Http
where
    B: http_body::Body + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Response<Body>;

    fn standby(&self, request: &Request<B>) -> Option<Standby<Request<Body>>> {
        // A made-up success would pass for a delivery, and the record would be removed.
        if request.extensions().get::<Redriven>().is_some() || journal::redriven_from(Protocol::Http).is_some() {
            return None;
        }
        let (body, repeatable) = (in_memory(request.body()), self.rules().is_repeatable(request));
        Some(Standby { whole: body.is_some(), repeatable, request: with_body(request, body.unwrap_or_default()) })
    }

    fn stored(response: &Response<R>) -> Option<&Stored> {
        response.extensions().get().map(|Kept(stored)| stored)
    }

    fn real(response: Response<R>) -> Response<Body> {
        response.map(Body::new)
    }

    fn substitute(mut answer: Response<Body>, failure: Result<Response<R>, Error>) -> Response<Body> {
        let (attempts, kept) = match failure {
            Ok(response) => (Attempts::of(response.extensions()), response.extensions().get().cloned()),
            Err(error) => (error.attempts(), error.stored().cloned().map(Kept)),
        };
        answer.headers_mut().insert(FALLBACK, HeaderValue::from_static("true"));
        answer.extensions_mut().insert(attempts);
        if let Some(kept) = kept {
            answer.extensions_mut().insert(kept);
        }
        answer
    }
}

impl<R> InjectResponse<Response<R>> for Http
where
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Response<Body>;

    fn real(response: Response<R>) -> Response<Body> {
        response.map(Body::new)
    }

    fn forged(&self) -> Option<Response<Body>> {
        let mut response = Response::new(Body::from("a failure injected by chaos"));
        *response.status_mut() = StatusCode::from_u16(self.rules().chaos_status?).ok()?;
        Some(response)
    }
}
