//! How long a response asks us to wait, and which calls that wait is for.
//!
//! Junk means no hint. Where a header is repeated the longest wait wins, and a number too large to hold is
//! `Duration::MAX`, so that no value leads to an early retry.

mod scope;
mod standard;
#[cfg(test)]
mod tests;
mod value;
mod vendor;

use std::time::Duration;

use http::HeaderMap;
use http::header::AGE;

pub(crate) use self::scope::{Scope, is_global, scope};
pub(super) use self::value::{milliseconds, values};
use super::Vendor;

/// The wait that the headers of a failed response state.
pub(crate) fn wait(headers: &HeaderMap, vendor: Option<Vendor>) -> Option<Duration> {
    standard::retry_after(headers)
        .or_else(|| vendor::wait(headers, vendor?))
        .or_else(|| standard::spent_quota(headers))
        .or_else(|| standard::spent_quota_by_custom(headers))
}

/// The wait that a failed response states, or else the one that its vendor's documentation asks for.
pub(crate) fn after_failure(status: u16, headers: &HeaderMap, vendor: Option<Vendor>) -> Option<Duration> {
    wait(headers, vendor).or_else(|| vendor::unstated_wait(status, headers, vendor?))
}

/// The wait that a successful response asks for, by saying that nothing is left of a quota.
///
/// `Retry-After` is not read, since on a success it says when to poll that one resource. This runs for every healthy
/// call: with no vendor and no such headers, it costs one look through their names.
#[inline]
pub(crate) fn after_success(headers: &HeaderMap, vendor: Option<Vendor>) -> Option<Duration> {
    let from_vendor = vendor.and_then(|vendor| vendor::wait_after_success(headers, vendor));
    let wait = from_vendor.or_else(|| standard::spent_quota(headers))?;
    // What a cache has stored tells of another time, and perhaps of another caller. Even an age of zero may be a hit.
    if wait.is_zero() || headers.contains_key(AGE) { None } else { Some(wait) }
}

/// Whether a failure has lain in a cache, so that its wait says nothing of other calls.
///
/// An age of zero does not count, since some caches put that on every response that they pass on.
pub(crate) fn is_stale(headers: &HeaderMap) -> bool {
    values(headers, AGE.as_str()).filter_map(value::seconds).any(|age| !age.is_zero())
}
