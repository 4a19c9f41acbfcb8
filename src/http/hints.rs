//! How long a response asks us to wait.
//!
//! Junk means no hint. Where a header is repeated the longest wait wins, and a number too large to hold is
//! `Duration::MAX`, so that no value leads to an early retry.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::DATE;

use super::Vendor;
use crate::time::duration;

/// Azure's and AWS's counterparts of `Retry-After`. They are more precise, so they come first.
const IN_MILLISECONDS: [&str; 3] = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

pub(super) fn wait(headers: &HeaderMap, vendor: Option<Vendor>) -> Option<Duration> {
    (IN_MILLISECONDS.iter().flat_map(|name| values(headers, name)).filter_map(milliseconds).max())
        .or_else(|| values(headers, "retry-after").filter_map(|value| retry_after(value, headers)).max())
        .or_else(|| from_vendor(headers, vendor?))
        .or_else(|| values(headers, "ratelimit").filter_map(rate_limit).max())
}

fn retry_after(value: &str, headers: &HeaderMap) -> Option<Duration> {
    match httpdate::parse_http_date(value) {
        Ok(date) => Some(until(date, headers)),
        // A proxy may fold repeated headers into one.
        Err(_) => value.split(',').map(|part| seconds(part.trim())).collect::<Option<Vec<_>>>()?.into_iter().max(),
    }
}

/// The IETF `RateLimit` field: the time `t` until each quota with nothing left (`r=0`) renews.
fn rate_limit(value: &str) -> Option<Duration> {
    let policies: sfv::List = sfv::Parser::new(value).parse().ok()?;
    let renewal = |policy: &sfv::ListEntry| {
        let sfv::ListEntry::Item(policy) = policy else { return None };
        let parameter = |name: &str| u64::try_from(i64::from(policy.params.get(name)?.as_integer()?)).ok();
        parameter("t").filter(|_| parameter("r") == Some(0)).map(Duration::from_secs)
    };
    policies.iter().filter_map(renewal).max()
}

fn from_vendor(headers: &HeaderMap, vendor: Vendor) -> Option<Duration> {
    // Vendors send the time of renewal with every response. It is a wait only when nothing remains.
    let renewals = |remaining, reset| {
        let spent = values(headers, remaining).any(|count| count == "0");
        values(headers, reset).filter(move |_| spent)
    };
    match vendor {
        Vendor::GitHub => renewals("x-ratelimit-remaining", "x-ratelimit-reset")
            .filter_map(seconds)
            .map(|unix| SystemTime::UNIX_EPOCH.checked_add(unix).map_or(Duration::MAX, |date| until(date, headers)))
            .max(),
        Vendor::OpenAi => renewals("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests")
            .chain(renewals("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"))
            .filter_map(|reset| match duration::parse(reset) {
                Err(humantime::DurationError::NumberOverflow) => Some(Duration::MAX),
                parsed => parsed.ok(),
            })
            .max(),
        Vendor::Discord => renewals("x-ratelimit-remaining", "x-ratelimit-reset-after").filter_map(seconds).max(),
    }
}

/// Measured on the server's clock where it shows it, since ours may differ by minutes.
fn until(date: SystemTime, headers: &HeaderMap) -> Duration {
    let sent = values(headers, DATE.as_str()).filter_map(|date| httpdate::parse_http_date(date).ok()).min();
    date.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

fn seconds(text: &str) -> Option<Duration> {
    decimal(text, 1.0)
}

pub(super) fn milliseconds(text: &str) -> Option<Duration> {
    decimal(text, 1e3)
}

/// Digits with an optional fraction: no sign, exponent, `inf` or `NaN`.
fn decimal(text: &str, per_second: f64) -> Option<Duration> {
    let number: f64 = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())??;
    Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(Duration::MAX))
}

pub(super) fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}
