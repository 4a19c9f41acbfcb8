//! What happens to a request that carries a key.

use std::mem;
use std::panic::resume_unwind;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri};

use super::IdempotencySettings;
use super::claim::{ClaimGuard, ClaimOutcome, Ending, claim};
use super::key::Keyed;
use super::layer::Shared;
use super::storage::{Claim, ExistingKey, StoredResponse};
use crate::byte_budget::BytePermit;
use crate::context::call;
use crate::context::downstream::Downstream;
use crate::drain::Work;
use crate::event::EventKind;
use crate::http::body::{Buffered, Buffering, Shortfall, is_event_stream};
use crate::http::head::Head;
use crate::http::server::advise;
use crate::http::{Body, FromBody, grpc, secret_headers};
use crate::{Error, ErrorKind, Health};

impl Keyed {
    /// Answers a duplicate from the store, and gives any other request to `first_run`.
    pub(crate) async fn run_once<B, F>(
        self,
        request: Request<B>,
        first_run: impl FnOnce(Request<B>) -> F + Send + 'static,
    ) -> Result<Response<Body>, Error>
    where
        B: FromBody,
        F: Future<Output = Result<Response<Body>, Error>> + Send,
    {
        let Self { shared, key, caller } = self;
        let (head, body) = request.into_parts();
        let (body, memory) = read_body(&shared, Body::new(body)).await?;
        let keys = &shared.keys.0;
        let uri = whole_uri(&head);
        let policy = shared.reporter().name().unwrap_or_default();
        let id =
            keys.digest(&[policy.as_bytes(), &caller, head.method.as_str().as_bytes(), uri.path().as_bytes(), &key]);
        let fingerprint = keys.digest(&[uri.query().unwrap_or_default().as_bytes(), &body.data]);
        let request = Request::from_parts(head, B::from_body(body.into_body()));

        // From the claim on, the work goes on even if the client leaves.
        let work = keys.drain().track(Work::KeyedRequest, shared.reporter());
        let task = call::spawn(async move {
            let _memory = memory;
            let owner = uuid::Uuid::new_v4().to_string();
            match claim(&shared, Claim { id, fingerprint: fingerprint.clone(), owner }, work).await {
                Ok(ClaimOutcome::Granted(guard)) => {
                    let result = first_run(request).await;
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
        match task.await {
            Ok(result) => result,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(cancelled) => Err(Error::new(cancelled)),
        }
    }
}

/// Reads the whole body, once there is memory for it. A request that waits holds no more than its connection does.
async fn read_body(shared: &Shared, body: Body) -> Result<(Buffered, BytePermit), Error> {
    let max_body = shared.settings.load().max_body;
    let too_large = || shared.reject(StatusCode::PAYLOAD_TOO_LARGE, "The body is too large for a request with a key.");
    let size = http_body::Body::size_hint(&body);
    if size.lower() > max_body as u64 {
        return Err(too_large());
    }
    let largest = size.upper().unwrap_or(u64::MAX).min(max_body as u64) as usize;
    let Some(mut memory) = shared.memory.load_full().reserve(largest, shared.body_timeout()).await else {
        return Err(shared.reporter().refuse(Error::refusal(ErrorKind::Idempotency, "idempotency.max_buffered", None)));
    };
    let body = Buffering::new(body, max_body).within(shared.body_timeout()).await;
    memory.shrink_to(body.data.len());
    match body.shortfall {
        None => Ok((body, memory)),
        Some(Shortfall::TooLarge) => Err(too_large()),
        Some(Shortfall::TooSlow) => Err(shared.reject(StatusCode::REQUEST_TIMEOUT, "The body took too long.")),
        Some(Shortfall::Failed(_)) => Err(shared.reject(StatusCode::BAD_REQUEST, "The body could not be read.")),
    }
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
    let settings = shared.settings.load_full();
    // A call that the handler dead-lettered will be made later, so the handler must not make it again.
    let Downstream { dead_lettered, exhausted, .. } = call::downstream();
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
        Ok(response) if invites_another_try(&response, &settings) && !dead_lettered => {
            guard.end(Ending::Free, shared).await;
            return Ok(response);
        }
        Ok(response) => response,
    };
    advise(&mut response, exhausted);
    let time_limit = if is_event_stream(response.headers()) { Duration::ZERO } else { shared.body_timeout() };
    let body = Buffering::new(mem::take(response.body_mut()), settings.max_body).within(time_limit).await;
    let stored = body.shortfall.is_none().then(|| {
        let head = Head {
            first_line: response.status().as_str().to_owned(),
            headers: without_secrets(response.headers(), &settings),
            trailers: body.trailers.as_ref().map(|trailers| without_secrets(trailers, &settings)),
        };
        StoredResponse { head: head.encode(), body: body.data.clone() }
    });
    guard.end(Ending::Done(stored), shared).await;
    Ok(response.map(|_| body.into_body()))
}

/// Replaying such a response would defeat the retry that it asks for.
fn invites_another_try(response: &Response<Body>, settings: &IdempotencySettings) -> bool {
    const GRPC_UNAUTHENTICATED: u16 = 16;

    let status = match grpc::failure(response.headers()) {
        Some(code) if grpc::health(code) != Health::Success => return true,
        Some(GRPC_UNAUTHENTICATED) => 401,
        Some(grpc::PERMISSION_DENIED) => 403,
        _ => response.status().as_u16(),
    };
    matches!(status, 408 | 429 | 500..) || settings.free_on.contains(&status)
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
