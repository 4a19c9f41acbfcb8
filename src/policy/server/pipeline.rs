//! What happens to one request to a server, from the outside in.
//!
//! Most requests wait for nothing before they reach the handler, and are taken there inside `call`. Only a request that
//! may have to wait gets a boxed future.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::admission::Admission;
use super::handling::{Handled, Handler, Handling, classify};
use super::policy::ServerPolicy;
use crate::context::deadline;
use crate::context::pipeline::{Pipeline, PipelineScope, first_poll};
use crate::http::idempotency::OncePerKeyLayer;
use crate::http::server::watch_request_body;
use crate::http::{FromBody, Rules, fallback};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::rate_limit::Callers;
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::time::clock::CallClock;
use crate::{Body, Error};

pub(super) const HAS_ENDED: &str = "a request that is ready has its result";

pin_project! {
    /// How far a request has got.
    #[project = StageProjection]
    pub(super) enum Stage<S, B>
    where
        S: Service<Request<B>>,
    {
        Handling { #[pin] handling: Handling<S, B> },
        Boxed { pipeline: Pipeline<Handled>, scope: Pin<Box<PipelineScope>> },
        Ended { refusal: Option<Error> },
    }
}

impl<S: Service<Request<B>>, B> Stage<S, B> {
    /// Runs `steps` as far as they go inside `call`.
    #[inline(never)]
    fn boxed(steps: impl Future<Output = Handled> + Send + 'static, arrived: Time) -> Self {
        let mut pipeline = Pipeline::new(steps);
        let mut scope = Box::pin(PipelineScope::new(arrived));
        scope.as_mut().start(|cx| pipeline.start(cx));
        Self::Boxed { pipeline, scope }
    }
}

/// Takes the request that arrived at `arrived` as far as it can go without waiting.
#[inline(always)]
pub(super) fn start<S: Handler<B>, B: FromBody>(
    policy: &Arc<ServerPolicy>,
    rules: &Arc<Rules>,
    handler: &mut S,
    mut request: Request<B>,
    arrived: Time,
) -> Stage<S, B> {
    watch_request_body(rules, &mut request);
    rules.identify(&mut request);
    let protected =
        |handler: &S| Protected { policy: Arc::clone(policy), rules: Arc::clone(rules), handler: handler.clone() };

    if rules.fallback().is_some() || policy.rate_limit.is_enabled() || policy.idempotency().is_some() {
        return Stage::boxed(protected(handler).serve_or_fall_back(request, arrived), arrived);
    }
    let admission = match Admission::new(policy, rules, &request, arrived) {
        Ok(admission) => admission,
        Err(refusal) => return Stage::Ended { refusal: Some(refusal) },
    };
    match admission.without_waiting(policy) {
        Some(permit) => Stage::Handling { handling: Handling::start(policy, admission, permit, handler, request) },
        None => Stage::boxed(protected(handler).wait_and_handle(admission, request), arrived),
    }
}

/// A handler with its policy, for the steps that wait.
#[derive(Clone)]
struct Protected<S> {
    policy: Arc<ServerPolicy>,
    rules: Arc<Rules>,
    handler: S,
}

impl<S> Protected<S> {
    /// The fallback can stand in for any refusal.
    async fn serve_or_fall_back<B: FromBody>(self, request: Request<B>, arrived: Time) -> Handled
    where
        S: Handler<B>,
    {
        let standby = self.rules.fallback().and_then(|_| self.rules.standby(&request)).map(Box::new);
        let fallback = standby.map(|standby| (standby, self.rules.note(&request), Arc::clone(&self.rules)));
        let result = self.serve(request, arrived).await;
        let Some((standby, note, rules)) = fallback else { return result };
        let verdict = classify(&rules, &note, &result, || false);
        Box::pin(fallback::stand_in(&rules, *standby, result, verdict)).await
    }

    async fn serve<B: FromBody>(self, request: Request<B>, mut now: Time) -> Handled
    where
        S: Handler<B>,
    {
        // First, so that a flood reaches neither the store nor the queue.
        if self.policy.rate_limit.is_enabled() {
            let caller = self.policy.rate_limit.callers.caller(&request)?;
            now = Box::pin(wait_for_turn(&self.policy, caller, now)).await?;
        }
        // Before the queue, so that a duplicate is answered even when the handler is overloaded.
        if let Some(idempotency) = self.policy.idempotency().cloned() {
            return Box::pin(self.once_for_each_key(idempotency, request)).await;
        }
        let admission = Admission::new(&self.policy, &self.rules, &request, now)?;
        self.wait_and_handle(admission, request).await
    }

    /// Answers a duplicate from the store, and has any other request handled.
    async fn once_for_each_key<B: FromBody>(self, idempotency: OncePerKeyLayer, request: Request<B>) -> Handled
    where
        S: Handler<B>,
    {
        first_poll().await;
        Dispatch::owned(idempotency.layer(self), request).await
    }

    async fn wait_and_handle<B>(mut self, mut admission: Admission, request: Request<B>) -> Handled
    where
        S: Handler<B>,
    {
        let permit = admission.wait(&self.policy).await?;
        let mut handling = pin!(Handling::start(&self.policy, admission, permit, &mut self.handler, request));
        first_poll().await;
        let rules = &*self.rules;
        let mut alarm = pin!(Alarm::default());
        poll_fn(|cx| {
            let mut ended = None;
            ready!(handling.as_mut().poll(rules, alarm.as_mut(), &mut ended, cx));
            Poll::Ready(ended.expect(HAS_ENDED))
        })
        .await
    }
}

/// Returns the time at which the caller's turn came.
async fn wait_for_turn(policy: &ServerPolicy, caller: u64, now: Time) -> Result<Time, Error> {
    let mut clock = CallClock::new(now, deadline::current());
    clock.wait(policy.rate_limit.limiter.reserve(caller, now, clock.deadline.at)?).await;
    Ok(clock.now)
}

/// A keyed request is handled in a task of its own, through this.
impl<S: Handler<B>, B: FromBody> Service<Request<B>> for Protected<S> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Handled>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let protected = self.clone();
        Box::pin(async move {
            let admission = Admission::new(&protected.policy, &protected.rules, &request, Time::now())?;
            protected.wait_and_handle(admission, request).await
        })
    }
}
