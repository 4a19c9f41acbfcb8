//! The time limits of an HTTP call.

use std::time::Duration;

use http::Request;

use super::body::BodyLimits;
use super::{Body, CallOptions, Http, Rules, grpc, hints};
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
        let (rules, headers) = (self.0.rules(), request.headers());
        let header = rules.timeout.deadline_header.as_ref().and_then(|name| headers.get(name)?.to_str().ok());
        let asked = [
            (header.and_then(hints::milliseconds), "timeout.deadline_header"),
            (grpc::timeout(headers), "grpc-timeout"),
        ];
        asked.into_iter().fold(rules.total(CallOptions::of(request)), |limit, (asked, setting)| match asked {
            Some(duration) if duration < limit.duration => Limit { duration, setting, excused: true },
            _ => limit,
        })
    }
}

/// `timeout.attempt`, or a third of the total if there can be further attempts.
#[derive(Clone, Debug)]
pub(crate) struct AttemptLimit(pub(crate) Http);

impl Limits<Request<Body>> for AttemptLimit {
    #[inline]
    fn limit(&self, request: &Request<Body>) -> Limit {
        let (rules, options) = (self.0.rules(), CallOptions::of(request));
        let total = rules.total(options);
        let limit = rules.limit(options.attempt, rules.attempt_timeout, "timeout.attempt");
        // A caller who lifts the total for a long poll means the attempt too.
        if options.attempt.is_some() || (rules.attempt_timeout.is_some() && total.duration <= rules.timeout.total) {
            return limit;
        }
        let divisible =
            total.duration != Duration::MAX && rules.is_repeatable(request) && rules.may_retry(request).is_ok();
        let share = (total.duration / 3).max(rules.attempt_timeout.unwrap_or_default());
        Limit { duration: if divisible { share } else { Duration::MAX }, setting: limit.setting, ..total }
    }
}
