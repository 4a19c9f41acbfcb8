//! The headers that mean the same whoever sends them.

use std::time::Duration;

use http::HeaderMap;

use super::value::{is_spent, milliseconds, seconds, until, until_unix_time, values};

/// Azure's and AWS's counterparts of `Retry-After`. They are more precise, so they come first.
const IN_MILLISECONDS: [&str; 3] = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

const RATE_LIMIT: &str = "ratelimit";
const REMAINING: &str = "ratelimit-remaining";

/// The names that the IETF drafts give to what is left of a quota and to the seconds until it renews: those of draft 12,
/// and those of the drafts since 8.
const PARAMETERS: [(&str, &str); 2] = [("a", "w"), ("r", "t")];

/// What is left of a quota and when it renews, as most APIs spell them. No standard defines these.
const CUSTOMARY: [(&str, &str); 3] = [
    ("x-ratelimit-remaining", "x-ratelimit-reset-after"),
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
];

/// A reset is a number of seconds or a Unix time. No quota lasts this long (31 years), and no clock shows less (2001).
const EARLIEST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let precise = IN_MILLISECONDS.into_iter().flat_map(|name| values(headers, name)).filter_map(milliseconds).max();
    precise.or_else(|| values(headers, "retry-after").filter_map(|value| date_or_seconds(value, headers)).max())
}

fn date_or_seconds(value: &str, headers: &HeaderMap) -> Option<Duration> {
    if let Ok(date) = httpdate::parse_http_date(value) {
        return Some(until(date, headers));
    }
    // A proxy may fold repeated headers into one.
    value.split(',').try_fold(Duration::ZERO, |longest, part| Some(longest.max(seconds(part.trim())?)))
}

/// The time until each quota with nothing left renews, by any draft of the IETF's `RateLimit` fields.
#[inline]
pub(super) fn spent_quota(headers: &HeaderMap) -> Option<Duration> {
    let has_fields = headers.keys().any(|name| matches!(name.as_str(), RATE_LIMIT | REMAINING));
    if has_fields { read_spent_quota(headers) } else { None }
}

/// The same by the customary headers. They have no agreed meaning, so they are believed only beside a failure.
pub(super) fn spent_quota_by_custom(headers: &HeaderMap) -> Option<Duration> {
    CUSTOMARY.into_iter().find_map(|(remaining, reset)| separate_fields(headers, remaining, reset))
}

fn read_spent_quota(headers: &HeaderMap) -> Option<Duration> {
    // Parsing allocates, and a field that holds no zero has no spent quota.
    let fields = values(headers, RATE_LIMIT).filter(|field| field.contains("=0"));
    let combined = fields.filter_map(|field| list_of_quotas(field).or_else(|| dictionary(field))).max();
    combined.or_else(|| separate_fields(headers, REMAINING, "ratelimit-reset"))
}

/// Since draft 8: `RateLimit: "day";r=900;t=5000, "burst";r=0;t=2`.
fn list_of_quotas(field: &str) -> Option<Duration> {
    let quotas: sfv::List = sfv::Parser::new(field).parse().ok()?;
    let renewal = |quota: &sfv::ListEntry| {
        let parameters = &item(quota)?.params;
        PARAMETERS.into_iter().find_map(|(left, renews)| wait_if_spent(parameters.get(left)?, parameters.get(renews)?))
    };
    quotas.iter().filter_map(renewal).max()
}

/// Draft 7: `RateLimit: limit=100, remaining=0, reset=7`.
fn dictionary(field: &str) -> Option<Duration> {
    let members: sfv::Dictionary = sfv::Parser::new(field).parse().ok()?;
    let left = item(members.get("remaining")?)?;
    let renews = item(members.get("reset")?)?;
    wait_if_spent(&left.bare_item, &renews.bare_item)
}

/// Up to draft 6: `RateLimit-Remaining: 0` and `RateLimit-Reset: 7`.
fn separate_fields(headers: &HeaderMap, remaining: &str, reset: &str) -> Option<Duration> {
    if !is_spent(headers, remaining) {
        return None;
    }
    values(headers, reset).filter_map(|reset| until_reset(reset, headers)).max()
}

/// Reads a date, or a number. Its size tells seconds from now from a Unix time, and that from one in milliseconds.
fn until_reset(reset: &str, headers: &HeaderMap) -> Option<Duration> {
    let Some(number) = seconds(reset) else {
        let date = httpdate::parse_http_date(reset).ok().or_else(|| humantime::parse_rfc3339(reset).ok())?;
        return Some(until(date, headers));
    };
    if number < EARLIEST_UNIX_TIME || number == Duration::MAX {
        Some(number)
    } else if number / 1000 < EARLIEST_UNIX_TIME {
        Some(until_unix_time(number, headers))
    } else {
        Some(until_unix_time(number / 1000, headers))
    }
}

fn item(entry: &sfv::ListEntry) -> Option<&sfv::Item> {
    match entry {
        sfv::ListEntry::Item(item) => Some(item),
        sfv::ListEntry::InnerList(_) => None,
    }
}

fn wait_if_spent(left: &sfv::BareItem, renews: &sfv::BareItem) -> Option<Duration> {
    let count = |item: &sfv::BareItem| u64::try_from(i64::from(item.as_integer()?)).ok();
    if count(left)? > 0 {
        return None;
    }
    count(renews).map(Duration::from_secs)
}
