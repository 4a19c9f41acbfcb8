//! A request that has reached its handler, and what the policy learns from its end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::admission::{Admission, Counted, Watchers};
use super::pipeline::HAS_ENDED;
use super::policy::ServerPolicy;
use crate::breaker::Recorded;
use crate::bulkhead::overload::Visit;
use crate::bulkhead::{Observer, Permit};
use crate::classify::judge_with;
use crate::context::deadline::Deadline;
use crate::context::scope::Scope;
use crate::http::server::from_handler;
use crate::http::{Guards, Note, ResponseHead, Rules};
use crate::middleware::dispatch::Dispatch;
use crate::time::Time;
use crate::time::alarm::Alarm;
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

pub(super) type Handled = Result<Response<Body>, Error>;

pin_project! {
    /// The handler's future, under the request's time limit.
    pub(super) struct Handling<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        handler: Dispatch<S, Request<B>>,
        scope: Scope,
        // After the handler, which must be dropped first.
        running: Running,
    }
}

/// A request's place in the bulkhead. If the request is dropped, the fields must go in this order.
struct Running {
    permit: Option<Permit>,
    observer: Option<Observer>,
    watchers: Watchers,
    started: Time,
    polls: u32,
}

impl<S: Handler<B>, B> Handling<S, B> {
    /// Calls the handler.
    #[inline(always)]
    pub(super) fn start(
        policy: &ServerPolicy,
        admission: Admission,
        permit: Permit,
        handler: &mut S,
        request: Request<B>,
    ) -> Self {
        let observer = Observer::start(&policy.bulkhead.permits);
        let Admission { watchers, clock, .. } = admission;
        let mut scope = Scope::new(clock.deadline, clock.now);
        let running = Running { permit: Some(permit), observer, watchers, started: clock.now, polls: 0 };
        let entered = scope.enter_without_timer();
        let called = Dispatch::shared(handler, request);
        drop(entered);
        Self { handler: called, scope, running }
    }

    /// Writes the request's result into `ended` once it has one. `alarm` must be the same one at each poll.
    #[inline(always)]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        rules: &Rules,
        alarm: Pin<&mut Alarm>,
        ended: &mut Option<Handled>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut this = self.project();
        this.running.polls = this.running.polls.saturating_add(1);
        let handle = |cx: &mut Context<'_>| this.handler.as_mut().poll(cx).map(from_handler);
        ready!(this.scope.poll(alarm, Time::NEVER, ended, cx, handle));
        // The handler has booked against this deadline the time that it waited for the caller's upload.
        this.running.finish(rules, ended.as_mut().expect(HAS_ENDED), &this.scope.deadline);
        Poll::Ready(())
    }
}

impl Running {
    /// Tells the protection from overload, the route and the bulkhead how the handler ended.
    fn finish(&mut self, rules: &Rules, result: &mut Handled, deadline: &Deadline) {
        let is_answered = result.as_ref().is_ok_and(|response| !ResponseHead::of(response).reports_error());
        if let Some(visit) = self.watchers.visit.take() {
            self.end_visit(*visit, result, is_answered);
        }

        let is_streaming = result.as_ref().is_ok_and(|response| response.body().in_memory().is_none());
        let mut recorded = None;
        match self.watchers.counted.take() {
            Some(counted) => recorded = self.count(*counted, rules, result, deadline, is_streaming),
            // A route with no breaker is spared the work of classifying a plain success.
            None if is_answered => self.watchers.route.layer.reporter().note_success(Time::now),
            None => _ = self.note(rules, &Note::NONE, result, deadline, Time::now()),
        }

        let permit = self.permit.take().filter(|permit| is_streaming && permit.outlives_call());
        if let Some(observer) = self.observer.take() {
            observer.finish(result.as_ref().map(|_| is_answered));
        }
        if let Ok(response) = result
            && (recorded.is_some() || permit.is_some())
        {
            Guards { recorded, permit, ..Guards::default() }.attach(response);
        }
    }

    fn end_visit(&self, mut visit: Visit, result: &Handled, is_answered: bool) {
        if is_answered {
            visit.answered((self.polls == 1).then_some(self.started));
        } else if result.as_ref().is_ok_and(|response| response.status().is_client_error()) {
            // A caller's mistake is often answered without the route's usual work. Any other end counts as wasted.
            visit.dismiss();
        }
    }

    fn count(
        &self,
        Counted { mut breaker, note, waited_before }: Counted,
        rules: &Rules,
        result: &mut Handled,
        deadline: &Deadline,
        is_streaming: bool,
    ) -> Option<Recorded> {
        let now = Time::now();
        let verdict = self.note(rules, &note, result, deadline, now);
        breaker.excuse(deadline.waited().saturating_sub(waited_before));
        breaker.record(&verdict, is_streaming, now)
    }

    /// Classifies `result`, and has the route report it.
    fn note(&self, rules: &Rules, note: &Note, result: &mut Handled, deadline: &Deadline, now: Time) -> Verdict {
        let verdict = classify(rules, note, result, || deadline.has_passed_excused(now));
        self.watchers.route.layer.note_result(&verdict, result, now);
        verdict
    }
}

pub(super) fn classify(
    rules: &Rules,
    note: &Note,
    result: &Handled,
    deadline_is_excused: impl FnOnce() -> bool,
) -> Verdict {
    let classify = || rules.classify(note, result.as_ref().map(ResponseHead::of));
    judge_with(classify, result.as_ref().err(), deadline_is_excused)
}
