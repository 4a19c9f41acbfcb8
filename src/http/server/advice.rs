//! What a failed response tells its caller about trying again.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Response, StatusCode};

use super::problem::{self, NeverRan};
use crate::Health;
use crate::context::call;
use crate::http::classify::{SHOULD_RETRY, STRIPE_SHOULD_RETRY};
use crate::http::{Body, grpc};
use crate::time::{Time, ceil_millis};

/// Tells the caller of a handler that failed how long a call inside the handler was told to wait.
pub(super) fn pass_wait_on(response: &mut Response<Body>) {
    let wait = call::downstream().retry_at.since(Time::now());
    let status = response.status();
    if wait.is_zero() || wait == Duration::MAX {
        return;
    }
    if grpc::failure(response.headers()).is_some_and(|status| grpc::health(status) != Health::Success) {
        response.headers_mut().entry(grpc::PUSHBACK).or_insert(ceil_millis(wait).into());
    } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().entry(RETRY_AFTER).or_insert(problem::whole_seconds(wait).into());
    }
}

/// Leaves only advice on retrying that is true of this server. `is_idempotent` is said of the request's method.
pub(super) fn advise(response: &mut Response<Body>, is_idempotent: bool) {
    if response.extensions().get::<NeverRan>().is_some() {
        return;
    }
    let headers = response.headers_mut();
    for name in [SHOULD_RETRY, STRIPE_SHOULD_RETRY] {
        if headers.get_all(&name).iter().any(|advice| !advice.as_bytes().eq_ignore_ascii_case(b"false")) {
            headers.remove(name);
        }
    }
    let has_failed = response.status().is_server_error()
        || grpc::failure(response.headers()).is_some_and(|status| grpc::health(status) == Health::Failure);
    let would_multiply_retries = has_failed && call::downstream().exhausted;
    if would_multiply_retries || (!is_idempotent && may_hide_work(response.status())) {
        forbid_retry(response);
    }
}

/// Whether a client could take `status` to mean that nothing was done, though the handler's calls say otherwise.
fn may_hide_work(status: StatusCode) -> bool {
    let downstream = call::downstream();
    match status.as_u16() {
        // After a call that failed, the status is likely that call's, and says nothing of the work before it.
        408 | 421 | 425 | 429 => downstream.failed || downstream.may_have_side_effects(),
        // A token is often checked by a call, and a 503 is what a call that was never sent becomes.
        401 | 503 => downstream.may_have_side_effects(),
        _ => false,
    }
}

/// Tells the caller not to send the request again.
pub(crate) fn forbid_retry(response: &mut Response<Body>) {
    response.extensions_mut().remove::<NeverRan>();
    let headers = response.headers_mut();
    headers.remove(STRIPE_SHOULD_RETRY);
    headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    if grpc::failure(headers).is_some() {
        headers.insert(grpc::PUSHBACK, HeaderValue::from(-1));
    }
}
