//! What an origin learns from the end of an attempt.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Classified;
use super::admission::Admission;
use super::destination::Destination;
use crate::breaker::{Admitted, Recorded};
use crate::http::{Guards, Incoming, Responder, ResponseView, Throttle};
use crate::throttling::{Answer, Sent};
use crate::time::Time;
use crate::{Error, Health, Verdict};

const QUICK_FAILURE: Duration = Duration::from_secs(1);

impl Destination<'_> {
    /// Tells the pause, the line, the breaker and the bulkhead how an attempt ended, and corrects its verdict by what
    /// the origin's other calls have shown.
    #[inline]
    pub(super) fn record(&self, admission: Admission<'_>, ended: &mut Classified, now: Time) {
        if let Ok(response) = &mut ended.result
            && ended.verdict.is_success()
        {
            response.guards = self.record_success(admission, response.view(), &ended.verdict, now);
            return;
        }
        let mut still_unanswered = 0;
        if ended.verdict.is_success() {
            // A classifier has called an error a success.
            self.note_success(None, &ended.verdict, now);
        } else {
            still_unanswered = self.slower_requests(now.since(admission.at));
            self.note_failure(ended, still_unanswered, now);
        }

        self.origin.reporter.note_result(&ended.verdict, ended.result.as_ref().err(), now);
        if let Err(error) = &mut ended.result {
            self.origin.reporter.report_timeout(error);
        }
        self.tell_line(&admission, &ended.verdict, ended.is_throttled, now);
        let result = ended.result.as_ref().map(Incoming::view);
        let guards = self.release(admission, result, &ended.verdict, still_unanswered, now);
        if let Ok(response) = &mut ended.result {
            response.guards = guards;
        }
    }

    /// The same for a response that is a success. Returns the guards for its body.
    #[inline(always)]
    pub(super) fn record_success(
        &self,
        admission: Admission<'_>,
        response: ResponseView<'_>,
        verdict: &Verdict,
        now: Time,
    ) -> Guards {
        self.note_success(Some(response), verdict, now);
        self.origin.reporter.note_result(verdict, None, now);
        self.tell_line(&admission, verdict, false, now);
        self.release(admission, Ok(response), verdict, 0, now)
    }

    #[inline]
    fn tell_line(&self, admission: &Admission<'_>, verdict: &Verdict, is_throttled: bool, now: Time) {
        if !self.origin.lines.exist() {
            return;
        }
        let answer = match verdict.health() {
            _ if is_throttled => Answer::Throttled,
            Health::Success => Answer::Accepted,
            _ => Answer::Neither,
        };
        let sent = Sent { at: admission.at, route: self.route(), turn: admission.turn };
        self.origin.lines.answered(self.quota().0, sent, answer, now);
    }

    /// Tells the breaker and the bulkhead. Returns their guards, if a body that is still coming is to take them along.
    #[inline(always)]
    fn release(
        &self,
        Admission { breaker, permit, observer, .. }: Admission<'_>,
        result: Result<ResponseView<'_>, &Error>,
        verdict: &Verdict,
        still_unanswered: u32,
        now: Time,
    ) -> Guards {
        let is_streaming = result.is_ok_and(|response| response.is_streaming);
        let is_refusal = result.is_err_and(Error::is_refusal);
        let recorded = self.count(breaker, verdict, is_refusal, is_streaming, still_unanswered, now);
        // The permit goes last, so that the call which takes it over sees any pause that this one has begun.
        let permit = Some(permit).filter(|permit| is_streaming && permit.outlives_call());
        if let Some(observer) = observer {
            observer.finish(result.map(|response| !response.head.reports_error()));
        }
        Guards { recorded, permit, ..Guards::default() }
    }

    #[inline(always)]
    fn note_success(&self, response: Option<ResponseView<'_>>, verdict: &Verdict, now: Time) {
        self.origin.successes.add(now);
        let spent = response.and_then(|response| self.call.rules.wait_after_success(response.head));
        if let Some(wait) = spent.or(verdict.pause()) {
            self.origin.pauses.obey(self.quota(), wait, now);
        }
    }

    fn note_failure(&self, ended: &mut Classified, still_unanswered: u32, now: Time) {
        let rules = self.call.rules;
        let response = ended.result.as_ref().ok().map(Incoming::head);
        let responder = rules.responder(response, self.call.library.follows_redirects);
        if responder == Responder::AnotherOrigin {
            // This origin answered with a redirect, as it should. The caller still waits as long as it was asked to.
            ended.verdict = ended.verdict.with_health(Health::Success).without_pause();
            return;
        }

        if let Some(wait) = ended.verdict.pause() {
            let is_for_all = response.is_some_and(|response| rules.pauses_all_quotas(response));
            self.origin.pauses.obey(if is_for_all { self.whole_quota() } else { self.quota() }, wait, now);
        }

        if let Some(throttle) = rules.throttle(&ended.verdict) {
            self.origin.successes.add_refusal(ended.verdict.wait().unwrap_or_default(), now);
            ended.is_throttled = true;
            if throttle == Throttle::IfMixedWithSuccesses
                && self.origin.successes.surround_refusals(still_unanswered, now)
            {
                ended.verdict = ended.verdict.with_health(Health::Neutral);
                ended.is_excused_for_now = !self.origin.successes.are_recent(now);
            }
        }

        match (ended.verdict.health(), responder) {
            // A 404 is as good a sign of life as a 200.
            (Health::Success, _) if ended.verdict.is_permanent() && ended.verdict.status < Some(500) => {
                self.origin.successes.add(now)
            }
            (Health::Failure, Responder::Unknown) => self.origin.suspects.add(self.route(), now),
            (Health::Failure, _) => self.origin.suspects.blame_origin(now),
            _ => {}
        }
    }

    /// Gives the breaker the result, unless it has had this call's already. A probe always counts.
    #[inline(always)]
    fn count(
        &self,
        mut breaker: Admitted<'_>,
        verdict: &Verdict,
        is_refusal: bool,
        is_streaming: bool,
        still_unanswered: u32,
        now: Time,
    ) -> Option<Recorded> {
        if !self.call.rules.count_retries && !is_refusal {
            // Copies of one call are all polled by one task, so this needs no atomic exchange.
            let is_counted = self.is_counted.load(Ordering::Relaxed);
            self.is_counted.store(true, Ordering::Relaxed);
            if is_counted && !breaker.is_probe() {
                return breaker.skip(verdict, is_streaming);
            }
            breaker.expect_more(still_unanswered);
        }
        breaker.record(verdict, is_streaming, now)
    }

    /// Counts a first attempt's failure after all, if the requests that it was excused for have brought no success.
    pub(super) fn count_if_no_success_came(&self, ended: &Classified, now: Time) {
        let running = self.origin.bulkhead.permits.running();
        if ended.is_excused_for_now && !self.origin.successes.are_expected(running, now) {
            self.origin.breaker.add_failure(now);
        }
    }

    /// The requests that a failure which took `latency` has got ahead of.
    ///
    /// Failures tend to be quicker than successes. Without these, the first results of a burst would all be failures.
    fn slower_requests(&self, latency: Duration) -> u32 {
        // Those beside a slow failure are probably stuck as it was. A batch's permits are held by calls that wait, too.
        if latency > QUICK_FAILURE || self.call.rules.batch.is_some() {
            return 0;
        }
        self.origin.bulkhead.permits.running().saturating_sub(1)
    }
}
