//! What happens to one request to a server, from the outside in.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::admission::Admission;
use super::policy::ServerPolicy;
use crate::breaker::Admitted;
use crate::bulkhead::{Observer, Permit};
use crate::classify::judge_with;
use crate::context::deadline;
use crate::context::pipeline::first_poll;
use crate::context::scope::{Scope, Timed};
use crate::event::CallMeter;
use crate::http::idempotency::OncePerKeyLayer;
use crate::http::server::{from_handler, respond, watch_request_body};
use crate::http::{FromBody, Guards, Note, ResponseHead, Rules, fallback, grpc};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::rate_limit::Callers;
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Body, BoxError, Error, Verdict};

/// A handler or router, as the pipeline needs it.
pub(super) trait Handler<B>:
    Service<Request<B>, Response = Response<Self::Body>, Error: Into<BoxError> + 'static, Future: Send>
    + Clone
    + Send
    + 'static
{
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;
}

impl<S, B, R> Handler<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError> + 'static, Future: Send>,
    S: Clone + Send + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = R;
}

/// Serves the request that arrived at `arrived`.
pub(super) async fn run<S: Handler<B>, B: FromBody>(
    policy: Arc<ServerPolicy>,
    handler: S,
    request: Request<B>,
    arrived: Time,
) -> Response<Body> {
    let rules = policy.http.load();
    let meter = CallMeter::start(&policy.reporter, || rules.route_key(&request));

    let is_grpc = grpc::is_grpc(request.headers());
    let mut request = watch_request_body(&rules, request);
    rules.identify(&mut request);
    let standby = rules.fallback().and_then(|_| rules.standby(&request)).map(Box::new);
    let note = standby.is_some().then(|| rules.note(&request));

    // The rare steps are boxed, so that they add nothing to the size of every request.
    let mut result = async {
        // First, so that a flood reaches neither the store nor the queue.
        let mut now = arrived;
        if policy.rate_limit.is_enabled() {
            let caller = policy.rate_limit.callers.caller(&request)?;
            now = Box::pin(wait_for_turn(&policy, caller, now)).await?;
        }
        // Before the queue, so that a duplicate is answered even when the handler is overloaded.
        match policy.idempotency.as_ref().filter(|idempotency| idempotency.is_enabled()) {
            Some(idempotency) => Box::pin(once_for_each_key(&policy, &rules, idempotency, handler, request)).await,
            None => handle(&policy, &rules, handler, request, now).await,
        }
    }
    .await;

    // It can stand in for any of the refusals above.
    if let Some((standby, note)) = standby.zip(note) {
        let verdict = classify(&rules, &note, &result, || false);
        result = Box::pin(fallback::stand_in(&rules, *standby, result, verdict)).await;
    }
    respond(&rules, result, is_grpc, meter)
}

/// Returns the time at which the caller's turn came.
async fn wait_for_turn(policy: &ServerPolicy, caller: u64, now: Time) -> Result<Time, Error> {
    let mut clock = CallClock::new(now, deadline::current());
    clock.wait(policy.rate_limit.limiter.reserve(caller, now, clock.deadline.at)?).await;
    Ok(clock.now)
}

/// Runs the handler under its time limit, its route's breaker and the bulkhead.
async fn handle<S: Handler<B>, B: FromBody>(
    policy: &ServerPolicy,
    rules: &Rules,
    handler: S,
    request: Request<B>,
    now: Time,
) -> Result<Response<Body>, Error> {
    // The limit covers the wait in the queue. It starts inside idempotency, so it bounds a handler whose client has left.
    let mut clock = CallClock::new(now, deadline::current().limited(rules.total_limit(&request), now));
    if now >= clock.deadline.at {
        return Err(policy.reporter.note_timeout(clock.deadline.error().unsent()));
    }

    // Before the bulkhead, so that a refusal does not queue.
    let route = policy.routes.table.get_or_make(rules.route_key(&request))?;
    let mut breaker = Admitted::by(&route.layer.breaker, &clock.deadline)?;
    let note = breaker.is_counted().then(|| rules.note(&request));
    let waited_before = clock.deadline.waited();

    let mut admission = Admission::new(policy, rules, &request, &clock);
    let permit = admission.admit(&mut clock).await?;
    let running = Running { permit, observer: Observer::start(&policy.bulkhead.permits) };

    let mut scope = Scope::new(clock.deadline, clock.now);
    let entered = scope.enter_without_timer();
    let called = Dispatch::owned(handler, request);
    drop(entered);
    let mut timed = pin!(Timed::new(scope, from_handler(called)));
    first_poll().await;
    let mut polls = 0_u32;
    let handled = poll_fn(|cx| {
        polls = polls.saturating_add(1);
        timed.as_mut().poll(cx)
    });
    let mut result = handled.await;
    admission.finish(result.as_ref().ok().map(ResponseHead::of), clock.now, polls);

    let is_streaming = result.as_ref().is_ok_and(|response| response.body().in_memory().is_none());
    let mut guards = Guards::default();
    if let Some(note) = note {
        // The handler has booked the time that it waited for the caller's upload.
        let deadline = timed.deadline();
        let now = Time::now();
        let verdict = classify(rules, &note, &result, || deadline.has_passed_excused(now));
        route.layer.note_result(&verdict, &mut result, now);
        breaker.excuse(deadline.waited().saturating_sub(waited_before));
        guards.recorded = breaker.record(&verdict, is_streaming, now);
    } else if result.as_ref().is_ok_and(|response| !ResponseHead::of(response).reports_error()) {
        // A route with no breaker is spared the work of classifying a plain success.
        route.layer.reporter().note_success(Time::now);
    } else {
        let now = Time::now();
        let verdict = classify(rules, &Note::NONE, &result, || timed.deadline().has_passed_excused(now));
        route.layer.note_result(&verdict, &mut result, now);
    }
    guards.permit = Some(running.permit).filter(|permit| is_streaming && permit.outlives_call());
    if let Some(observer) = running.observer {
        observer.finish(result.as_ref().map(|response| !ResponseHead::of(response).reports_error()));
    }
    result.map(|response| guards.attach(response))
}

/// A request's place in the bulkhead. If the request is dropped, the permit must go first.
struct Running {
    permit: Permit,
    observer: Option<Observer>,
}

fn classify(
    rules: &Rules,
    note: &Note,
    result: &Result<Response<Body>, Error>,
    deadline_is_excused: impl FnOnce() -> bool,
) -> Verdict {
    let classify = || rules.classify(note, result.as_ref().map(ResponseHead::of));
    judge_with(classify, result.as_ref().err(), deadline_is_excused)
}

/// Answers a duplicate from the store, and has any other request handled.
async fn once_for_each_key<S: Handler<B>, B: FromBody>(
    policy: &Arc<ServerPolicy>,
    rules: &Arc<Rules>,
    idempotency: &OncePerKeyLayer,
    handler: S,
    request: Request<B>,
) -> Result<Response<Body>, Error> {
    first_poll().await;
    let protected = Protected { policy: Arc::clone(policy), rules: Arc::clone(rules), handler };
    Dispatch::owned(idempotency.layer(protected), request).await
}

/// [`handle`] as a service, since a keyed request is handled in a task of its own.
#[derive(Clone)]
struct Protected<S> {
    policy: Arc<ServerPolicy>,
    rules: Arc<Rules>,
    handler: S,
}

impl<S: Handler<B>, B: FromBody> Service<Request<B>> for Protected<S> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { policy, rules, handler } = self.clone();
        Box::pin(async move { handle(&policy, &rules, handler, request, Time::now()).await })
    }
}
