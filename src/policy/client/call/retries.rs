//! Sending a request again and again, until a result settles the call.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use http::Request;

use super::attempt::{Attempt, Ended};
use super::exchange::unreadable_body;
use super::failover::Failover;
use super::{ClientCall, Outcome};
use crate::context::scope::Scope;
use crate::context::{call, deadline};
use crate::http::{CallOptions, Guards, Incoming, SavedRequest, grpc, journal_of};
use crate::middleware::replay::{Prepared, Resend};
use crate::policy::client::transport::Transport;
use crate::retry::{Decision, Failures, NextAttempt, Retrier};
use crate::throttling::Slot;
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Attempts, Body, Error, Health, StopReason};

/// What one call has been through so far.
struct Progress {
    clock: CallClock,
    failures: Failures<Incoming>,
    /// When it was last throttled.
    throttled_at: Option<Time>,
}

/// A retry that has been decided on.
struct Retry {
    next: NextAttempt,
    /// What is left of its delay.
    wait: Duration,
    slot: Option<Slot>,
    /// It goes to the same endpoint as the attempt before.
    stays: bool,
}

impl ClientCall<'_> {
    /// Sends `request` until it succeeds, or until another attempt is of no use, unsafe or too late.
    pub(super) async fn send_with_retries(
        &self,
        transport: &impl Transport,
        request: Box<Request<Body>>,
        now: Time,
    ) -> Outcome {
        let mut clock = self.start_clock(&request, now);
        if self.rules.shadow {
            // What is left is the deadline of whoever waits for this call.
            clock = CallClock::new(now, clock.latest_deadline());
        }
        // Nobody is waiting for the answer to a call that is already too late.
        if now >= clock.deadline.at {
            return self.failed(self.policy.reporter.note_timeout(clock.deadline.error().unsent()));
        }
        let mut progress = Progress { clock, failures: Failures::new(journal_of(&request)), throttled_at: None };
        let saved = self.save(request);
        let failover = Failover::of(self.rules, saved.head());
        let mut attempt = match Attempt::first(self, &saved, failover.as_deref(), now) {
            Ok(attempt) => attempt,
            Err(refusal) => return self.failed(refusal),
        };
        loop {
            let history = &mut progress.failures.history;
            let failure = match attempt.run(transport, &mut progress.clock, history).await {
                Ok(Ended { mut outcome, .. }) if outcome.verdict.is_success() && outcome.result.is_ok() => {
                    if let Ok(response) = &mut outcome.result
                        && !history.is_empty()
                    {
                        annotate(response, Attempts::new(history.attempt(), None));
                    }
                    return outcome;
                }
                Ok(failure) => failure,
                Err(refusal) => match attempt.move_elsewhere(refusal, history, progress.clock.now) {
                    Ok(moved) => {
                        attempt = moved;
                        continue;
                    }
                    Err(refusal) => {
                        let refusal = self.failed(refusal);
                        match Box::pin(self.fall_back_or_wait(refusal, history, &mut progress.clock)).await {
                            Some(refusal) => Ended::unsent(refusal),
                            None => continue,
                        }
                    }
                },
            };
            match Box::pin(attempt.after_failure(failure, &mut progress)).await {
                ControlFlow::Continue(next) => attempt = next,
                ControlFlow::Break(last) => return last,
            }
        }
    }

    #[inline]
    fn save(&self, request: Box<Request<Body>>) -> SavedRequest {
        let is_listed = self.rules.is_repeatable_path(self.library.target(request.uri()));
        SavedRequest::new(self.rules, request, is_listed)
    }

    #[inline]
    pub(super) fn start_clock(&self, request: &Request<Body>, now: Time) -> CallClock {
        // Somebody else stops waiting at a deadline that is inherited or that came in a header, so it never moves.
        let asked = self.rules.timeout.asked_limit(request.headers());
        let fixed = deadline::current().inherited(now).limited_if(asked, now);

        // tonic writes a call's own timeout as `grpc-timeout`. Any other header may have been passed on from a stranger.
        let own = self.library.own_timeout.or_else(|| asked.and_then(|_| grpc::timeout(request.headers())));
        let mut limit = self.rules.client_limit(CallOptions::of(request), own);
        if !self.library.shows_progress {
            limit.duration = limit.duration.saturating_add(self.rules.upload_allowance(request));
        }
        CallClock::movable(now, fixed.limited(limit, now), fixed.at, self.rules.batch.is_some())
    }
}

impl Attempt<'_> {
    /// Yields the next attempt once it is due, or else what the call ends with.
    async fn after_failure(&self, mut failure: Ended, progress: &mut Progress) -> ControlFlow<Outcome, Self> {
        let origin = self.origin();
        let retrier =
            Retrier { settings: &self.call.rules.retry.base, budget: self.budget(), reporter: &origin.reporter };
        let resend = self.original.resend(&failure.outcome.verdict);
        let retry = match self.decide(&retrier, &mut failure, resend, progress).await {
            Ok(retry) if self.original.copy_body().is_some() => Ok(retry),
            Ok(retry) => Err(Some(retrier.cancel(retry.next))),
            Err(reason) => Err(reason),
        };
        let Progress { clock, failures, .. } = progress;
        let retry = match retry {
            Ok(retry) => retry,
            Err(reason) => return ControlFlow::Break(failures.stop(&retrier, failure.outcome, reason, annotate)),
        };

        failures
            .add(&retrier, failure.outcome, resend, retry.next, |response| *response.guards_mut() = Guards::default());
        call::set_attempt(failures.history.attempt());
        clock.back_off(retry.wait).await;
        match self.next(&retry, progress).await {
            Ok(next) => ControlFlow::Continue(next),
            Err(error) => {
                let reason = if error.is_refusal() { StopReason::Refused } else { StopReason::Hook };
                let error = origin.reporter.note_timeout(error);
                ControlFlow::Break(self.call.failed(retrier.abandon(&mut progress.failures.history, error, reason)))
            }
        }
    }

    /// Decides on a retry, or says why there is none. A throttled call waits for its slot here.
    async fn decide(
        &self,
        retrier: &Retrier<'_>,
        Ended { outcome: failure, is_throttled, token }: &mut Ended,
        resend: Resend,
        Progress { clock, failures, throttled_at }: &mut Progress,
    ) -> Result<Retry, Option<StopReason>> {
        let at_once = |next, stays| Retry { next, wait: Duration::ZERO, slot: None, stays };
        if let Some(rejected) = self.rejected_token(failure, *token) {
            self.renew_token(rejected, &failures.history, failure, clock).await?;
            return Ok(at_once(NextAttempt::UNCOUNTED, true));
        }

        // The time limit can have passed though there is no limit on waiting.
        let limit = if clock.now >= clock.deadline.at { clock.now } else { clock.wait_limit() };
        let failed_at = clock.now;
        match failures.decide_early(retrier, failure, resend, failed_at, limit) {
            Some(Decision::Stop(reason)) => return Err(reason),
            Some(Decision::Retry(next)) => return Ok(Retry { wait: next.delay, ..at_once(next, true) }),
            None => {}
        }

        // A sound endpoint is not the one in trouble, so it needs neither a back-off nor the budget to protect it.
        let history = &failures.history;
        let stays = !self.may_move(history.any_may_have_run() || failure.verdict.may_have_run());
        let may_fail_over = !stays && history.counted_attempt() < retrier.settings.max_attempts;
        if may_fail_over && self.untried_endpoint(failed_at).is_some_and(|choice| choice.is_promising) {
            return Ok(at_once(NextAttempt::AT_ONCE, stays));
        }

        let is_told_to_wait =
            failure.verdict.wait().is_some() || (*is_throttled && failure.verdict.health() != Health::Failure);
        if is_told_to_wait || self.call.prefers_fallback_to_retry(clock.now) {
            self.call.offer_to_fallback(failure, history, clock).await?;
        }

        let may_queue = *is_throttled && self.may_queue(&failure.verdict, clock.now);
        // A 503 is more often a passing failure than a quota, so it gets the usual retries first.
        let queues_first =
            may_queue && (failure.verdict.health() != Health::Failure || self.call.rules.batch.is_some());
        let back_off =
            |failure: &Outcome, now: Time| match failures.back_off(retrier, &failure.verdict, failed_at, limit) {
                Decision::Stop(reason) => Err(reason),
                Decision::Retry(next) => {
                    Ok(Retry { wait: failed_at.plus(next.delay).since(now), ..at_once(next, stays) })
                }
            };
        let mut usual_stop = StopReason::Budget;
        if !queues_first {
            match back_off(failure, clock.now) {
                Err(Some(reason @ (StopReason::Budget | StopReason::MaxAttempts))) if may_queue => usual_stop = reason,
                decided => return decided,
            }
        }
        self.call.offer_to_fallback(failure, history, clock).await?;
        match self.wait_to_resend(retrier, history, failure, throttled_at.replace(failed_at), clock).await {
            Some(Ok((mut next, slot))) => {
                next.delay = clock.now.since(failed_at);
                Ok(Retry { slot, ..at_once(next, true) })
            }
            Some(Err(reason)) => Err(Some(reason)),
            None if failure.verdict.is_strict => back_off(failure, clock.now),
            None => Err(Some(usual_stop)),
        }
    }

    /// Chooses the endpoint of the attempt after this one, and lets the before-retry hook change its request.
    async fn next(&self, retry: &Retry, Progress { clock, failures, .. }: &mut Progress) -> Result<Self, Error> {
        let history = &failures.history;
        let mut endpoint = self.endpoint_of_retry(retry.stays, history, clock.now)?;
        let mut changed = None;
        if self.call.rules.hooks.has_before_retry() {
            let mut request = self.original.copy().ok_or_else(unreadable_body)?;
            if let Some(chosen) = &endpoint {
                chosen.endpoint().apply_to(&mut request);
            }
            let request = match self.call.rules.hooks.prepare_retry(request, history.attempt(), history.last_status()) {
                Prepared::Now(request) => request,
                Prepared::Later(hook) => Scope::new(clock.deadline, clock.now).run(hook).await?,
            };
            clock.now = Time::now();
            // The hook may have sent it somewhere else.
            let origin = self.call.library.target(request.uri()).origin();
            endpoint.take_if(|chosen| *chosen.endpoint().key() != origin);
            changed = Some(Arc::new(self.call.save(Box::new(request))));
        }
        let mut next = Self::new(self.call, self.original, changed, self.failover, endpoint)?;
        next.slot = retry.slot;
        Ok(next)
    }
}

fn annotate(response: &mut Incoming, attempts: Attempts) {
    response.extensions_mut().insert(attempts);
}
