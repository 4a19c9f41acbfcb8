//! What happens to a request that carries a key.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::{Request, Response, StatusCode, Uri};

use super::claim::{ClaimOutcome, claim};
use super::key::Keyed;
use super::layer::Shared;
use super::outcome::{record, replay};
use super::storage::{Claim, ExistingKey};
use super::{host, memory};
use crate::context::scope::Scope;
use crate::context::{call, deadline};
use crate::drain::Work;
use crate::event::EventKind;
use crate::http::server::ServerRules;
use crate::http::{Body, FromBody, grpc};
use crate::time::Time;
use crate::{Error, ErrorKind};

/// In a request's extensions, says that its handler goes on after the deadline that its headers ask for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutlivesCaller;

impl Keyed {
    /// Answers a duplicate from the store, and gives any other request to `first_run`.
    ///
    /// The caller's deadline ends only the wait. If it cut the handler short, the work would be left half done.
    pub(crate) async fn run_once<B, F>(
        self,
        rules: Arc<ServerRules>,
        mut request: Request<B>,
        first_run: impl FnOnce(Request<B>) -> F + Send + 'static,
    ) -> Result<Response<Body>, Error>
    where
        B: FromBody,
        F: Future<Output = Result<Response<Body>, Error>> + Send,
    {
        let reporter = self.shared.reporter().clone();
        let now = Time::now();
        let asked = rules.timeout.asked_limit(request.headers());
        let deadline = deadline::current().limited_if(asked, now);
        if now >= deadline.at {
            return Err(reporter.note_timeout(deadline.error().unsent()));
        }
        request.extensions_mut().insert(OutlivesCaller);
        let result = Scope::new(deadline, now).run(self.claim_and_run(rules, request, first_run)).await;
        result.map_err(|error| reporter.note_timeout(error))
    }

    async fn claim_and_run<B, F>(
        self,
        rules: Arc<ServerRules>,
        request: Request<B>,
        first_run: impl FnOnce(Request<B>) -> F + Send + 'static,
    ) -> Result<Response<Body>, Error>
    where
        B: FromBody,
        F: Future<Output = Result<Response<Body>, Error>> + Send,
    {
        let Self { shared, key, caller } = self;
        let (head, body) = request.into_parts();
        let (data, body) = memory::read_body(&shared, Body::new(body)).await?;
        let keys = &shared.keys.0;
        let uri = whole_uri(&head);
        let policy = shared.reporter().name().unwrap_or_default();
        let wanted = Claim {
            id: keys.digest(&[
                policy.as_bytes(),
                &caller,
                head.method.as_str().as_bytes(),
                uri.path().as_bytes(),
                &key,
            ]),
            fingerprint: keys.digest(&[uri.query().unwrap_or_default().as_bytes(), &data]),
            hosts: host::names(uri, &head.headers).iter().map(|name| keys.digest(&[name.as_bytes()])).collect(),
            owner: uuid::Uuid::new_v4().to_string(),
        };
        drop(data);
        let is_grpc = grpc::is_grpc(&head.headers);
        let request = Request::from_parts(head, B::from_body(body));

        // From the claim on, the work goes on even if the client leaves.
        let work = keys.drain().track(Work::KeyedRequest, shared.reporter());
        let task = call::spawn(async move {
            let guard = match claim(&shared, wanted.clone(), work).await {
                Ok(ClaimOutcome::Granted(guard)) => guard,
                Ok(ClaimOutcome::Taken(existing)) => return answer_duplicate(&shared, existing, &wanted),
                Err(error) => {
                    let refusal = Error::refusal(ErrorKind::Idempotency, "store", None);
                    return Err(shared.reporter().refuse(refusal.caused_by(shared.report(error).into())));
                }
            };
            match catch_panic(async { first_run(request).await }).await {
                Ok(result) => record(&shared, &rules, guard, result, is_grpc).await,
                Err(panic) => {
                    _ = record(&shared, &rules, guard, Err(Error::new("the handler panicked")), is_grpc).await;
                    resume_unwind(panic)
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

/// axum strips the prefix of a nested router, which may be all that tells two routes apart.
fn whole_uri(head: &http::request::Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = head.extensions.get() {
        return uri;
    }
    &head.uri
}

async fn catch_panic<F: Future>(future: F) -> std::thread::Result<F::Output> {
    let mut future = pin!(future);
    poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))) {
        Ok(polled) => polled.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

fn answer_duplicate(shared: &Shared, existing: ExistingKey, wanted: &Claim) -> Result<Response<Body>, Error> {
    if existing.fingerprint != wanted.fingerprint {
        return Err(shared.reject(StatusCode::UNPROCESSABLE_ENTITY, "This key was used for another request."));
    }
    let is_same_host = existing.hosts.is_empty() || existing.hosts.iter().any(|host| wanted.hosts.contains(host));
    if !is_same_host {
        return Err(shared.reject(StatusCode::UNPROCESSABLE_ENTITY, "This key was used at another host."));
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
