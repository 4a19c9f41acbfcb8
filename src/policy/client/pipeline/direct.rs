//! The direct way of a call that waits for nothing and succeeds at once, as nearly all calls do.
//!
//! Such a call needs no `async fn`, and so no boxed future. This file decides nothing of its own. It sends the first attempt
//! only where the pipeline would do so without a wait, and keeps only a plain success. At anything else, or when the answer
//! is slow, the pipeline takes the call over from where it stands.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Request;

use super::admission::Admission;
use super::attempt::{Answer, Sent, Start};
use super::destination::Destination;
use super::direct_state::{DirectAttempt, DirectState};
use super::outgoing::Outgoing;
use super::retries::Progress;
use super::{CallSetup, Classified, ClientCall};
use crate::breaker::{Admitted, ClosedPass};
use crate::bulkhead::Observer;
use crate::context::deadline::{self, Deadline};
use crate::context::scope::Scope;
use crate::http::{CallOptions, Exchanged, Guards, Incoming, Note, ResponseView, SavedRequest, Upload, journal_of};
use crate::policy::client::origin::Origin;
use crate::policy::client::router::Router;
use crate::policy::client::span;
use crate::policy::client::transport::{Library, Transport};
use crate::time::Time;
use crate::{Body, Error};

/// A call that has yet to need the pipeline.
pub(in crate::policy::client) struct DirectCall {
    pub(in crate::policy::client) setup: CallSetup,
    /// Set once the request may be sent.
    state: Option<Box<DirectState>>,
}

const WAS_ADMITTED: &str = "only a call that is in flight gets this far";

impl DirectCall {
    #[inline]
    pub(in crate::policy::client) fn new(setup: CallSetup) -> Self {
        Self { setup, state: None }
    }

    /// Readies `request`, and returns the scope to send it in. If it returns `None`, the pipeline must make the whole call.
    pub(in crate::policy::client) fn admit(
        &mut self,
        router: &Router,
        library: Library<'_>,
        request: &mut Request<Body>,
        now: Time,
    ) -> Option<Scope> {
        let call = self.setup.call(router, library);
        if call.has_optional_steps() || call.needs_following(request) {
            return None;
        }
        let rules = call.rules;
        let target = library.target(request.uri());
        let origin = call.policy.origins.table.get_or_make_if_room(rules.origin_key(request, target))?.ok()?;
        let pass = pass_without_waiting(&origin.layer)?;

        let quota_scope = rules.quota_scope(request, target);
        rules.add_idempotency_key(request);
        let clock = call.start_clock(request, now);
        let options = CallOptions::of(request);
        let is_resendable = || rules.is_always_resendable(request, call.has_repeatable_path(request));
        let scope = Scope::new(clock.deadline.limited_if(rules.attempt_limit(options, is_resendable), now), now);
        if scope.has_expired() {
            return None;
        }
        let slow_at = rules.backup_delay(options, library.own_timeout).map_or(Time::NEVER, |delay| now.plus(delay));

        // Last, so that nothing is taken for a call that goes to the pipeline after all.
        let permits = &origin.layer.bulkhead.permits;
        let permit = permits.take_free()?;
        let observer = Observer::start(permits);
        let state = self.state.insert(DirectState::empty());
        state.head.copy_from(request);
        state.body = request.body().in_memory().filter(|bytes| !bytes.is_empty()).cloned();
        let exchanged = Exchanged::prepare(rules, request, scope.deadline.at);
        let inherited = deadline::current();
        state.attempt =
            Some(DirectAttempt { pass, permit, observer, exchanged, origin, quota_scope, clock, inherited, slow_at });
        Some(scope)
    }

    /// When the pipeline must take the call over, if it has no answer by then.
    #[inline]
    pub(in crate::policy::client) fn slow_at(&self) -> Time {
        self.attempt().slow_at
    }

    pub(in crate::policy::client) fn inherited_deadline(&self) -> Deadline {
        self.attempt().inherited
    }

    #[inline]
    fn attempt(&self) -> &DirectAttempt {
        self.state.as_ref().and_then(|state| state.attempt.as_ref()).expect(WAS_ADMITTED)
    }

    /// Ends the call with `response`, if that is a plain success, and returns what the response is to be delivered with.
    /// Otherwise it does nothing.
    pub(in crate::policy::client) fn try_finish(
        &mut self,
        router: &Router,
        library: Library<'_>,
        response: ResponseView<'_>,
    ) -> Option<(Exchanged, Guards)> {
        let verdict = self.setup.rules.classify(&Note::NONE, Ok(response.head));
        if !verdict.is_success() {
            return None;
        }
        let mut state = self.state.take().expect(WAS_ADMITTED);
        let DirectAttempt { pass, permit, observer, exchanged, origin, quota_scope, clock, .. } =
            state.attempt.take().expect(WAS_ADMITTED);
        let origin = &*origin.layer;
        let breaker = Admitted::while_closed(&origin.breaker, pass);
        let admission = Admission { breaker, permit, observer, turn: None, at: clock.now };

        let meter = self.setup.take_meter();
        let call = self.setup.call(router, library);
        let head = &state.head;
        let to = Destination { call: &call, origin, head, scope: quota_scope, is_counted: &AtomicBool::new(false) };
        let mut guards = to.record_success(admission, response, &verdict, Time::now());
        origin.refill_budget(&verdict);
        if call.policy.reporter.hears_finished() {
            guards.success = call.report(Ok(response), meter);
        }
        state.recycle();
        Some((exchanged, guards))
    }

    /// Has the pipeline make the rest of the call. `answer` yields the result of the request that has been sent.
    pub(in crate::policy::client) async fn hand_over(
        &mut self,
        router: &Router,
        transport: &impl Transport,
        answer: Answer<'_>,
    ) -> Result<Incoming, Error> {
        let mut state = self.state.take().expect(WAS_ADMITTED);
        let DirectAttempt { pass, permit, observer, exchanged, origin, quota_scope, clock, .. } =
            state.attempt.take().expect(WAS_ADMITTED);
        let breaker = Admitted::while_closed(&origin.layer.breaker, pass);
        let admission = Admission { breaker, permit, observer, turn: None, at: clock.now };
        let start = Start::Sent(Box::new(Sent { answer, admission, exchanged }));

        let meter = self.setup.take_meter();
        let call = self.setup.call(router, transport.library());
        // This is never sent. Retries are made from what is saved of it, and are put in its place.
        let mut request = state.head.with_body(state.body.take().unwrap_or_default().into());
        state.recycle();
        let is_listed = call.has_repeatable_path(&request);
        let saved = SavedRequest::new(call.rules, &mut request, is_listed);
        let mut progress = Progress::new(clock, Outgoing::new(&saved, Arc::clone(&origin), quota_scope), None);
        let mut ended = Classified::not_sent();
        call.repeat_rounds(transport, &mut progress, &mut request, start, &mut ended).await;
        call.end(ended, meter)
    }
}

/// The breaker's pass, if nothing but the bulkhead could hold an attempt at `origin` back, and no hedge is planned.
#[inline]
fn pass_without_waiting(origin: &Origin) -> Option<ClosedPass> {
    if origin.pauses.may_hold_any() || origin.limiter().is_some() || origin.hedger().is_some() {
        return None;
    }
    origin.breaker.admit_if_closed()
}

impl ClientCall<'_> {
    /// Whether anything is switched on that comes before the first attempt, or stands around it.
    #[inline]
    fn has_optional_steps(&self) -> bool {
        let rules = self.rules;
        let around_call = rules.fallback().is_some() || rules.dead_letter.base.enabled || rules.retry.resume;
        let before_attempt = rules.endpoints.is_some() || !rules.hooks.credentials.is_empty() || rules.batch.is_some();
        let around_attempt =
            rules.retry.buffer_response.is_some() || self.policy.chaos.is_enabled() || span::is_heard();
        around_call || before_attempt || around_attempt
    }

    /// Whether the pipeline would watch the request's upload or time its response's body, or note something of it for later.
    #[inline]
    fn needs_following(&self, request: &Request<Body>) -> bool {
        !Upload::is_sent_at_once(request.body())
            || self.rules.may_limit_body(CallOptions::of(request))
            || !self.rules.note(request).is_empty()
            || journal_of(request).is_some()
            || (crate::time_left().is_some() && !self.rules.is_repeatable(request))
    }
}
