//! The rate-limit headers of particular APIs.
//!
//! Vendors send the time of renewal with every response. It is a wait only when nothing remains.

use std::time::Duration;

use http::HeaderMap;

use super::value::{is_spent, seconds, until, until_unix_time, values};
use crate::http::Vendor;
use crate::time::{duration, scale};

/// GitHub's and Discord's count of the requests that are left.
pub(super) const REMAINING: &str = "x-ratelimit-remaining";

/// What GitHub asks for after a rate limit that states no wait.
const GITHUB_WAIT: Duration = Duration::from_secs(60);

/// The headers of a quota that refills steadily. `reset` is when it is full, and a call can go long before that.
struct Bucket {
    limit: &'static str,
    remaining: &'static str,
    reset: &'static str,
    /// How much of it the next call is taken to need.
    cost: u32,
}

/// The size of the next call is unknown. Anthropic rounds what remains to thousands, so less could not be seen.
const TOKENS: u32 = 1000;

macro_rules! bucket {
    ($before:literal, $after:literal, $cost:expr) => {
        Bucket {
            limit: concat!($before, "limit", $after),
            remaining: concat!($before, "remaining", $after),
            reset: concat!($before, "reset", $after),
            cost: $cost,
        }
    };
}

const OPENAI: [Bucket; 3] = [
    bucket!("x-ratelimit-", "-requests", 1),
    bucket!("x-ratelimit-", "-tokens", TOKENS),
    bucket!("x-ratelimit-", "-project-tokens", TOKENS),
];

const ANTHROPIC: [Bucket; 4] = [
    bucket!("anthropic-ratelimit-requests-", "", 1),
    bucket!("anthropic-ratelimit-tokens-", "", TOKENS),
    bucket!("anthropic-ratelimit-input-tokens-", "", TOKENS),
    bucket!("anthropic-ratelimit-output-tokens-", "", TOKENS),
];

impl Bucket {
    /// The part of `until_full` that it takes to refill enough for one call. `None` if the bucket's size is not given.
    fn until_next_call(&self, until_full: Duration, headers: &HeaderMap) -> Option<Duration> {
        let limit = values(headers, self.limit).filter_map(|limit| limit.parse::<u64>().ok()).min()?;
        let share = f64::from(self.cost) / limit as f64;
        (limit > 0).then(|| scale(until_full, share.min(1.0)))
    }
}

/// The wait after a failure.
pub(super) fn wait(headers: &HeaderMap, vendor: Vendor) -> Option<Duration> {
    match vendor {
        Vendor::GitHub => {
            let reset = resets(headers, REMAINING, "x-ratelimit-reset").filter_map(seconds).max()?;
            Some(until_unix_time(reset, headers))
        }
        Vendor::Discord => resets(headers, REMAINING, "x-ratelimit-reset-after").filter_map(seconds).max(),
        Vendor::OpenAi => OPENAI.iter().filter_map(|bucket| openai_until_full(bucket, headers)).max(),
        Vendor::Anthropic => ANTHROPIC.iter().filter_map(|bucket| anthropic_wait(bucket, headers)).max(),
    }
}

/// The wait after a success that used the last of a quota.
pub(super) fn wait_after_success(headers: &HeaderMap, vendor: Vendor) -> Option<Duration> {
    if vendor != Vendor::OpenAi {
        return wait(headers, vendor);
    }
    // Nothing has been refused yet, so there is no reason to wait for the whole quota.
    let until_next_call = |bucket: &Bucket| {
        let until_full = openai_until_full(bucket, headers)?;
        Some(bucket.until_next_call(until_full, headers).unwrap_or(until_full))
    };
    OPENAI.iter().filter_map(until_next_call).max()
}

/// The wait that a vendor's documentation asks for where the headers state none.
pub(super) fn unstated_wait(status: u16, headers: &HeaderMap, vendor: Vendor) -> Option<Duration> {
    // Only its body tells any other 403 from a missing permission, which no wait would mend.
    let is_rate_limit = status == 429 || (status == 403 && is_spent(headers, REMAINING));
    (vendor == Vendor::GitHub && is_rate_limit).then_some(GITHUB_WAIT)
}

fn openai_until_full(bucket: &Bucket, headers: &HeaderMap) -> Option<Duration> {
    let parse = |reset| match duration::parse(reset) {
        Err(humantime::DurationError::NumberOverflow) => Some(Duration::MAX),
        parsed => parsed.ok(),
    };
    resets(headers, bucket.remaining, bucket.reset).filter_map(parse).max()
}

fn anthropic_wait(bucket: &Bucket, headers: &HeaderMap) -> Option<Duration> {
    let dates = resets(headers, bucket.remaining, bucket.reset);
    let full_at = dates.filter_map(|date| humantime::parse_rfc3339(date).ok()).max()?;
    bucket.until_next_call(until(full_at, headers), headers)
}

/// The values of `reset`, if `remaining` says that nothing is left.
fn resets<'a>(headers: &'a HeaderMap, remaining: &str, reset: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
    is_spent(headers, remaining).then(|| values(headers, reset)).into_iter().flatten()
}
