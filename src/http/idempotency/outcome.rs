//! What becomes of a key once its handler has ended: it is freed, or the response is kept for duplicates.

use std::mem;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, Response};

use super::IdempotencySettings;
use super::claim::{ClaimGuard, Ending};
use super::layer::Shared;
use super::storage::StoredResponse;
use crate::Error;
use crate::context::call;
use crate::http::body::{Buffering, is_event_stream};
use crate::http::head::Head;
use crate::http::server::ServerRules;
use crate::http::server::{forbid_retry, render};
use crate::http::{Body, ResponseHead, grpc, secret_headers};

/// Ends the claim as `result` demands, and returns what the first caller gets.
pub(super) async fn record(
    shared: &Shared,
    rules: &ServerRules,
    guard: ClaimGuard,
    result: Result<Response<Body>, Error>,
    is_grpc: bool,
) -> Result<Response<Body>, Error> {
    let settings = shared.settings.load_full();
    let downstream = call::downstream();
    // A second run would repeat a call that may have taken effect, or one that a redrive is still to make.
    let may_run_again = !downstream.may_have_side_effects() && !downstream.dead_lettered;
    if may_run_again && result.as_ref().is_err_and(Error::is_shed) {
        guard.end(Ending::Free, shared).await;
        return result;
    }
    let mut response = render(rules, result, is_grpc);
    if may_run_again && asks_for_another_try(&response, &settings) {
        guard.end(Ending::Free, shared).await;
        return Ok(response);
    }

    // Asking again would only get the same error, however long the caller waits.
    let is_error = ResponseHead::of(&response).reports_error();
    if is_error {
        forbid_retry(&mut response);
    }
    let mut stored_headers = without_secrets(response.headers(), &settings);
    if is_error {
        stored_headers.remove(RETRY_AFTER);
    }
    let time_limit = if is_event_stream(response.headers()) { Duration::ZERO } else { shared.body_timeout() };
    let body = Buffering::new(mem::take(response.body_mut()), settings.max_body).within(time_limit).await;
    let stored = body.shortfall.is_none().then(|| {
        let head = Head {
            first_line: response.status().as_str().to_owned(),
            headers: stored_headers,
            trailers: body.trailers.as_ref().map(|trailers| without_secrets(trailers, &settings)),
        };
        StoredResponse { head: head.encode(), body: body.data.clone() }
    });
    guard.end(Ending::Done(stored), shared).await;
    Ok(response.map(|_| body.into_body()))
}

/// Whether the status says that the work was not done. Any other failure may have come after it.
fn asks_for_another_try(response: &Response<Body>, settings: &IdempotencySettings) -> bool {
    let status = grpc::failure(response.headers()).map_or(response.status().as_u16(), http_status);
    matches!(status, 408 | 429 | 503) || settings.free_on.contains(&status)
}

/// The HTTP status that stands for a gRPC failure.
fn http_status(code: u16) -> u16 {
    const NOT_FOUND: u16 = 5;
    const FAILED_PRECONDITION: u16 = 9;
    const OUT_OF_RANGE: u16 = 11;
    const UNIMPLEMENTED: u16 = 12;
    const UNAUTHENTICATED: u16 = 16;

    match code {
        grpc::INVALID_ARGUMENT | FAILED_PRECONDITION | OUT_OF_RANGE => 400,
        UNAUTHENTICATED => 401,
        grpc::PERMISSION_DENIED => 403,
        NOT_FOUND => 404,
        grpc::ALREADY_EXISTS | grpc::ABORTED => 409,
        grpc::RESOURCE_EXHAUSTED => 429,
        grpc::CANCELLED => 499,
        UNIMPLEMENTED => 501,
        grpc::UNAVAILABLE => 503,
        grpc::DEADLINE_EXCEEDED => 504,
        _ => 500,
    }
}

fn without_secrets(fields: &HeaderMap, settings: &IdempotencySettings) -> HeaderMap {
    const RESPONSE_CREDENTIALS: [&str; 4] =
        ["set-cookie", "set-cookie2", "authentication-info", "proxy-authentication-info"];

    let mut public = HeaderMap::new();
    for (name, value) in fields {
        let is_credential =
            value.is_sensitive() || RESPONSE_CREDENTIALS.contains(&name.as_str()) || secret_headers::is_secret(name);
        let is_secret = settings.secret_headers.contains(name) || (is_credential && !settings.store_credentials);
        if !is_secret {
            public.append(name, value.clone());
        }
    }
    public
}

/// `None` if the stored head is damaged.
pub(super) fn replay(stored: StoredResponse) -> Option<Response<Body>> {
    let head = Head::decode(&stored.head)?;
    let mut response = Response::new(Body::whole(stored.body, head.trailers));
    *response.status_mut() = head.first_line.parse().ok()?;
    *response.headers_mut() = head.headers;
    response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
    Some(response)
}
