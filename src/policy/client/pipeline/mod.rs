//! What happens to one call through a client, from the outside in.
//!
//! | File | Covers |
//! |---|---|
//! | This one | The whole call: its policy, its dead letter, its fallback, and the report of how it ended |
//! | [`direct`] | The way of a call that waits for nothing and succeeds at once |
//! | [`direct_state`] | What such a call keeps while its request is in flight |
//! | [`retries`] | The deadline, and one round after another until one settles the call |
//! | [`decision`] | Whether a failed round is followed by another, when, and where |
//! | [`outgoing`] | The saved request, and the origin of its current attempt |
//! | [`failover`] | The choice of an endpoint, if the policy has several |
//! | [`credential`] | The token, if the policy has one for the origin |
//! | [`round`] | One attempt, and the copies that are sent beside it when it is slow |
//! | [`attempt`] | One request: admitting it, sending it, and classifying its result |
//! | [`destination`] | Where that request goes: its origin, quota and route. The next three are its methods. |
//! | [`admission`] | What holds a request back: a pause, the breaker, the rate limit and the bulkhead |
//! | [`record`] | What the origin learns from its result |
//! | [`throttled`] | The wait in line, if the peer throttled it |
//!
//! A request and its result are large, and moving them through each step would cost more than the steps do. So the steps
//! borrow the request, and write the result into one place that [`run`] owns.

mod admission;
mod attempt;
mod credential;
mod decision;
mod destination;
mod direct;
mod direct_state;
mod failover;
mod outgoing;
mod record;
mod retries;
mod round;
mod throttled;

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use http::Request;

pub(super) use self::direct::DirectCall;
use super::policy::ClientPolicy;
use super::router::{LinkedRule, Router};
use super::span::AttemptSpans;
use super::transport::{Library, Transport};
use crate::classify::judge_with;
use crate::context::deadline;
use crate::context::pipeline::first_poll;
use crate::dead_letter::Start;
use crate::event::{CallMeter, EventKind, PendingSuccess};
use crate::fallback::Standby;
use crate::http::{Download, Generation, Http, Incoming, Note, ResponseView, Rules, fallback, grpc, set_receipt};
use crate::time::Time;
use crate::{Attempts, Body, CallOptions, DeadLetterLayer, Error, ErrorKind, Priority, Verdict};

/// The policy and the rules that a call goes by.
pub(super) struct CallSetup {
    /// Set if a rule has handed the call to another policy.
    rule: Option<Arc<LinkedRule>>,
    /// Loaded once, so that a reload never changes a call half-way.
    rules: Arc<Rules>,
    priority: Priority,
    meter: Option<CallMeter>,
}

/// What stays the same throughout one call.
struct ClientCall<'a> {
    policy: &'a ClientPolicy,
    rules: &'a Rules,
    library: Library<'a>,
    priority: Priority,
    spans: AttemptSpans,
}

/// A result, and what it means.
struct Classified {
    result: Result<Incoming, Error>,
    verdict: Verdict,
    /// The peer turned the request away in the way that it throttles.
    is_throttled: bool,
    /// It is a failure that the breaker has been spared only because other requests may yet succeed.
    is_excused_for_now: bool,
    /// The request was handed to the transport.
    is_admitted: bool,
    /// The token that the request was sent with.
    token: Option<Generation>,
}

impl Classified {
    /// Stands in until the first result.
    #[inline]
    fn not_sent() -> Self {
        Self::new(Err(Error::refusal(ErrorKind::Inner, "", None)), Verdict::REFUSED)
    }

    #[inline]
    fn new(result: Result<Incoming, Error>, verdict: Verdict) -> Self {
        Self { result, verdict, is_throttled: false, is_excused_for_now: false, is_admitted: false, token: None }
    }
}

impl CallSetup {
    /// Finds the policy for `request`, and starts to count the call as in flight.
    #[inline(always)]
    pub(super) fn new(router: &Router, library: Library<'_>, request: &mut Request<Body>) -> Self {
        let rule = router.linked.first_match(request.method(), library.target(request.uri()));
        let (policy, rules) = match &rule {
            None => (&*router.policy, router.policy.http.load()),
            Some(rule) => (&*rule.policy, rule.rules(router.policy.http.load())),
        };
        grpc::fix_deadline(request);
        if rules.reads_uri() {
            *request.uri_mut() = library.target(request.uri()).to_uri().unwrap_or_default();
        }
        let meter = CallMeter::start(&policy.reporter, || rules.origin_key(request, library.target(request.uri())));
        Self { rule, rules, priority: CallOptions::of(request).priority, meter: Some(meter) }
    }

    #[inline]
    fn call<'a>(&'a self, router: &'a Router, library: Library<'a>) -> ClientCall<'a> {
        let policy = self.rule.as_ref().map_or(&router.policy, |rule| &rule.policy);
        ClientCall { policy, rules: &self.rules, library, priority: self.priority, spans: AttemptSpans::default() }
    }

    #[inline]
    fn take_meter(&mut self) -> CallMeter {
        self.meter.take().expect("a call ends once")
    }
}

/// Makes the call that began at `started`.
pub(super) async fn run(
    setup: &mut CallSetup,
    router: &Router,
    transport: &impl Transport,
    request: &mut Request<Body>,
    started: Time,
) -> Result<Incoming, Error> {
    let meter = setup.take_meter();
    let call = setup.call(router, transport.library());
    let rules = call.rules;
    let standby = rules.fallback().and_then(|_| rules.standby(request)).map(Box::new);

    // The rare steps are boxed, so that they add nothing to the size of every call.
    let mut ended = Classified::not_sent();
    if rules.retry.resume {
        Box::pin(call.download(router, transport, request, started, &mut ended)).await;
    } else if let Some(dead_letter) = call.dead_letter(router) {
        ended = Box::pin(call.send_or_keep(dead_letter, transport, mem::take(request))).await;
    } else {
        call.run_rounds(transport, request, started, &mut ended).await;
    }
    // It answers last, after the request is safely stored.
    if let Some(standby) = standby.filter(|_| !ended.verdict.is_success()) {
        ended.result = Box::pin(call.fall_back(*standby, ended.result, ended.verdict)).await;
    }
    call.end(ended, meter)
}

impl<'a> ClientCall<'a> {
    /// Sends the request in the same way, and makes the body of its response resume if it is a download.
    async fn download(
        &self,
        router: &'a Router,
        transport: &impl Transport,
        request: &mut Request<Body>,
        started: Time,
        ended: &mut Classified,
    ) {
        let download =
            match Download::of(request, self.rules, router.resume_client.as_ref(), &self.policy.download_resumes) {
                Ok(download) => download,
                Err(error) => {
                    *ended = self.failed(self.policy.reporter.refuse(error));
                    return;
                }
            };
        match self.dead_letter(router) {
            Some(dead_letter) => *ended = Box::pin(self.send_or_keep(dead_letter, transport, mem::take(request))).await,
            None => self.run_rounds(transport, request, started, ended).await,
        }
        if let (Some(download), Ok(response)) = (download, &mut ended.result) {
            download.prepare(response);
        }
    }

    /// The queue of the policy that the call entered comes first, since that is the one which the program redrives.
    #[inline]
    fn dead_letter(&self, router: &'a Router) -> Option<&'a DeadLetterLayer<Http, Http>> {
        if !self.rules.dead_letter.base.enabled {
            return None;
        }
        let has_own_queue = router.policy.http.rules().dead_letter.base.enabled;
        if has_own_queue { router.policy.dead_letter.as_ref() } else { self.policy.dead_letter.as_ref() }
    }

    /// Sends the request, and stores it if that fails. The time limit starts once the record is written ahead.
    async fn send_or_keep(
        &self,
        dead_letter: &DeadLetterLayer<Http, Http>,
        transport: &impl Transport,
        mut request: Request<Body>,
    ) -> Classified {
        self.rules.mark_local_keys(&mut request);
        let now = Time::now();
        let deadline = deadline::current().limited(self.rules.total_limit(&request), now);
        let mut ended = Classified::not_sent();
        let opening = match dead_letter.start(request, deadline.at.since(now)) {
            Start::Skipped(mut request) => {
                self.run_rounds(transport, &mut request, now, &mut ended).await;
                return ended;
            }
            Start::Opening(opening) => opening,
        };
        first_poll().await;
        let (request, mut recorded) = opening.await;
        match request {
            Ok(mut request) => {
                let mut sending = pin!(self.run_rounds(transport, &mut request, Time::now(), &mut ended));
                poll_fn(|cx| recorded.send(|| sending.as_mut().poll(cx))).await;
            }
            Err(refusal) => ended = self.failed(refusal),
        }
        let closing = recorded.close(&ended.result, &ended.verdict);
        if let Some(stored) = closing.await {
            match ended.result {
                Ok(ref mut response) => set_receipt(response.extensions_mut(), stored),
                Err(error) => ended.result = Err(error.with_stored(stored)),
            }
        }
        ended
    }

    async fn fall_back(
        &self,
        standby: Standby<Request<Body>>,
        failure: Result<Incoming, Error>,
        verdict: Verdict,
    ) -> Result<Incoming, Error> {
        fallback::stand_in(self.rules, standby, failure.map(Incoming::into_http), verdict).await.map(Incoming::from)
    }

    fn end(&self, mut ended: Classified, meter: CallMeter) -> Result<Incoming, Error> {
        if !ended.verdict.is_success() {
            crate::context::call::mark_failed();
        }
        // A handler that fails because of this call passes the wait on to its own caller.
        let wait = ended.result.as_ref().err().and_then(Error::retry_after).or(ended.verdict.wait());
        if let Some(wait) = wait.filter(|_| !ended.verdict.is_success()) {
            crate::context::call::mark_told_to_wait(wait);
        }
        if self.policy.reporter.hears_finished() {
            let success = self.report(ended.result.as_ref().map(Incoming::view), meter);
            if let Ok(response) = &mut ended.result {
                response.guards.success = success;
            }
        }
        ended.result.map_err(Error::outbound)
    }

    /// Reports the call's end. Returns the means to take a success back, if its body is still coming.
    fn report(&self, result: Result<ResponseView<'_>, &Error>, meter: CallMeter) -> PendingSuccess {
        let finished = match result {
            Ok(ResponseView { head, .. }) => {
                EventKind::Finished { status: Some(head.status.as_u16()), error: None, cause: head.cause() }
            }
            Err(error) => EventKind::Finished { status: None, error: Some(error.kind()), cause: error.failure_cause() },
        };
        let success = meter.finish(&finished);
        let success = Some(success).filter(|_| result.is_ok_and(|response| response.is_streaming));
        let attempts = result.map_or_else(Error::attempts, |response| Attempts::of(response.head.extensions));
        self.policy.reporter.emit_at(Some(attempts.count().max(1)), finished);
        success.unwrap_or_default()
    }

    /// Classifies an error that arose on this side, outside any attempt.
    fn failed(&self, error: Error) -> Classified {
        let classify = || self.rules.classify(&Note::NONE, Err(&error));
        let verdict = judge_with(classify, Some(&error), || false);
        Classified::new(Err(error), verdict)
    }
}
