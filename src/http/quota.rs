//! What a client policy reads from a response about quotas, and about whose response it is.

use std::time::Duration;

use http::Request;

use super::{QuotaScope, Redirected, RequestHead, ResponseHead, Rules, Target, hints};
use crate::{Health, Verdict};

/// A sign that a request was turned away only because there were too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Throttle {
    Certain,
    /// nginx answers 503 to requests over its limit, but so does every proxy whose server is down.
    IfMixedWithSuccesses,
}

/// Who a failure came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Responder {
    Origin,
    /// The origin redirected the request there.
    AnotherOrigin,
    /// The client follows redirects, and its error does not say how far it had got.
    Unknown,
}

impl Rules {
    pub(crate) fn throttle(&self, verdict: &Verdict) -> Option<Throttle> {
        let status = verdict.status.filter(|_| self.throttling.enabled && !verdict.is_permanent())?;
        let is_listed = self.throttling.statuses.contains(&status);
        if verdict.health() != Health::Failure {
            return (is_listed || verdict.pause().is_some()).then_some(Throttle::Certain);
        }
        // A failure that the settings or a classifier name as one stays one.
        let is_default_failure = status >= 500 && self.failure_statuses.is_none();
        (is_listed && is_default_failure).then_some(Throttle::IfMixedWithSuccesses)
    }

    /// `response` is `None` for an error. `follows_redirects` is what the client does unless the settings say otherwise.
    pub(crate) fn responder(&self, response: Option<ResponseHead<'_>>, follows_redirects: bool) -> Responder {
        match response {
            _ if self.count_retries => Responder::Origin,
            Some(response) if response.extensions.get() == Some(&Redirected::ToAnotherOrigin) => {
                Responder::AnotherOrigin
            }
            None if self.retry.follows_redirects.unwrap_or(follows_redirects) => Responder::Unknown,
            _ => Responder::Origin,
        }
    }

    /// Which of its credential's quotas a request to `target` draws on, if the peer is known to have several.
    #[inline(always)]
    pub(crate) fn quota_scope<B>(&self, request: &Request<B>, target: Target<'_>) -> Option<QuotaScope> {
        if let Some(quota_by) = &self.hooks.quota
            && let Some(name) = quota_by(&RequestHead::of(request))
        {
            return Some(QuotaScope::named([name.as_str()]));
        }
        let vendor = self.retry_after.vendor.filter(|_| self.retry_after.scoped == Some(true))?;
        hints::scope(Some(vendor), request.method(), target.path())
    }

    /// Whether the wait that `response` asks for is for all of a credential's quotas.
    pub(crate) fn pauses_all_quotas(&self, response: ResponseHead<'_>) -> bool {
        hints::is_global(response.status.as_u16(), response.headers, self.retry_after.vendor)
    }

    /// The pause that a success asks for, by saying that it has used up the quota.
    #[inline]
    pub(crate) fn wait_after_success(&self, response: ResponseHead<'_>) -> Option<Duration> {
        if self.retry_after.pause_when_spent != Some(true) {
            return None;
        }
        hints::after_success(response.headers, self.retry_after.vendor)
    }
}
