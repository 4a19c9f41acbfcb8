//! Sending a request again and again, until a result settles the call.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use http::Request;

use super::attempt::Attempt;
use super::destination::Destination;
use super::throttled::{LineDecision, Throttles};
use super::{Classified, ClientCall};
use crate::context::journal::{self, Journal};
use crate::context::pipeline::first_poll;
use crate::context::scope::{Scope, Timed};
use crate::context::{call, deadline};
use crate::http::{CallOptions, Guards, Incoming, QuotaScope, SavedHead, SavedRequest, journal_of};
use crate::keyed::Entry;
use crate::middleware::replay::{Echo, Prepared};
use crate::policy::client::origin::Origin;
use crate::policy::client::transport::Transport;
use crate::retry::{History, NextAttempt, Retrier};
use crate::throttling::Turn;
use crate::time::clock::CallClock;
use crate::time::{AtomicTime, Time};
use crate::{Attempts, Body, Error, Health, StopReason};

/// What one call has done so far: its deadline, its attempts and the cause of the last failure.
struct Progress<'a> {
    clock: CallClock,
    history: History,
    request: Outgoing<'a>,
    /// Set once the call has joined the line of throttled calls.
    throttles: Option<Throttles>,
    /// The first failure of a write that may have had its effect.
    uncertain: Option<Box<Classified>>,
    /// Where failed attempts are written down, if the call may become a dead letter.
    journal: Option<Arc<Journal>>,
}

/// The caller's request, and where its latest attempt went.
struct Outgoing<'a> {
    /// Each retry is copied from this.
    saved: &'a SavedRequest,
    /// The latest attempt's head, if a hook has had the chance to change it.
    changed: Option<Box<SavedHead>>,
    origin: Arc<Entry<Origin>>,
    scope: Option<QuotaScope>,
    is_counted: AtomicBool,
}

/// A retry that has been decided on.
struct Retry {
    next: NextAttempt,
    /// What is left of its delay.
    wait: Duration,
    turn: Option<Turn>,
}

impl<T: Transport> ClientCall<'_, T> {
    /// Sends `request` until it succeeds, or until another attempt is of no use, unsafe or too late.
    pub(super) async fn run_rounds(&self, request: &mut Request<Body>, now: Time, ended: &mut Classified) {
        let clock = self.start_clock(request, now);
        let origin = match self.check_deadline(&clock).and_then(|()| self.origin_of(request)) {
            Ok(origin) => origin,
            Err(refusal) => {
                *ended = self.failed(refusal);
                return;
            }
        };
        let target = self.transport.target(request.uri());
        let scope = self.rules.quota_scope(request, target);
        let listed = self.rules.is_repeatable_path(target);
        let saved = SavedRequest::new(self.rules, request, listed);
        let mut progress = Progress {
            clock,
            history: History::default(),
            request: Outgoing { saved: &saved, changed: None, origin, scope, is_counted: AtomicBool::new(false) },
            throttles: None,
            uncertain: None,
            journal: journal_of(request),
        };

        let mut turn = None;
        loop {
            let attempt = Attempt {
                call: self,
                to: self.destination(&progress.request),
                is_resendable: saved.is_always_resendable(),
                sent: AtomicTime::new(Time::NEVER),
            };
            attempt.run_round(request, turn, &mut progress.clock, &mut progress.history, ended).await;
            if ended.verdict.health() == Health::Success {
                progress.request.origin.layer.budget.deposit();
            }
            if let Ok(response) = &mut ended.result
                && ended.verdict.is_success()
            {
                if !progress.history.is_empty() {
                    annotate(response, Attempts::new(progress.history.attempt(), None));
                }
                return;
            }
            let failure = mem::replace(ended, Classified::not_sent());
            (*request, turn) = match Box::pin(self.prepare_retry(&mut progress, failure)).await {
                Ok(retry) => retry,
                Err(last) => {
                    *ended = last;
                    return;
                }
            };
        }
    }

    /// Nobody is waiting for the answer to a call that is already too late.
    #[inline]
    fn check_deadline(&self, clock: &CallClock) -> Result<(), Error> {
        if clock.now >= clock.deadline.at {
            return Err(self.policy.reporter.note_timeout(clock.deadline.error().unsent()));
        }
        Ok(())
    }

    #[inline]
    fn start_clock(&self, request: &Request<Body>, now: Time) -> CallClock {
        // Somebody else stops waiting at a deadline that is inherited or that came in a header, so it never moves.
        let asked = self.rules.asked_limit(request.headers());
        let inherited = deadline::current().inherited(now);
        let fixed = asked.map_or(inherited, |asked| inherited.limited(asked, now));

        let own = self.transport.own_timeout().or(asked.map(|asked| asked.duration));
        let mut limit = self.rules.client_limit(CallOptions::of(request), own);
        if !T::SHOWS_PROGRESS {
            limit.duration = limit.duration.saturating_add(self.rules.upload_allowance(request));
        }
        CallClock::movable(now, fixed.limited(limit, now), fixed.at, self.rules.batch.is_some())
    }

    #[inline]
    fn origin_of(&self, request: &Request<Body>) -> Result<Arc<Entry<Origin>>, Error> {
        let key = self.rules.origin_key(request, self.transport.target(request.uri()));
        self.policy.origins.table.get_or_make(key)
    }

    #[inline]
    fn destination<'a>(&'a self, request: &'a Outgoing<'_>) -> Destination<'a, T> {
        Destination {
            call: self,
            origin: &request.origin.layer,
            head: request.changed.as_deref().unwrap_or(&request.saved.head),
            scope: request.scope,
            is_counted: &request.is_counted,
        }
    }

    /// Yields the next request to send once it is due, or else what the call ends with.
    async fn prepare_retry(
        &self,
        progress: &mut Progress<'_>,
        mut ended: Classified,
    ) -> Result<(Request<Body>, Option<Turn>), Classified> {
        let origin = Arc::clone(&progress.request.origin.layer);
        let retrier = Retrier { settings: &self.rules.retry.base, budget: &origin.budget, reporter: &origin.reporter };
        ended.result = match ended.result {
            Err(refusal) if refusal.is_refusal() => {
                return Err(self.failed(retrier.abandon(&mut progress.history, refusal, StopReason::Refused)));
            }
            result => result,
        };

        let decision = self.decide(&retrier, progress, &mut ended).await;
        let copied = decision.and_then(|retry| match progress.request.saved.copy() {
            Some(request) => Ok((request, retry)),
            None => Err(Some(retrier.cancel(retry.next))),
        });
        let (request, retry) = match copied {
            Ok(copied) => copied,
            Err(reason) => {
                ended.result = retrier.finish(&progress.history, ended.result, &ended.verdict, reason, annotate);
                return Err(ended);
            }
        };
        progress.note_failure(&retrier, ended, retry.next);
        call::set_attempt(progress.history.attempt());

        progress.clock.back_off(retry.wait).await;
        match self.run_hook(progress, request).await {
            Ok(request) => Ok((request, retry.turn)),
            Err(error) => {
                let reason = if error.is_refusal() { StopReason::Refused } else { StopReason::Hook };
                let error = origin.reporter.note_timeout(error);
                Err(self.failed(retrier.abandon(&mut progress.history, error, reason)))
            }
        }
    }

    /// Decides on a retry, or says why there is none. A throttled call waits for its turn here.
    ///
    /// It corrects `ended` where that is the peer's answer to the call's own earlier attempt.
    async fn decide(
        &self,
        retrier: &Retrier<'_>,
        progress: &mut Progress<'_>,
        ended: &mut Classified,
    ) -> Result<Retry, Option<StopReason>> {
        let Progress { history, request, clock, throttles, uncertain, .. } = progress;
        match request.saved.echo(&ended.verdict).filter(|_| history.any_may_have_run()) {
            Some(Echo::AlreadyApplied) => {
                if let Some(first_failure) = uncertain.take() {
                    *ended = *first_failure;
                }
                return Err(Some(StopReason::NotRepeatable));
            }
            Some(Echo::StillRunning) => {
                ended.verdict = ended.verdict.still_running();
                let next = retrier.ask_again(history, &ended.verdict, clock.now, clock.wait_limit())?;
                return Ok(Retry { next, wait: next.delay, turn: None });
            }
            None => {}
        }

        // The time limit can have passed though there is no limit on waiting.
        let limit = if clock.now >= clock.deadline.at { clock.now } else { clock.wait_limit() };
        let resendable = request.saved.check(&ended.verdict);
        retrier.check(&ended.verdict, resendable, clock.now, limit)?;

        let failed_at = clock.now;
        if ended.is_throttled {
            let to = self.destination(request);
            let decision = to.wait_to_resend(retrier, history, throttles, ended, clock).await;
            if history.is_empty() {
                to.count_if_no_success_came(ended, clock.now);
            }
            match decision {
                LineDecision::Resend(mut next, turn) => {
                    next.delay = clock.now.since(failed_at);
                    return Ok(Retry { next, wait: Duration::ZERO, turn });
                }
                LineDecision::Stop(reason) => return Err(Some(reason)),
                LineDecision::NotForTheLine => {}
            }
        }
        let next = retrier.decide(history, &ended.verdict, resendable, failed_at, limit)?;
        Ok(Retry { next, wait: failed_at.plus(next.delay).since(clock.now), turn: None })
    }

    /// Lets the before-retry hook change `request`, and books the coming attempt to wherever it then goes.
    async fn run_hook(&self, progress: &mut Progress<'_>, request: Request<Body>) -> Result<Request<Body>, Error> {
        first_poll().await;
        let history = &progress.history;
        let hook = match self.rules.hooks.prepare_retry(request, history.attempt(), history.last_status()) {
            Prepared::Now(request) => return Ok(request),
            Prepared::Later(hook) => hook,
        };
        let request = Timed::new(Scope::new(progress.clock.deadline, progress.clock.now), hook).await?;
        progress.clock.now = Time::now();

        let outgoing = &mut progress.request;
        let origin = self.origin_of(&request)?;
        if !Arc::ptr_eq(&origin, &outgoing.origin) {
            outgoing.origin = origin;
            outgoing.is_counted = AtomicBool::new(false);
        }
        outgoing.scope = self.rules.quota_scope(&request, self.transport.target(request.uri()));
        outgoing.changed = Some(Box::new(SavedHead::of(&request)));
        Ok(request)
    }
}

impl Progress<'_> {
    /// Writes down a failed attempt that is to be followed by `next`.
    fn note_failure(&mut self, retrier: &Retrier<'_>, mut ended: Classified, next: NextAttempt) {
        if let Some(journal) = &self.journal {
            journal.push(journal::Attempt::ended(&ended.result, &ended.verdict));
        }
        let verdict = ended.verdict;
        if self.request.saved.is_write() && verdict.may_have_run() && self.uncertain.is_none() {
            let outline = ended.result.as_ref().err().map(Error::outline);
            // The retry may need the permit that this response holds.
            if let Ok(response) = &mut ended.result {
                response.guards = Guards::default();
            }
            self.uncertain = Some(Box::new(ended));
            retrier.retry(&mut self.history, &verdict, outline, next);
        } else {
            retrier.retry(&mut self.history, &verdict, ended.result.err(), next);
        }
    }
}

fn annotate(response: &mut Incoming, attempts: Attempts) {
    response.extensions_mut().insert(attempts);
}
