//! What an origin learns from the end of an attempt.

use std::ptr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Outcome;
use super::admission::Admission;
use super::attempt::Attempt;
use crate::context::redirects::Redirected;
use crate::http::{Guards, Throttle};
use crate::throttling::{Answer, Sent};
use crate::time::Time;
use crate::{Error, Health, Verdict};

const QUICK_FAILURE: Duration = Duration::from_secs(1);

/// How sure it is that a failure was only throttling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Throttled {
    Certainly,
    /// The breaker has been spared it only because other requests may yet succeed.
    UnlessDown,
}

impl Attempt<'_> {
    /// Tells the pause, the throttled calls, the breaker and the bulkhead how the attempt ended, and corrects its verdict
    /// by what the origin's other calls have shown.
    #[inline]
    pub(super) fn record(&self, admission: Admission<'_>, outcome: &mut Outcome, now: Time) -> Option<Throttled> {
        let origin = self.origin();
        let mut throttled = None;
        let mut still_unanswered = 0;
        if outcome.verdict.is_success() {
            origin.successes.add(now);
        } else {
            still_unanswered = self.slower_requests(now.since(admission.at));
            throttled = self.note_failure(outcome, still_unanswered, now);
            self.place_blame(outcome, now);
        }
        if outcome.verdict.pause().is_some() {
            origin.pauses.obey_verdict(&self.quotas(), &outcome.verdict);
        }
        origin.reporter.note_result(&outcome.verdict, outcome.result.as_ref().err(), now);
        if let Err(error) = &mut outcome.result {
            origin.reporter.report_timeout(error);
        }
        if origin.lines.exist() {
            self.tell_line(&admission, &outcome.verdict, throttled, now);
        }

        let Admission { mut breaker, permit, observer, .. } = admission;
        if !outcome.result.as_ref().is_err_and(Error::is_refusal) {
            outcome.verdict.is_repeat |= self.is_counted_already();
            breaker.expect_more(still_unanswered);
        }
        let is_streaming = outcome.result.as_ref().is_ok_and(|response| response.is_streaming());
        let recorded = breaker.record(&outcome.verdict, is_streaming, now);
        // The permit goes last, so that the call which takes it over sees any pause that this one has begun.
        let permit = Some(permit).filter(|permit| is_streaming && permit.outlives_call());
        if let Some(observer) = observer {
            observer.finish(outcome.result.as_ref().map(|response| !response.head().reports_error()));
        }
        if let Ok(response) = &mut outcome.result {
            response.guards = Guards { recorded, permit: permit.map(Into::into), ..Guards::default() };
        }
        throttled
    }

    fn note_failure(&self, outcome: &mut Outcome, still_unanswered: u32, now: Time) -> Option<Throttled> {
        let redirected = match &outcome.result {
            Ok(response) => Some(response.head().redirected()),
            Err(error) => error.observed().redirected,
        };
        let verdict = &mut outcome.verdict;
        if redirected.is_some_and(Redirected::left_origin) {
            // This origin answered with a redirect, as it should. The caller still waits as long as it was asked to.
            *verdict = verdict.with_health(Health::Success).without_pause();
            return None;
        }

        let successes = &self.origin().successes;
        // A 404 is as good a sign of life as a 200.
        if verdict.health() == Health::Success && verdict.is_permanent() && verdict.status < Some(500) {
            successes.add(now);
        }
        let throttle = self.call.rules.throttle(verdict)?;
        successes.add_refusal(verdict.wait().unwrap_or_default(), now);
        if throttle == Throttle::IfMixedWithSuccesses && successes.surround_refusals(still_unanswered, now) {
            *verdict = verdict.with_health(Health::Neutral);
            if !successes.are_recent(now) {
                return Some(Throttled::UnlessDown);
            }
        }
        Some(Throttled::Certainly)
    }

    fn place_blame(&self, Outcome { result, verdict }: &Outcome, now: Time) {
        if verdict.health() != Health::Failure {
            return;
        }
        match result {
            Err(error) if error.observed().redirected == Some(Redirected::Maybe) => {
                self.origin().suspects.add(self.route(), now)
            }
            _ => self.origin().suspects.blame_origin(now),
        }
    }

    fn tell_line(&self, admission: &Admission<'_>, verdict: &Verdict, throttled: Option<Throttled>, now: Time) {
        let answer = match (throttled, verdict.health()) {
            (Some(_), _) => Answer::Throttled,
            (None, Health::Success) => Answer::Accepted,
            (None, _) => Answer::Neither,
        };
        let sent = Sent { at: admission.at, route: self.route(), turn: admission.turn };
        self.origin().lines.answered(self.quota().0, sent, answer, now);
    }

    /// Whether the origin's breaker has had a result of this call. From now on it has.
    #[inline]
    fn is_counted_already(&self) -> bool {
        let origin = ptr::from_ref(self.origin()).addr();
        // The attempts of one call are all polled by one task, so this needs no atomic exchange.
        let counted_at = self.call.counted_at.load(Ordering::Relaxed);
        self.call.counted_at.store(origin, Ordering::Relaxed);
        counted_at == origin
    }

    /// Counts a first attempt's failure after all, if the requests that it was excused for have brought no success.
    pub(super) fn count_if_no_success_came(&self, now: Time) {
        let origin = self.origin();
        if !origin.successes.are_expected(origin.bulkhead.permits.running(), now) {
            origin.breaker.add_failure(now);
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
        self.origin().bulkhead.permits.running().saturating_sub(1)
    }
}
