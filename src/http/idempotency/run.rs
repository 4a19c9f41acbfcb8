//! What happens to a request that carries a key.

use std::mem;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response, StatusCode, Uri};
use tower_service::Service;

use super::claim::{ClaimGuard, ClaimOutcome, Ending, claim};
use super::layer::Shared;
use super::storage::{Claim, ExistingKey, StoredResponse};
use crate::context::call;
use crate::event::EventKind;
use crate::http::body::{Buffering, Shortfall, is_event_stream};
use crate::http::head::Head;
use crate::http::server::advise;
use crate::http::{Body, FromBody, grpc};
use crate::middleware::dispatch::Dispatch;
use crate::{BoxError, Error, ErrorKind, Health};

pub(super) async fn run<S, B, R>(
    shared: Arc<Shared>,
    inner: S,
    request: Request<B>,
    key: Vec<u8>,
    caller: Vec<u8>,
) -> Result<Response<Body>, Error>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let (head, body) = request.into_parts();
    let body = Buffering::new(Body::new(body), shared.settings.load().max_body).within(shared.body_timeout()).await;
    if let Some(shortfall) = &body.shortfall {
        return Err(match shortfall {
            Shortfall::TooLarge => {
                shared.reject(StatusCode::PAYLOAD_TOO_LARGE, "The body is too large for a request with a key.")
            }
            Shortfall::TooSlow => shared.reject(StatusCode::REQUEST_TIMEOUT, "The body took too long."),
            Shortfall::Failed(_) => shared.reject(StatusCode::BAD_REQUEST, "The body could not be read."),
        });
    }
    let keys = &shared.keys.0;
    let uri = whole_uri(&head);
    let policy = shared.reporter().name().unwrap_or_default();
    let id = keys.digest(&[policy.as_bytes(), &caller, head.method.as_str().as_bytes(), uri.path().as_bytes(), &key]);
    let fingerprint = keys.digest(&[uri.query().unwrap_or_default().as_bytes(), &body.data]);
    let request = Request::from_parts(head, B::from_body(body.into_body()));

    // From the claim on, the work goes on even if the client leaves.
    let task = call::spawn(async move {
        let owner = uuid::Uuid::new_v4().to_string();
        match claim(&shared, Claim { id, fingerprint: fingerprint.clone(), owner }).await {
            Ok(ClaimOutcome::Granted(guard)) => {
                let result = Dispatch::owned(inner, request).await.map(|response| response.map(Body::new));
                record_result(&shared, guard, result).await
            }
            Ok(ClaimOutcome::Taken(existing)) => answer_duplicate(&shared, existing, &fingerprint),
            Err(error) => {
                let refusal =
                    Error::refusal(ErrorKind::Idempotency, "store", None).caused_by(shared.report(error).into());
                Err(shared.reporter().refuse(refusal))
            }
        }
    });
    let (result, call) = match task.await {
        Ok(ended) => ended,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        Err(cancelled) => return Err(Error::new(cancelled)),
    };
    call.pass_up();
    result
}

/// axum strips the prefix of a nested router, which may be all that tells two routes apart.
fn whole_uri(head: &http::request::Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = head.extensions.get() {
        return uri;
    }
    &head.uri
}

async fn record_result(
    shared: &Shared,
    guard: ClaimGuard,
    result: Result<Response<Body>, Error>,
) -> Result<Response<Body>, Error> {
    // A call that the handler dead-lettered will be made later, so the handler must not make it again.
    let (dead_lettered, exhausted) = call::with(|call| (call.dead_lettered, call.exhausted)).unwrap_or_default();
    let mut response = match result {
        // Nobody knows how far the handler got, so the key stays claimed until its lease ends.
        Err(error)
            if error.kind() == ErrorKind::Timeout && !error.is_outbound() && !error.is_shed() && !dead_lettered =>
        {
            return Err(error);
        }
        Err(error) => {
            guard.end(if dead_lettered { Ending::Done(None) } else { Ending::Free }, shared).await;
            return Err(error);
        }
        Ok(response) if invites_another_try(&response) && !dead_lettered => {
            guard.end(Ending::Free, shared).await;
            return Ok(response);
        }
        Ok(response) => response,
    };
    advise(&mut response, exhausted);
    let time_limit = if is_event_stream(response.headers()) { Duration::ZERO } else { shared.body_timeout() };
    let body = Buffering::new(mem::take(response.body_mut()), shared.settings.load().max_body).within(time_limit).await;
    let stored = body.shortfall.is_none().then(|| {
        let (first_line, headers) = (response.status().as_str().to_owned(), response.headers().clone());
        StoredResponse {
            head: Head { first_line, headers, trailers: body.trailers.clone() }.encode(),
            body: body.data.clone(),
        }
    });
    guard.end(Ending::Done(stored), shared).await;
    Ok(response.map(|_| body.into_body()))
}

/// Replaying such a response would defeat the retry that it asks for.
fn invites_another_try(response: &Response<Body>) -> bool {
    let grpc_failed = grpc::failure(response.headers()).is_some_and(|status| grpc::health(status) != Health::Success);
    grpc_failed || matches!(response.status().as_u16(), 408 | 429 | 500..)
}

fn answer_duplicate(shared: &Shared, existing: ExistingKey, fingerprint: &[u8]) -> Result<Response<Body>, Error> {
    if existing.fingerprint != fingerprint {
        return Err(shared.reject(StatusCode::UNPROCESSABLE_ENTITY, "This key was used for another request."));
    }
    if !existing.is_done {
        return Err(shared.reject(StatusCode::CONFLICT, "A request with this key is still being processed."));
    }
    let Some(response) = existing.response.and_then(replay) else {
        return Err(
            shared.reject(StatusCode::GONE, "A request with this key was processed, and its response was not kept.")
        );
    };
    shared.reporter().emit(EventKind::Replayed {});
    Ok(response)
}

/// `None` if the stored head is damaged.
fn replay(stored: StoredResponse) -> Option<Response<Body>> {
    let head = Head::decode(&stored.head)?;
    let mut response = Response::new(Body::whole(stored.body, head.trailers));
    *response.status_mut() = head.first_line.parse().ok()?;
    *response.headers_mut() = head.headers;
    response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
    Some(response)
}
