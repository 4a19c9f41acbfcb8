//! A request that has reached its handler, and what the policy learns from its end.

use std::future::poll_fn;
use std::pin::pin;

use http::{Request, Response};
use tower_service::Service;

use super::admission::{Admission, Counted, Watchers};
use super::limits::Permits;
use super::policy::ServerPolicy;
use crate::breaker::Recorded;
use crate::bulkhead::overload::{Outcome, RoutePermit};
use crate::bulkhead::{Observer, Permit};
use crate::classify::judge_with;
use crate::context::scope::Scope;
use crate::http::server::ServerRules;
use crate::http::server::from_handler;
use crate::http::{Guards, Note, ResponseHead};
use crate::time::Time;
use crate::{Body, BoxError, Error, ErrorKind, Verdict};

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

pub(super) type Handled = Result<Response<Body>, Error>;

/// A request's place in the bulkhead. If the request is dropped, the fields must go in this order.
pub(super) struct Running {
    permit: Option<Permit>,
    observer: Option<Observer>,
    route_permit: Option<RoutePermit>,
    watchers: Watchers,
    scope: Scope,
    started: Time,
    /// Whether the handler has given up its thread at any time.
    has_yielded: bool,
}

impl Running {
    pub(super) fn new(policy: &ServerPolicy, admission: Admission, permits: Permits) -> Self {
        let Admission { watchers, clock, .. } = admission;
        Self {
            permit: Some(permits.bulkhead),
            observer: Observer::start(&policy.limits.bulkhead.permits),
            route_permit: Some(permits.route),
            watchers,
            scope: Scope::new(clock.deadline, clock.now),
            started: clock.now,
            has_yielded: false,
        }
    }

    /// Calls the handler with `call`, and runs it, under the request's time limit.
    pub(super) async fn run<F, R>(mut self, rules: &ServerRules, call: impl FnOnce() -> F) -> Handled
    where
        F: Future<Output = Result<Response<R>, Error>>,
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let handling = async {
            let mut called = pin!(call());
            poll_fn(|cx| {
                let polled = called.as_mut().poll(cx);
                self.has_yielded |= polled.is_pending();
                polled.map(from_handler)
            })
            .await
        };
        let result = self.scope.run(handling).await;
        self.finish(rules, result)
    }

    /// Tells the protection from overload, the route and the bulkhead how the handler ended.
    fn finish(mut self, rules: &ServerRules, mut result: Handled) -> Handled {
        let is_answered = result.as_ref().is_ok_and(|response| !ResponseHead::of(response).reports_error());
        let is_streaming = result.as_ref().is_ok_and(|response| response.body().in_memory().is_none());
        let mut recorded = None;
        match self.watchers.counted.take() {
            Some(counted) => recorded = self.count(*counted, rules, &result, is_streaming),
            // A route with no breaker is spared the work of classifying a plain success.
            None if is_answered => self.watchers.route.layer.reporter().note_success(Time::now),
            None => _ = self.note(rules, &Note::NONE, &result, Time::now()),
        }

        let permit = self.permit.take().filter(|permit| is_streaming && permit.outlives_call());
        if let Some(observer) = self.observer.take() {
            observer.finish(result.as_ref().map(|_| is_answered));
        }
        if let Some(route_permit) = self.route_permit.take() {
            let on_thread_since = if self.has_yielded { None } else { Some(self.started) };
            route_permit.finish(outcome(&result, is_answered), on_thread_since);
        }
        if let Ok(response) = &mut result
            && (recorded.is_some() || permit.is_some())
        {
            Guards { recorded, permit: permit.map(Into::into), ..Guards::default() }.attach(response);
        }
        result.map_err(|error| self.watchers.route.layer.reporter().note_timeout(error))
    }

    fn count(&self, counted: Counted, rules: &ServerRules, result: &Handled, is_streaming: bool) -> Option<Recorded> {
        let Counted { mut breaker, note, waited_before } = counted;
        let now = Time::now();
        let verdict = self.note(rules, &note, result, now);
        // The handler has booked against its deadline the time that it waited for the caller's upload.
        breaker.exclude_wait(self.scope.deadline.waited().saturating_sub(waited_before));
        breaker.record(&verdict, is_streaming, now)
    }

    /// Classifies `result`, and has the route report it.
    fn note(&self, rules: &ServerRules, note: &Note, result: &Handled, now: Time) -> Verdict {
        let verdict = classify(rules, note, result, || self.scope.deadline.has_passed_by_our_fault(now));
        self.watchers.route.layer.note_result(&verdict, result, now);
        verdict
    }
}

fn outcome(result: &Handled, is_answered: bool) -> Outcome {
    match result {
        Ok(response) if is_answered || response.status().is_client_error() => Outcome::Answered,
        Err(error) if error.kind() == ErrorKind::Timeout => Outcome::Abandoned,
        _ => Outcome::Failed,
    }
}

pub(super) fn classify(
    rules: &ServerRules,
    note: &Note,
    result: &Handled,
    is_late_by_our_fault: impl FnOnce() -> bool,
) -> Verdict {
    let classify = || rules.classifier().classify(note, result.as_ref().map(ResponseHead::of));
    judge_with(classify, result.as_ref().err(), is_late_by_our_fault)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::context::deadline::Limit;

    #[test]
    fn a_timeout_counts_as_a_caller_who_left_and_a_404_as_an_answer() {
        let response = |status: u16| Ok(Response::builder().status(status).body(Body::empty()).unwrap());
        let timeout = Error::timeout(Limit::configured(Duration::from_secs(1), "timeout.total"));
        for (result, expected) in [
            (response(404), Outcome::Answered),
            (response(500), Outcome::Failed),
            (Err(Error::new("broken")), Outcome::Failed),
            (Err(timeout), Outcome::Abandoned),
        ] {
            assert_eq!(outcome(&result, false), expected);
        }
    }
}
