//! Which HTTP requests may be copied while they run.

use http::Request;
use http::header::UPGRADE;

use super::{Body, CallOptions, Http, SavedHead};
use crate::hedge::CopyRequest;

/// Whether a copy of `request` may run beside it. Its body must be in memory too.
#[inline]
pub(crate) fn may_hedge<B>(request: &Request<B>) -> bool {
    let options = CallOptions::of(request);
    let is_read = request.method().is_safe() && !request.headers().contains_key(UPGRADE);
    options.hedge.unwrap_or(is_read && !options.no_retry && options.repeatable != Some(false))
}

impl CopyRequest<Request<Body>> for Http {
    fn copy(&self, request: &Request<Body>) -> Option<Request<Body>> {
        let body = request.body().in_memory().filter(|_| may_hedge(request))?;
        Some(SavedHead::of(request).with_body(body.clone().into()))
    }
}
