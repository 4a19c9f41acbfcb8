//! The time limits of an HTTP call.

use std::time::Duration;

use http::Request;

use super::body::BodyLimits;
use super::{CallOptions, Http, Rules, grpc, hints};
use crate::context::deadline::Limit;
use crate::time::Time;
use crate::timeout::Limits;

/// When the caller wants the whole call to end, body included. A body that breaks from then on is not the peer's fault.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallDeadline(pub(crate) Time);

impl Rules {
    /// The caller's choice if it made one, or else the policy's.
    fn limit(&self, chosen: Option<Duration>, configured: Option<Duration>, setting: &'static str) -> Limit {
        let configured = configured.filter(|_| self.timeout.enabled).unwrap_or(Duration::MAX);
        Limit { duration: chosen.unwrap_or(configured), setting, excused: chosen.is_some() }
    }

    fn total(&self, options: &CallOptions) -> Limit {
        self.limit(options.total, Some(self.timeout.total), "timeout.total")
    }

    /// `timeout.total`, or less if the request's headers ask for less.
    #[inline]
    pub(crate) fn total_limit<B>(&self, request: &Request<B>) -> Limit {
        let headers = request.headers();
        let mut limit = self.total(CallOptions::of(request));
        let mut shorten = |asked: Option<Duration>, setting| {
            if let Some(duration) = asked.filter(|&asked| asked < limit.duration) {
                limit = Limit { duration, setting, excused: true };
            }
        };
        let header = self.timeout.deadline_header.as_ref().and_then(|name| headers.get(name)?.to_str().ok());
        shorten(header.and_then(hints::milliseconds), "timeout.deadline_header");
        shorten(grpc::timeout(headers), "grpc-timeout");
        limit
    }

    /// `timeout.attempt`, or a third of the total if an attempt that is cut short `is_resendable`.
    #[inline]
    pub(crate) fn attempt_limit(&self, options: &CallOptions, is_resendable: bool) -> Limit {
        let total = self.total(options);
        let limit = self.limit(options.attempt, self.attempt_timeout, "timeout.attempt");
        // A caller who lifts the total for a long poll means the attempt too.
        if options.attempt.is_some() || (self.attempt_timeout.is_some() && total.duration <= self.timeout.total) {
            return limit;
        }
        let share = (total.duration / 3).max(self.attempt_timeout.unwrap_or_default());
        let duration = if is_resendable && total.duration != Duration::MAX { share } else { Duration::MAX };
        Limit { duration, setting: limit.setting, ..total }
    }

    #[inline]
    pub(crate) fn body_limits(&self, options: &CallOptions) -> Option<Box<BodyLimits>> {
        let idle = self.limit(options.body_idle, self.timeout.body_idle, "timeout.body_idle");
        let total = self.limit(options.body_total, self.timeout.body_total, "timeout.body_total");
        (idle.duration.min(total.duration) != Duration::MAX)
            .then(|| Box::new(BodyLimits { idle, total, reporter: self.reporter.clone() }))
    }
}

/// `timeout.total`, or less if the request's headers ask for less.
#[derive(Clone, Debug)]
pub struct TotalLimit(pub(crate) Http);

impl<B> Limits<Request<B>> for TotalLimit {
    #[inline]
    fn limit(&self, request: &Request<B>) -> Limit {
        self.0.rules().total_limit(request)
    }
}
