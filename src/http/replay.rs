//! Sending an HTTP request again.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Request, StatusCode};
use http_body::Body as _;

use super::body::{Recording, watch_upload};
use super::{BeforeRetry, Body, CallOptions, Http, Rules};
use crate::context::journal::Protocol;
use crate::middleware::macros::opaque_debug;
use crate::middleware::replay::{Prepared, Replay};
use crate::{BoxError, StopReason, Verdict};

/// The caller's original request.
pub struct Saved {
    repeatable: bool,
    copy: Result<(Parts, SavedBody), StopReason>,
}

opaque_debug!(Saved);

enum SavedBody {
    InMemory(Bytes),
    Streaming(Recording),
}

impl<B> Replay<Request<B>> for Http
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    const PROTOCOL: Protocol = Protocol::Http;

    type Attempt = Request<Body>;
    type Saved = Saved;

    fn start(&self, request: Request<B>) -> (Request<Body>, Saved) {
        let (rules, mut request) = (self.rules(), request.map(Body::new));
        rules.add_idempotency_key(&mut request);
        watch_upload(&mut request);
        let repeatable = rules.is_repeatable(&request);
        if let Err(reason) = rules.may_retry(&request) {
            return (request, Saved { repeatable, copy: Err(reason) });
        }
        let (head, body) = request.into_parts();
        let (body, saved) = match body.in_memory().cloned() {
            Some(bytes) => (body, SavedBody::InMemory(bytes)),
            None => {
                let (recording, body) = Recording::start(body, rules.retry.max_replay_body);
                (body, SavedBody::Streaming(recording))
            }
        };
        let saved = Saved { repeatable, copy: Ok((head.clone(), saved)) };
        (Request::from_parts(head, body), saved)
    }

    fn check(&self, saved: &Saved, verdict: &Verdict) -> Result<(), StopReason> {
        match saved.copy {
            Err(StopReason::Forbidden) => Err(StopReason::Forbidden),
            _ if verdict.may_have_run() && !saved.repeatable => Err(StopReason::NotRepeatable),
            Err(reason) => Err(reason),
            Ok(_) => Ok(()),
        }
    }

    fn replay(&self, saved: &mut Saved) -> Option<Request<Body>> {
        let (head, body) = saved.copy.as_ref().ok()?;
        let body = match body {
            SavedBody::InMemory(bytes) => Body::from(bytes.clone()),
            SavedBody::Streaming(recording) => recording.replay()?,
        };
        Some(Request::from_parts(head.clone(), body))
    }

    fn prepare(&self, request: Request<Body>, attempt: u32, last: &Verdict) -> Prepared<Request<Body>> {
        let Some(hook) = self.rules().hooks.before_retry.clone() else {
            return Prepared::Now(request);
        };
        let last_status = last.status.and_then(|status| StatusCode::from_u16(status).ok());
        Prepared::Later(hook(BeforeRetry { request, attempt, last_status }))
    }
}

impl Rules {
    /// Whether `request` could be sent a second time, as far as can be told before the first.
    pub(super) fn may_retry(&self, request: &Request<Body>) -> Result<(), StopReason> {
        let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if CallOptions::of(request).no_retry {
            Err(StopReason::Forbidden)
        } else if self.one_attempt {
            Err(StopReason::MaxAttempts)
        } else if request.body().size_hint().lower().max(declared.unwrap_or(0)) > self.retry.max_replay_body as u64 {
            Err(StopReason::NotReplayable)
        } else {
            Ok(())
        }
    }
}
