//! A throttled call's wait in line.

use std::mem;

use super::Outcome;
use super::attempt::Attempt;
use crate::error::NO_TIME_TO_WAIT;
use crate::retry::{History, NextAttempt, Retrier};
use crate::throttling::{Answer, Conditions, Release, Sent, Turn};
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Error, ErrorKind, Health, StopReason};

/// No request leaves the line in the last thirtieth of the time that it has left. It would be likely to time out, which wastes a turn
/// and loses the caller its last response.
const LAST_PART: u32 = 30;

/// How often, and since when, a call has been throttled.
#[derive(Clone, Copy)]
pub(super) struct Throttles {
    first: Time,
    latest: Time,
    /// Those that do not count as attempts, because the peer was accepting nobody's requests.
    excused: u32,
}

/// What the line makes of a throttled call.
pub(super) enum LineDecision {
    /// It has waited, and is sent again at once.
    Resend(NextAttempt, Option<Turn>),
    /// It is retried, or not, like any other failure.
    NotForTheLine,
    Stop(StopReason),
}

impl Attempt<'_> {
    /// Has a call whose attempt was throttled wait until the peer is likely to accept it.
    pub(super) async fn wait_to_resend(
        &self,
        retrier: &Retrier<'_>,
        history: &History,
        throttles: &mut Option<Throttles>,
        failure: &mut Outcome,
        clock: &mut CallClock,
    ) -> LineDecision {
        let was_lined_up = throttles.is_some();
        if !was_lined_up && !self.may_join_line(failure, clock) {
            return LineDecision::NotForTheLine;
        }
        let throttles = throttles.get_or_insert(Throttles { first: clock.now, latest: clock.now, excused: 0 });
        let decision = match self.next_in_line(retrier, history, throttles, failure, clock.now, clock.wait_limit()) {
            Ok(next) => self.wait_in_line(next, failure, clock).await,
            Err(decision) => decision,
        };
        if matches!(decision, LineDecision::Stop(StopReason::MaxAttempts | StopReason::Deadline)) {
            self.origin().lines.give_up(self.quota().0, self.route(), throttles.first);
        }
        decision
    }

    fn may_join_line(&self, failure: &Outcome, clock: &CallClock) -> bool {
        let successes = &self.origin().successes;
        // A 503 that has been counted as a failure stands among no successes.
        let is_expected_to_pass = failure.verdict.health() != Health::Failure
            && (successes.are_recent(clock.now) || successes.surround_refusals(self.running(), clock.now));
        let time_left = clock.wait_limit().since(clock.now);
        (is_expected_to_pass || self.call.rules.batch.is_some())
            && self.origin().lines.is_worth_joining(self.quota().0, self.route(), time_left, clock.now)
    }

    /// Checks the limits on resends, and draws the back-off that comes before the line.
    fn next_in_line(
        &self,
        retrier: &Retrier<'_>,
        history: &History,
        throttles: &mut Throttles,
        failure: &Outcome,
        now: Time,
        limit: Time,
    ) -> Result<NextAttempt, LineDecision> {
        let rules = self.call.rules;
        let before = mem::replace(&mut throttles.latest, now);
        if !self.expects_success(now) {
            // A batch has waited as long as it may, and has no budget to bound further retries.
            return Err(if rules.batch.is_some() {
                LineDecision::Stop(StopReason::WaitTooLong)
            } else {
                LineDecision::NotForTheLine
            });
        }
        if rules.batch.is_some() && before < now && self.origin().successes.latest() < before {
            throttles.excused += 1;
        }
        if history.counted_attempt() - throttles.excused >= rules.throttling.max_attempts {
            return Err(LineDecision::Stop(StopReason::MaxAttempts));
        }
        // Each such answer pauses other calls too, so extra attempts are only for a route that is known to work.
        if failure.verdict.pause().is_some()
            && history.counted_attempt() - throttles.excused >= retrier.settings.max_attempts
            && !self.origin().lines.has_succeeded_since(self.quota().0, self.route(), throttles.first)
        {
            return Err(LineDecision::Stop(StopReason::MaxAttempts));
        }
        retrier.schedule(history, &failure.verdict, now, limit).map_err(LineDecision::Stop)
    }

    async fn wait_in_line(&self, next: NextAttempt, failure: &mut Outcome, clock: &mut CallClock) -> LineDecision {
        // The response is returned if no turn comes, and must not hold a connection meanwhile.
        let ends = clock.now.plus(next.delay);
        if let Ok(response) = &mut failure.result {
            clock.wait_for(response.read_into_memory(clock.wait_limit().since(clock.now))).await;
        }
        clock.back_off(ends.since(clock.now)).await;
        // A batch lines up every attempt, once it has its permit.
        if self.call.rules.batch.is_some() {
            return LineDecision::Resend(next, None);
        }
        match self.wait_for_release(clock).await {
            None => LineDecision::Stop(StopReason::Deadline),
            Some(Release::Turn(turn)) => LineDecision::Resend(next, Some(turn)),
            Some(Release::Dismissed) => LineDecision::NotForTheLine,
        }
    }

    /// The calls that have piled up during a pause would be a burst of their own, so they join the line if there is one.
    pub(super) async fn line_up_after_pause(&self, clock: &mut CallClock) -> Result<Option<Turn>, Error> {
        if self.origin().lines.exist() && self.origin().successes.are_recent(clock.now) {
            return self.line_up(clock).await;
        }
        Ok(None)
    }

    /// Waits in line with no earlier response to fall back on.
    pub(super) async fn line_up(&self, clock: &mut CallClock) -> Result<Option<Turn>, Error> {
        if !self.call.rules.throttling.enabled {
            return Ok(None);
        }
        match self.wait_for_release(clock).await {
            None => Err(self.origin().reporter.refuse(Error::refusal(ErrorKind::Paused, NO_TIME_TO_WAIT, None))),
            Some(Release::Turn(turn)) => Ok(Some(turn)),
            Some(Release::Dismissed) => Ok(None),
        }
    }

    /// Tells the line that a turn was not used, or it would take the silence for an acceptance.
    pub(super) fn give_back(&self, turn: Option<Turn>, now: Time) {
        if turn.is_some() {
            self.origin().lines.answered(
                self.quota().0,
                Sent { at: now, route: self.route(), turn },
                Answer::Neither,
                now,
            );
        }
    }

    async fn wait_for_release(&self, clock: &mut CallClock) -> Option<Release> {
        let conditions = |now| Conditions {
            not_before: self.pause(now).map_or(Time::PAST, |(_, pause)| pause.until),
            expects_success: self.expects_success(now),
        };
        let time_left = clock.wait_limit().since(clock.now);
        let latest = clock.now.plus(time_left - time_left / LAST_PART);
        clock.wait_for(self.origin().lines.wait(self.quota().0, self.route(), latest, conditions)).await
    }

    /// Whether waiting in line is of any use. If not, the budget bounds the retries.
    fn expects_success(&self, now: Time) -> bool {
        match self.call.rules.batch {
            Some(max_wait) => self.origin().successes.refusing_for(now) < max_wait,
            None => self.origin().successes.are_expected(self.running(), now),
        }
    }

    fn running(&self) -> u32 {
        self.origin().bulkhead.permits.running()
    }
}
