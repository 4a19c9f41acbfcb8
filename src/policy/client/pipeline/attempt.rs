//! One attempt: one request out, one response head back, and what the origin learns from it.

use http::Request;

use super::admission::Admission;
use super::{Call, Classified};
use crate::chaos::{ChaosStage, Fault};
use crate::classify::judge_with;
use crate::context::scope::{Scope, Timed};
use crate::http::{CallOptions, Exchanged, Incoming, Received, SavedHead};
use crate::pause::QuotaId;
use crate::policy::client::origin::Origin;
use crate::policy::client::transport::Transport;
use crate::time::Time;
use crate::time::alarm::wait_until;
use crate::time::clock::CallClock;
use crate::{Body, Error, Verdict};

/// What an attempt and its copies share.
pub(super) struct Attempt<'a, T> {
    pub(super) call: &'a Call<'a, T>,
    pub(super) origin: &'a Origin,
    /// The head of the request that is sent.
    pub(super) head: &'a SavedHead,
    /// Whether another attempt could follow one that is cut short.
    pub(super) is_resendable: bool,
}

/// How an attempt ended, and when.
pub(super) struct Ended {
    pub(super) classified: Classified,
    pub(super) clock: CallClock,
}

impl<T: Transport> Attempt<'_, T> {
    pub(super) async fn run(&self, request: Request<Body>, mut clock: CallClock) -> Ended {
        let rules = self.call.rules;
        let admission = match self.admit(&mut clock).await {
            Ok(admission) => admission,
            Err(refusal) => return Ended { classified: self.call.failed(refusal), clock },
        };

        // The attempt's limit starts here, so that it times the peer and not our queues.
        let limit = rules.attempt_limit(CallOptions::of(&request), self.is_resendable);
        let scope = Scope::new(clock.deadline.limited(limit, clock.now), clock.now);
        let note = rules.note(&request);
        let result = match self.call.policy.chaos.draw() {
            _ if scope.has_expired() => Err(scope.deadline.error().unsent()),
            None => self.exchange(request, scope).await,
            Some(fault) => Box::pin(self.exchange_with_fault(request, scope, fault)).await,
        };
        clock.now = Time::now();

        let mut result = result.map_err(|error| self.origin.reporter.note_timeout(error));
        let classify = || rules.classify(&note, result.as_ref().map(Incoming::head));
        let verdict = judge_with(classify, result.as_ref().err(), || clock.deadline.has_passed_excused(clock.now));
        self.record(admission, &mut result, &verdict, clock.now);
        Ended { classified: Classified { result, verdict }, clock }
    }

    async fn exchange(&self, mut request: Request<Body>, scope: Scope) -> Result<Incoming, Error> {
        let exchanged = Exchanged::prepare(self.call.rules, &mut request, scope.deadline.at);
        let response = self.call.transport.send(request, scope).await?;
        match exchanged.receive(response) {
            Received::Ready(response) => Ok(response),
            Received::Buffering(whole) => Box::pin(Timed::new(scope, whole)).await.map(Incoming::from),
        }
    }

    /// An exchange that chaos makes slow, or makes fail. Its faults look real to everything outside it.
    async fn exchange_with_fault(&self, request: Request<Body>, scope: Scope, fault: Fault) -> Result<Incoming, Error> {
        let delay = async || {
            let ends = Time::now().plus(fault.latency);
            Timed::new(scope, async { Ok::<_, Error>(wait_until(ends).await) }).await
        };
        let injected = || self.call.rules.injected_response().map(Incoming::from).ok_or_else(|| fault.error());
        match fault.stage {
            ChaosStage::Before => {
                if !fault.latency.is_zero() {
                    delay().await?;
                }
                if fault.fails { injected() } else { self.exchange(request, scope).await }
            }
            ChaosStage::After => {
                let result = self.exchange(request, scope).await;
                if Time::now() >= scope.deadline.at {
                    return result;
                }
                if !fault.latency.is_zero() {
                    delay().await?;
                }
                if fault.fails { injected() } else { result }
            }
        }
    }

    /// Tells the pause, the breaker and the bulkhead how the attempt ended.
    #[inline]
    fn record(&self, admission: Admission<'_>, result: &mut Result<Incoming, Error>, verdict: &Verdict, now: Time) {
        // First, so that no call which takes over the permit leaves inside the pause.
        if let Some(hint) = verdict.pause() {
            self.origin.pauses.obey(self.quota(), hint, now);
        }
        let Admission { breaker, permit, observer } = admission;
        let is_streaming = result.as_ref().is_ok_and(Incoming::is_streaming);
        let recorded = breaker.record(verdict, is_streaming, now);
        match result {
            Ok(response) if is_streaming => {
                response.guards.recorded = recorded;
                response.guards.permit = Some(permit).filter(|permit| permit.outlives_call());
            }
            _ => drop(permit),
        }
        if let Some(observer) = observer {
            observer.finish(result.as_ref().map(|response| !response.head().reports_error()));
        }
    }

    /// The quota that the request draws on.
    pub(super) fn quota(&self) -> QuotaId {
        let origin = self.call.transport.target(&self.head.uri).origin();
        QuotaId::of(&self.call.rules.tenant(origin, self.head.headers()))
    }
}
