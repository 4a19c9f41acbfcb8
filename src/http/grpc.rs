//! gRPC as it shows in HTTP headers: statuses, pushback and timeouts.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request};

use super::{CallDeadline, hints, rare_header};
use crate::context::deadline;
use crate::time::{Time, ceil_millis};
use crate::{Health, Verdict};

pub(super) const STATUS: &str = "grpc-status";
pub(super) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const TIMEOUT: &str = "grpc-timeout";

const OK: u16 = 0;
pub(crate) const CANCELLED: u16 = 1;
const UNKNOWN: u16 = 2;
pub(super) const INVALID_ARGUMENT: u16 = 3;
pub(crate) const DEADLINE_EXCEEDED: u16 = 4;
pub(super) const ALREADY_EXISTS: u16 = 6;
pub(super) const PERMISSION_DENIED: u16 = 7;
pub(super) const RESOURCE_EXHAUSTED: u16 = 8;
pub(super) const ABORTED: u16 = 10;
pub(super) const INTERNAL: u16 = 13;
pub(crate) const UNAVAILABLE: u16 = 14;
const DATA_LOSS: u16 = 15;

#[inline]
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    rare_header(headers, "content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// The status of a call that failed, from its headers or trailers.
#[inline]
pub(crate) fn failure(headers: &HeaderMap) -> Option<u16> {
    rare_header(headers, STATUS).and_then(read_failure)
}

fn read_failure(status: &HeaderValue) -> Option<u16> {
    status.to_str().ok()?.parse().ok().filter(|&status| status != OK)
}

pub(super) fn health(status: u16) -> Health {
    match status {
        UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS => Health::Failure,
        CANCELLED | RESOURCE_EXHAUSTED => Health::Neutral,
        _ => Health::Success,
    }
}

/// `pauses` says whether an exhausted quota holds other calls back, as a 429 would.
pub(super) fn verdict(status: u16, headers: &HeaderMap, pauses: bool) -> Verdict {
    let health = health(status);
    let verdict = if health == Health::Success { Verdict::permanent() } else { Verdict::deferred() };
    let verdict = verdict.with_health(health).with_retry(status == UNAVAILABLE);
    let Some(pushback) = headers.get(PUSHBACK) else { return verdict };
    match pushback.to_str().ok().and_then(hints::milliseconds) {
        // In gRPC a pushback that is negative or unreadable means "do not retry".
        None => verdict.decline(),
        Some(wait) if status != RESOURCE_EXHAUSTED => verdict.with_wait(wait),
        Some(wait) if pauses => verdict.with_retry(true).with_pause(wait),
        Some(wait) => verdict.with_retry(true).with_wait(wait),
    }
}

#[inline]
pub(super) fn has_timeout(headers: &HeaderMap) -> bool {
    rare_header(headers, TIMEOUT).is_some()
}

/// Reads `grpc-timeout`: up to eight digits, and a unit.
#[inline]
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = rare_header(headers, TIMEOUT)?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    if digits.len() > 8 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(unit * digits.parse().ok()?)
}

/// The deadline of a call that starts now: its own, or that of the request being served if that is sooner.
pub(crate) fn deadline(headers: &HeaderMap) -> Time {
    let own = timeout(headers).map_or(Time::NEVER, |timeout| Time::now().plus(timeout));
    own.min(deadline::at())
}

/// Fixes the call's deadline, if the caller set a timeout or is serving a request that has one.
///
/// A client's own limits end at the response head, so they are never sent: a server would cut a long stream short at them.
#[inline]
pub(crate) fn fix_deadline<B>(request: &mut Request<B>) {
    if is_grpc(request.headers()) {
        let at = deadline(request.headers());
        if at != Time::NEVER {
            request.extensions_mut().insert(CallDeadline(at));
        }
    }
}

/// Writes what is left of that deadline into an attempt, and returns the deadline.
#[inline]
pub(super) fn write_timeout<B>(request: &mut Request<B>) -> Option<CallDeadline> {
    let &CallDeadline(at) = request.extensions().get()?;
    request.headers_mut().insert(TIMEOUT, timeout_until(at));
    Some(CallDeadline(at))
}

fn timeout_until(at: Time) -> HeaderValue {
    const MOST: u64 = 99_999_999;

    let millis = ceil_millis(at.since(Time::now()));
    let text = match millis {
        ..=MOST => format!("{millis}m"),
        _ if millis.div_ceil(1000) <= MOST => format!("{}S", millis.div_ceil(1000)),
        _ => format!("{}H", millis.div_ceil(3_600_000).min(MOST)),
    };
    HeaderValue::try_from(text).expect("digits and a letter")
}
