//! The `tracing` span of one attempt, with the fields of OpenTelemetry's conventions for an HTTP client.
//!
//! A URL's userinfo, path and query can hold secrets, so there is no `url.full`.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU32, Ordering};

use http::{Method, Uri};
use tracing::field::Empty;
use tracing::{Level, Span};

use crate::event::Reporter;
use crate::http::{Incoming, Target};
use crate::{Cause, Error, Verdict};

const TARGET: &str = "seawall::attempt";
/// Below the level of a usual log, whose subscriber would otherwise format the fields of every healthy call.
const LEVEL: Level = Level::DEBUG;

/// Makes the spans of one call.
#[derive(Default)]
pub(super) struct AttemptSpans {
    /// Retries and copies alike are resends.
    sent: AtomicU32,
}

impl AttemptSpans {
    #[inline]
    pub(super) fn start(&self, reporter: &Reporter, method: &Method, target: Target<'_>) -> Span {
        if !tracing::span_enabled!(target: TARGET, LEVEL) {
            return Span::none();
        }
        self.make(reporter, method, target)
    }

    #[inline(never)]
    fn make(&self, reporter: &Reporter, method: &Method, target: Target<'_>) -> Span {
        let resends = self.sent.fetch_add(1, Ordering::Relaxed);
        let is_known = method.is_idempotent() || [Method::POST, Method::PATCH, Method::CONNECT].contains(method);
        // The fields are evaluated only if a subscriber wants the span.
        let uri = LazyCell::new(|| target.to_uri().unwrap_or_default());
        tracing::span!(
            target: TARGET,
            LEVEL,
            "attempt",
            otel.name = if is_known { method.as_str() } else { "HTTP" },
            otel.kind = "client",
            otel.status_code = Empty,
            seawall.policy = reporter.name(),
            http.request.method = if is_known { method.as_str() } else { "_OTHER" },
            http.request.method_original = (!is_known).then(|| method.as_str()),
            http.request.resend_count = (resends > 0).then_some(i64::from(resends)),
            url.scheme = uri.scheme_str(),
            server.address = uri.host().map(|host| host.trim_matches(['[', ']'])),
            server.port = port(&uri).map(i64::from),
            http.response.status_code = Empty,
            "error.type" = Empty,
        )
    }
}

/// Writes how the attempt ended into its span, and closes that.
#[inline]
pub(super) fn finish(span: Span, result: &Result<Incoming, Error>, verdict: &Verdict) {
    if !span.is_disabled() {
        record(&span, result, verdict);
    }
}

#[inline(never)]
fn record(span: &Span, result: &Result<Incoming, Error>, verdict: &Verdict) {
    let head = result.as_ref().ok().map(Incoming::head);
    if let Some(head) = head {
        span.record("http.response.status_code", i64::from(head.status.as_u16()));
    }
    // To OpenTelemetry a 404 is a client's error, whatever a classifier makes of it.
    let cause = match head.and_then(|head| head.cause()) {
        Some(cause) => cause,
        None if head.is_some() && verdict.is_success() => return,
        None => verdict.cause(result.as_ref().err()),
    };
    span.record("otel.status_code", "ERROR");
    match cause {
        Cause::Status(status) => span.record("error.type", status.to_string()),
        _ => span.record("error.type", cause.as_str()),
    };
}

fn port(uri: &Uri) -> Option<u16> {
    match (uri.port_u16(), uri.scheme_str()?) {
        (Some(port), _) => Some(port),
        (None, "http") => Some(80),
        (None, "https") => Some(443),
        (None, _) => None,
    }
}
