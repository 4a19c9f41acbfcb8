//! What is kept of a request once it has been sent, so that it can be sent again.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Extensions, HeaderName, HeaderValue, Method, Request, Uri, Version};
use http_body::Body as _;

use super::body::{Recording, watch_upload};
use super::{Body, CallOptions, Rules};
use crate::middleware::replay::Echo;
use crate::{StopReason, Verdict};

/// A request without its body.
#[derive(Default)]
pub(crate) struct SavedHead {
    method: Method,
    /// `None` stands for the default, which nearly every request through reqwest has, and which is slow to copy.
    uri: Option<Uri>,
    version: Version,
    /// Most requests are sent once, so their copy is a list, which is quicker to fill than a map.
    headers: Vec<(HeaderName, HeaderValue)>,
    extensions: Extensions,
}

impl SavedHead {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let mut head = Self::default();
        head.copy_from(request);
        head
    }

    /// Copies the head of `request` into this one, which must be new or have been cleared.
    #[inline(always)]
    pub(crate) fn copy_from<B>(&mut self, request: &Request<B>) {
        self.method = request.method().clone();
        if !is_default(request.uri()) {
            self.uri = Some(request.uri().clone());
        }
        self.version = request.version();
        self.headers.reserve_exact(request.headers().len());
        for (name, value) in request.headers() {
            self.headers.push((name.clone(), value.clone()));
        }
        if !request.extensions().is_empty() {
            self.extensions = request.extensions().clone();
        }
    }

    /// Drops the URI, the headers and the extensions, but keeps the room for another request's headers.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.uri = None;
        self.headers.clear();
        self.extensions = Extensions::new();
    }

    pub(crate) fn uri(&self) -> &Uri {
        static DEFAULT: LazyLock<Uri> = LazyLock::new(Uri::default);
        self.uri.as_ref().unwrap_or_else(|| &DEFAULT)
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> + Clone {
        self.headers.iter().map(|(name, value)| (name, value))
    }

    pub(crate) fn with_body(&self, body: Body) -> Request<Body> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri().clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.iter().cloned().collect();
        *request.extensions_mut() = self.extensions.clone();
        request
    }
}

#[inline(always)]
fn is_default(uri: &Uri) -> bool {
    uri.authority().is_none() && uri.path() == "/" && uri.query().is_none()
}

/// The caller's original request.
pub(crate) struct SavedRequest {
    pub(crate) head: SavedHead,
    body: Result<SavedBody, StopReason>,
    repeatable: bool,
    /// It has an idempotency key that the peer is taken to honour.
    keyed: bool,
    /// Its body is over `max_replay_body`.
    too_large: bool,
    /// Retries are off. It is kept only if it may have to be sent with a new token.
    one_attempt: bool,
    always_resendable: bool,
}

enum SavedBody {
    InMemory(Bytes),
    Streaming(Recording),
}

impl SavedRequest {
    /// Readies `request` for its first attempt, and keeps what later ones are made from. `listed` says
    /// whether its path is one of `repeatable_paths`.
    ///
    /// A direct call comes here only after its first attempt, so `DirectCall::admit` must make the same changes to its
    /// request, and making them twice must do no harm.
    pub(crate) fn new(rules: &Rules, request: &mut Request<Body>, listed: bool) -> Self {
        rules.add_idempotency_key(request);
        watch_upload(request);
        let too_large = rules.is_too_large_to_replay(request);
        let always_resendable = rules.is_always_resendable(request, listed);
        let body = if CallOptions::of(request).no_retry {
            Err(StopReason::Forbidden)
        } else if rules.one_attempt && rules.hooks.credentials.is_empty() {
            Err(StopReason::MaxAttempts)
        } else if let Some(bytes) = request.body().in_memory() {
            Ok(SavedBody::InMemory(bytes.clone()))
        } else {
            // A stream that is too large to record can still be sent again if none of it was read.
            let limit = if too_large { 0 } else { rules.retry.max_replay_body };
            let (recording, body) = Recording::start(std::mem::take(request.body_mut()), limit);
            *request.body_mut() = body;
            Ok(SavedBody::Streaming(recording))
        };
        let repeatable = rules.is_repeatable_if(request, listed);
        let keyed = !request.method().is_safe() && rules.has_idempotency_key(request);
        let head = SavedHead::of(request);
        Self { head, body, repeatable, keyed, too_large, one_attempt: rules.one_attempt, always_resendable }
    }

    /// See [`Rules::is_always_resendable`].
    #[inline]
    pub(crate) fn is_always_resendable(&self) -> bool {
        self.always_resendable
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.repeatable
    }

    /// Its body, if that was in memory and has been kept.
    pub(crate) fn body_in_memory(&self) -> Option<&Bytes> {
        match &self.body {
            Ok(SavedBody::InMemory(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// Whether it may be sent again after an attempt that ended with `verdict`.
    pub(crate) fn check(&self, verdict: &Verdict) -> Result<(), StopReason> {
        self.check_resend(verdict)?;
        if self.one_attempt { Err(StopReason::MaxAttempts) } else { Ok(()) }
    }

    /// The same, for a resend that is no retry.
    pub(crate) fn check_resend(&self, verdict: &Verdict) -> Result<(), StopReason> {
        match self.body {
            Err(StopReason::Forbidden) => Err(StopReason::Forbidden),
            _ if verdict.may_have_run() && !self.repeatable => Err(StopReason::NotRepeatable),
            Err(reason) => Err(reason),
            // A peer that may have taken in a large body is spared a second one.
            Ok(_) if verdict.may_have_run() && self.too_large => Err(StopReason::NotReplayable),
            Ok(_) => Ok(()),
        }
    }

    /// An exact copy, if one can be made. It cuts off any earlier attempt that is still reading a streaming body.
    pub(crate) fn copy(&self) -> Option<Request<Body>> {
        let body = match self.body.as_ref().ok()? {
            SavedBody::InMemory(bytes) => Body::from(bytes.clone()),
            SavedBody::Streaming(recording) => recording.replay()?,
        };
        Some(self.head.with_body(body))
    }

    /// Whether a retry of it could be answered with [`Echo::AlreadyApplied`].
    pub(crate) fn is_write(&self) -> bool {
        !self.head.method.is_safe()
    }

    /// What `verdict` would say of an earlier attempt that may have run.
    pub(crate) fn echo(&self, verdict: &Verdict) -> Option<Echo> {
        match verdict.status? {
            412 if self.is_write() => Some(Echo::AlreadyApplied),
            409 if self.keyed && !verdict.conclusive => Some(Echo::StillRunning),
            _ => None,
        }
    }
}

impl Rules {
    /// Whether `request` can be sent again even after an attempt that may have run.
    pub(crate) fn is_always_resendable(&self, request: &Request<Body>, listed: bool) -> bool {
        let may_retry = !self.one_attempt && !CallOptions::of(request).no_retry;
        may_retry && self.is_repeatable_if(request, listed) && !self.is_too_large_to_replay(request)
    }

    fn is_too_large_to_replay(&self, request: &Request<Body>) -> bool {
        known_length(request) > self.retry.max_replay_body as u64
    }
}

/// The least that the body of `request` is known to hold.
#[inline]
fn known_length(request: &Request<Body>) -> u64 {
    if let Some(bytes) = request.body().in_memory() {
        return bytes.len() as u64;
    }
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    request.body().size_hint().lower().max(declared.unwrap_or(0))
}
