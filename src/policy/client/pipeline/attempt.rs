//! One attempt: one request out, one response head back, and its verdict.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};

use http::Request;
use tracing::{Instrument, Span};

use super::admission::Admission;
use super::destination::Destination;
use super::failover::{answer_of, no_endpoint};
use super::outgoing::Outgoing;
use super::{Classified, ClientCall};
use crate::chaos::{ChaosStage, Fault};
use crate::classify::judge_with;
use crate::context::deadline::Limit;
use crate::context::downstream::SideEffect;
use crate::context::scope::{Scope, Timed};
use crate::http::{CallOptions, Exchanged, Incoming, Note, Upload};
use crate::policy::client::span;
use crate::policy::client::transport::Transport;
use crate::throttling::Turn;
use crate::time::alarm::{Alarm, wait_until};
use crate::time::clock::CallClock;
use crate::time::{AtomicTime, Time};
use crate::{Body, Error};

/// Where an attempt stands when the pipeline begins to run it.
pub(super) enum Start<'a> {
    /// It has its turn in the line of throttled calls, if it has waited there.
    Unsent(Option<Turn>),
    Sent(Box<Sent<'a>>),
}

/// A request that was sent [directly](super::direct).
pub(super) struct Sent<'a> {
    pub(super) answer: Answer<'a>,
    pub(super) admission: Admission<'a>,
    pub(super) exchanged: Exchanged,
}

pub(in crate::policy::client) type Answer<'a> = Pin<&'a mut (dyn Future<Output = Result<Incoming, Error>> + Send)>;

/// What an attempt and its copies share.
pub(super) struct Attempt<'a, T> {
    pub(super) call: &'a ClientCall<'a>,
    pub(super) transport: &'a T,
    pub(super) to: Destination<'a>,
    pub(super) outgoing: &'a Outgoing<'a>,
    /// When it left our queues, or `Time::NEVER`.
    pub(super) sent: AtomicTime,
}

impl<'a, T: Transport> Attempt<'a, T> {
    #[inline]
    pub(super) fn new(call: &'a ClientCall<'a>, transport: &'a T, outgoing: &'a Outgoing<'a>) -> Self {
        Self { call, transport, to: call.destination(outgoing), outgoing, sent: AtomicTime::new(Time::NEVER) }
    }

    /// Runs the attempt from `start` to its end.
    pub(super) async fn run_from(
        &self,
        request: &mut Request<Body>,
        start: Start<'_>,
        clock: &mut CallClock,
        ended: &mut Classified,
    ) {
        match start {
            Start::Unsent(turn) => self.run(request, turn, clock, ended).await,
            Start::Sent(sent) => Box::pin(self.await_answer(*sent, clock, ended)).await,
        }
    }

    /// Waits until `request` may go, sends it, and tells its origin how that ended.
    pub(super) async fn run(
        &self,
        request: &mut Request<Body>,
        turn: Option<Turn>,
        clock: &mut CallClock,
        ended: &mut Classified,
    ) {
        let rules = self.call.rules;
        let admitted = match self.outgoing.credential {
            None => self.to.admit(turn, clock).await,
            Some(credential) => {
                Box::pin(self.to.admit_with_token(credential, request, turn, clock, &mut ended.token)).await
            }
        };
        let admission = match admitted {
            Ok(admission) if self.has_lost_its_endpoint() => {
                self.to.give_back(admission.turn, clock.now);
                // The token was for that endpoint.
                if let Some(credential) = self.outgoing.credential {
                    request.headers_mut().remove(credential.header_name());
                }
                *ended = self.call.failed(no_endpoint());
                return;
            }
            Ok(admission) => admission,
            Err(refusal) => {
                self.to.give_back(turn, clock.now);
                *ended = self.call.failed(refusal);
                return;
            }
        };
        self.sent.store(clock.now);
        ended.is_admitted = true;

        // The attempt's limit starts here, so that it times the peer and not our queues.
        let limit = rules.attempt_limit(CallOptions::of(request), || self.outgoing.saved.is_always_resendable());
        let scope = Scope::new(clock.deadline.limited_if(limit, clock.now), clock.now);
        let note = rules.note(request);
        let side_effect = if self.outgoing.saved.is_repeatable() { None } else { SideEffect::begin() };
        let upload = if clock.is_movable() { rules.upload_to_follow(request) } else { None };
        let span = self.call.spans.start(&self.call.policy.reporter, request, &self.call.library);
        pin!(async {
            ended.result = match upload {
                _ if scope.has_expired() => Err(scope.deadline.error().unsent()),
                Some(upload) => Box::pin(self.send_while_progressing(request, limit, upload, clock)).await,
                None if self.call.policy.chaos.is_enabled() => Box::pin(self.exchange_with_chaos(request, scope)).await,
                None => self.exchange(request, scope).await,
            };
        })
        .instrument(span.clone())
        .await;
        self.conclude(admission, &note, span, clock, ended);
        if let Some(side_effect) = side_effect
            && !ended.verdict.may_have_run()
        {
            side_effect.retract();
        }
    }

    /// Whether its endpoint has left the list since it was chosen. That address may be another service's by now.
    fn has_lost_its_endpoint(&self) -> bool {
        self.outgoing.endpoint.as_ref().is_some_and(|endpoint| !endpoint.is_listed())
    }

    async fn await_answer(&self, sent: Sent<'_>, clock: &mut CallClock, ended: &mut Classified) {
        let Sent { answer, admission, exchanged } = sent;
        self.sent.store(admission.at);
        ended.is_admitted = true;
        ended.result = answer.await;
        if let Ok(response) = &mut ended.result {
            exchanged.limit_body(response);
        }
        self.conclude(admission, &Note::NONE, Span::none(), clock, ended);
    }

    /// Classifies the result, and tells the origin and the endpoint.
    #[inline]
    fn conclude(
        &self,
        admission: Admission<'_>,
        note: &Note,
        span: Span,
        clock: &mut CallClock,
        ended: &mut Classified,
    ) {
        clock.now = Time::now();
        let result = ended.result.as_ref();
        let classify = || self.call.rules.classify(note, result.map(Incoming::head));
        ended.verdict = judge_with(classify, result.err(), || clock.deadline.has_passed_excused(clock.now));
        span::finish(span, &ended.result, &ended.verdict);
        let sent = admission.at;
        self.to.record(admission, ended, clock.now);
        if let Some(endpoint) = &self.outgoing.endpoint {
            endpoint.end(answer_of(ended, sent, clock.now), clock.now);
        }
    }

    async fn exchange(&self, request: &mut Request<Body>, scope: Scope) -> Result<Incoming, Error> {
        let exchanged = Exchanged::prepare(self.call.rules, request, scope.deadline.at);
        let mut result = self.transport.send(request, scope).await;
        let Some(whole) = result.as_mut().ok().and_then(|response| exchanged.receive(response)) else { return result };
        drop(result);
        Box::pin(Timed::new(scope, whole)).await.map(Incoming::from)
    }

    /// An exchange, with whatever chaos has in store for it.
    async fn exchange_with_chaos(&self, request: &mut Request<Body>, scope: Scope) -> Result<Incoming, Error> {
        match self.call.policy.chaos.draw() {
            None => self.exchange(request, scope).await,
            Some(fault) => Box::pin(self.exchange_with_fault(request, scope, fault)).await,
        }
    }

    /// Sends an upload, and starts the call's time limit afresh each time the peer takes a piece of it.
    async fn send_while_progressing(
        &self,
        request: &mut Request<Body>,
        limit: Option<Limit>,
        upload: Upload,
        clock: &mut CallClock,
    ) -> Result<Incoming, Error> {
        let scope = Scope::new(clock.latest_deadline().limited_if(limit, clock.now), clock.now);
        let mut sending = pin!(self.exchange_with_chaos(request, scope));
        let mut alarm = pin!(Alarm::default());
        poll_fn(|cx| {
            let polled = sending.as_mut().poll(cx);
            clock.restart_at(upload.last_progress());
            if polled.is_ready() {
                return polled;
            }
            ready!(alarm.as_mut().poll_until(clock.deadline.at, cx));
            Poll::Ready(Err(clock.deadline.error()))
        })
        .await
    }

    /// An exchange that chaos makes slow, or makes fail. Its faults look real to everything outside it.
    async fn exchange_with_fault(
        &self,
        request: &mut Request<Body>,
        scope: Scope,
        fault: Fault,
    ) -> Result<Incoming, Error> {
        let injected = || self.call.rules.injected_response().map(Incoming::from).ok_or_else(|| fault.error());
        match fault.stage {
            ChaosStage::Before => {
                add_latency(fault, scope).await?;
                if fault.fails { injected() } else { self.exchange(request, scope).await }
            }
            ChaosStage::After => {
                let result = self.exchange(request, scope).await;
                if Time::now() >= scope.deadline.at {
                    return result;
                }
                add_latency(fault, scope).await?;
                if fault.fails { injected() } else { result }
            }
        }
    }
}

/// The wait is not booked as ours, since it stands for a slow peer.
async fn add_latency(fault: Fault, scope: Scope) -> Result<(), Error> {
    if !fault.latency.is_zero() {
        let ends = Time::now().plus(fault.latency);
        Timed::new(scope, async { Ok::<_, Error>(wait_until(ends).await) }).await?;
    }
    Ok(())
}
