//! Sending a request again and again, until a result settles the call.

use std::mem;
use std::sync::Arc;

use http::Request;

use super::attempt::{Attempt, Start};
use super::failover::Failover;
use super::outgoing::Outgoing;
use super::throttled::Throttles;
use super::{Classified, ClientCall};
use crate::context::journal::{self, Journal};
use crate::context::pipeline::first_poll;
use crate::context::scope::{Scope, Timed};
use crate::context::{call, deadline};
use crate::http::{CallOptions, Guards, Incoming, SavedRequest, journal_of};
use crate::middleware::replay::Prepared;
use crate::policy::client::transport::Transport;
use crate::retry::{History, NextAttempt, Retrier};
use crate::throttling::Turn;
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Attempts, Body, Error, StopReason};

/// What one call has done so far: its deadline, its attempts and the cause of the last failure.
pub(super) struct Progress<'a> {
    pub(super) clock: CallClock,
    pub(super) history: History,
    pub(super) outgoing: Outgoing<'a>,
    /// Set once the call has joined the line of throttled calls.
    pub(super) throttles: Option<Throttles>,
    /// The first failure of a write that may have had its effect.
    pub(super) uncertain: Option<Box<Classified>>,
    /// Where failed attempts are written down, if the call may become a dead letter.
    journal: Option<Arc<Journal>>,
}

impl<'a> ClientCall<'a> {
    /// Sends `request` until it succeeds, or until another attempt is of no use, unsafe or too late.
    pub(super) async fn run_rounds(
        &self,
        transport: &impl Transport,
        request: &mut Request<Body>,
        now: Time,
        ended: &mut Classified,
    ) {
        let clock = self.start_clock(request, now);
        if let Err(refusal) = self.check_deadline(&clock) {
            *ended = self.failed(refusal);
            return;
        }
        let is_listed = self.has_repeatable_path(request);
        let saved = SavedRequest::new(self.rules, request, is_listed);
        let failover = self.rules.endpoints.as_ref().and_then(|endpoints| Failover::of(self.rules, endpoints, request));
        let outgoing = match self.outgoing(request, &saved, failover.as_deref(), now) {
            Ok(outgoing) => outgoing,
            Err(refusal) => {
                *ended = self.failed(refusal);
                return;
            }
        };
        let mut progress = Progress::new(clock, outgoing, journal_of(request));
        self.repeat_rounds(transport, &mut progress, request, Start::Unsent(None), ended).await;
    }

    /// Runs the first round from `start`, and as many more as the call needs.
    pub(super) async fn repeat_rounds(
        &self,
        transport: &impl Transport,
        progress: &mut Progress<'a>,
        request: &mut Request<Body>,
        mut start: Start<'_>,
        ended: &mut Classified,
    ) {
        loop {
            let attempt = Attempt::new(self, transport, &progress.outgoing);
            attempt.run_round(request, start, &mut progress.clock, &mut progress.history, ended).await;
            progress.outgoing.origin.layer.refill_budget(&ended.verdict);
            if let Ok(response) = &mut ended.result
                && ended.verdict.is_success()
            {
                if !progress.history.is_empty() {
                    annotate(response, Attempts::new(progress.history.attempt(), None));
                }
                return;
            }
            if self.move_refused_request(progress, request, ended) {
                start = Start::Unsent(None);
                continue;
            }
            let failure = mem::replace(ended, Classified::not_sent());
            match Box::pin(self.prepare_retry(progress, failure)).await {
                Ok((retry, turn)) => {
                    *request = retry;
                    start = Start::Unsent(turn);
                }
                Err(last) => {
                    *ended = last;
                    return;
                }
            }
        }
    }

    #[inline]
    pub(super) fn has_repeatable_path(&self, request: &Request<Body>) -> bool {
        self.rules.is_repeatable_path(self.library.target(request.uri()))
    }

    /// Nobody is waiting for the answer to a call that is already too late.
    #[inline]
    fn check_deadline(&self, clock: &CallClock) -> Result<(), Error> {
        if clock.now >= clock.deadline.at {
            return Err(self.policy.reporter.note_timeout(clock.deadline.error().unsent()));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn start_clock(&self, request: &Request<Body>, now: Time) -> CallClock {
        // Somebody else stops waiting at a deadline that is inherited or that came in a header, so it never moves.
        let asked = self.rules.asked_limit(request.headers());
        let inherited = deadline::current().inherited(now);
        let fixed = asked.map_or(inherited, |asked| inherited.limited(asked, now));

        let own = self.library.own_timeout.or(asked.map(|asked| asked.duration));
        let mut limit = self.rules.client_limit(CallOptions::of(request), own);
        if !self.library.shows_progress {
            limit.duration = limit.duration.saturating_add(self.rules.upload_allowance(request));
        }
        CallClock::movable(now, fixed.limited(limit, now), fixed.at, self.rules.batch.is_some())
    }

    /// Yields the next request to send once it is due, or else what the call ends with.
    async fn prepare_retry(
        &self,
        progress: &mut Progress<'a>,
        mut ended: Classified,
    ) -> Result<(Request<Body>, Option<Turn>), Classified> {
        let origin = Arc::clone(&progress.outgoing.origin.layer);
        let retrier = Retrier { settings: &self.rules.retry.base, budget: &origin.budget, reporter: &origin.reporter };
        ended.result = match ended.result {
            Err(refusal) if refusal.is_refusal() => {
                return Err(self.failed(retrier.abandon(&mut progress.history, refusal, StopReason::Refused)));
            }
            result => result,
        };

        let decision = self.decide(&retrier, progress, &mut ended).await;
        let copied = decision.and_then(|retry| match progress.outgoing.saved.copy() {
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
        match self.address_retry(progress, request, retry.stays).await {
            Ok(request) => Ok((request, retry.turn)),
            Err(error) => {
                let reason = if error.is_refusal() { StopReason::Refused } else { StopReason::Hook };
                let error = origin.reporter.note_timeout(error);
                Err(self.failed(retrier.abandon(&mut progress.history, error, reason)))
            }
        }
    }

    /// Gives `request` its endpoint, lets the before-retry hook change it, and books the attempt to wherever it then goes.
    async fn address_retry(
        &self,
        progress: &mut Progress<'a>,
        mut request: Request<Body>,
        stays: bool,
    ) -> Result<Request<Body>, Error> {
        first_poll().await;
        self.send_retry_to_endpoint(progress, &mut request, stays)?;
        let history = &progress.history;
        let hook = match self.rules.hooks.prepare_retry(request, history.attempt(), history.last_status()) {
            Prepared::Now(request) => return Ok(request),
            Prepared::Later(hook) => hook,
        };
        let request = Timed::new(Scope::new(progress.clock.deadline, progress.clock.now), hook).await?;
        progress.clock.now = Time::now();
        self.follow(&mut progress.outgoing, &request)?;
        Ok(request)
    }
}

impl<'a> Progress<'a> {
    #[inline]
    pub(super) fn new(clock: CallClock, outgoing: Outgoing<'a>, journal: Option<Arc<Journal>>) -> Self {
        Self { clock, history: History::default(), outgoing, throttles: None, uncertain: None, journal }
    }

    /// Writes down a failed attempt that is to be followed by `next`.
    fn note_failure(&mut self, retrier: &Retrier<'_>, mut ended: Classified, next: NextAttempt) {
        if let Some(journal) = &self.journal {
            journal.push(journal::Attempt::ended(&ended.result, &ended.verdict));
        }
        let verdict = ended.verdict;
        if self.outgoing.saved.is_write() && verdict.may_have_run() && self.uncertain.is_none() {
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
