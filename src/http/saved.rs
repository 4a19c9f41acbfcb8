//! What is kept of a request once it has been sent, so that it can be sent again.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Extensions, HeaderName, HeaderValue, Method, Request, Uri, Version};
use http_body::Body as _;

use super::body::{Recording, watch_upload};
use super::{Body, CallOptions, Rules};
use crate::middleware::replay::Echo;
use crate::{StopReason, Verdict};

/// Most requests are sent once, so their copy is a list, which is quicker to fill than a map.
pub(crate) type HeaderList = Vec<(HeaderName, HeaderValue)>;

/// A request without its body.
pub(crate) struct SavedHead {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    version: Version,
    headers: HeaderList,
    extensions: Extensions,
}

impl SavedHead {
    #[inline]
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        Self::reusing(HeaderList::new(), request)
    }

    #[inline(always)]
    fn reusing<B>(mut headers: HeaderList, request: &Request<B>) -> Self {
        headers.reserve_exact(request.headers().len());
        for (name, value) in request.headers() {
            headers.push((name.clone(), value.clone()));
        }
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            headers,
            extensions: request.extensions().clone(),
        }
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> + Clone {
        self.headers.iter().map(|(name, value)| (name, value))
    }

    pub(crate) fn with_body(&self, body: Body) -> Request<Body> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.iter().cloned().collect();
        *request.extensions_mut() = self.extensions.clone();
        request
    }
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
}

enum SavedBody {
    InMemory(Bytes),
    Streaming(Recording),
}

impl SavedRequest {
    /// Readies `request` for its first attempt, and keeps what later ones are made from. `listed` says
    /// whether its path is one of `repeatable_paths`.
    #[inline]
    pub(crate) fn new(rules: &Rules, request: &mut Request<Body>, listed: bool) -> Self {
        Self::reusing(HeaderList::new(), rules, request, listed)
    }

    /// The same, with the headers copied into `list`, which must be empty.
    #[inline(always)]
    pub(crate) fn reusing(list: HeaderList, rules: &Rules, request: &mut Request<Body>, listed: bool) -> Self {
        rules.add_idempotency_key(request);
        watch_upload(request);
        let too_large = known_length(request) > rules.retry.max_replay_body as u64;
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
        let head = SavedHead::reusing(list, request);
        Self { head, body, repeatable, keyed, too_large, one_attempt: rules.one_attempt }
    }

    /// Empties its list of headers, and gives that up for another request to use.
    #[inline]
    pub(crate) fn take_list(&mut self) -> HeaderList {
        self.head.headers.clear();
        std::mem::take(&mut self.head.headers)
    }

    /// Whether it can be sent again even after an attempt that may have run.
    #[inline]
    pub(crate) fn is_always_resendable(&self) -> bool {
        self.repeatable && self.body.is_ok() && !self.too_large && !self.one_attempt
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

/// The least that the body of `request` is known to hold.
#[inline]
fn known_length(request: &Request<Body>) -> u64 {
    if let Some(bytes) = request.body().in_memory() {
        return bytes.len() as u64;
    }
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    request.body().size_hint().lower().max(declared.unwrap_or(0))
}
