//! Reading numbers and times from headers.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::DATE;

pub(crate) fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

/// Whether the header `remaining` says that nothing is left.
pub(super) fn is_spent(headers: &HeaderMap, remaining: &str) -> bool {
    values(headers, remaining).any(|count| count.parse() == Ok(0.0))
}

/// Measured on the server's clock where it shows it, since ours may differ by minutes.
pub(super) fn until(date: SystemTime, headers: &HeaderMap) -> Duration {
    let sent = values(headers, DATE.as_str()).filter_map(|date| httpdate::parse_http_date(date).ok()).min();
    date.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

pub(super) fn until_unix_time(since_epoch: Duration, headers: &HeaderMap) -> Duration {
    match SystemTime::UNIX_EPOCH.checked_add(since_epoch) {
        Some(date) => until(date, headers),
        None => Duration::MAX,
    }
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    decimal(text, 1.0)
}

pub(crate) fn milliseconds(text: &str) -> Option<Duration> {
    decimal(text, 1e3)
}

/// Digits with an optional fraction: no sign, exponent, `inf` or `NaN`.
fn decimal(text: &str, per_second: f64) -> Option<Duration> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    let number: f64 = text.parse().ok()?;
    Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(Duration::MAX))
}
