//! Whether a failed round is followed by another, when, and where.

use std::time::Duration;

use super::retries::Progress;
use super::throttled::LineDecision;
use super::{Classified, ClientCall};
use crate::StopReason;
use crate::middleware::replay::Echo;
use crate::retry::{NextAttempt, Retrier};
use crate::throttling::Turn;

/// A retry that has been decided on.
pub(super) struct Retry {
    pub(super) next: NextAttempt,
    /// What is left of its delay.
    pub(super) wait: Duration,
    pub(super) turn: Option<Turn>,
    /// It goes to the same endpoint as the attempt before.
    pub(super) stays: bool,
}

impl<'a> ClientCall<'a> {
    /// Decides on a retry, or says why there is none. A throttled call waits for its turn here.
    ///
    /// It corrects `ended` where that is the peer's answer to the call's own earlier attempt.
    pub(super) async fn decide(
        &self,
        retrier: &Retrier<'_>,
        progress: &mut Progress<'a>,
        ended: &mut Classified,
    ) -> Result<Retry, Option<StopReason>> {
        let Progress { history, outgoing, clock, throttles, uncertain, .. } = progress;
        if let Some(rejected) = self.rejected_token(outgoing, ended) {
            let is_second = history.last_status() == Some(401);
            let next = self.renew_for_resend(rejected, is_second, outgoing, ended, clock).await?;
            return Ok(Retry { next, wait: Duration::ZERO, turn: None, stays: true });
        }

        match outgoing.saved.echo(&ended.verdict).filter(|_| history.any_may_have_run()) {
            Some(Echo::AlreadyApplied) => {
                if let Some(first_failure) = uncertain.take() {
                    *ended = *first_failure;
                }
                return Err(Some(StopReason::NotRepeatable));
            }
            Some(Echo::StillRunning) => {
                ended.verdict = ended.verdict.still_running();
                let next = retrier.ask_again(history, &ended.verdict, clock.now, clock.wait_limit())?;
                return Ok(Retry { next, wait: next.delay, turn: None, stays: true });
            }
            None => {}
        }

        // The time limit can have passed though there is no limit on waiting.
        let limit = if clock.now >= clock.deadline.at { clock.now } else { clock.wait_limit() };
        let resendable = outgoing.saved.check(&ended.verdict);
        retrier.check(&ended.verdict, resendable, clock.now, limit)?;

        // A sound endpoint is not the one in trouble, so it needs neither a back-off nor the default budget to protect it.
        let stays = !outgoing.may_move(history.any_may_have_run() || ended.verdict.may_have_run());
        let may_fail_over = !stays && history.counted_attempt() < retrier.settings.max_attempts;
        if may_fail_over && self.untried_endpoint(outgoing, clock.now).is_some_and(|choice| choice.is_promising) {
            let mut next = NextAttempt::AT_ONCE;
            if self.rules.throttling.use_budget {
                next = retrier.pay(next, &ended.verdict, clock.now)?;
            }
            return Ok(Retry { next, wait: Duration::ZERO, turn: None, stays });
        }

        let failed_at = clock.now;
        if ended.is_throttled {
            let to = self.destination(outgoing);
            let decision = to.wait_to_resend(retrier, history, throttles, ended, clock).await;
            if history.is_empty() {
                to.count_if_no_success_came(ended, clock.now);
            }
            match decision {
                LineDecision::Resend(mut next, turn) => {
                    next.delay = clock.now.since(failed_at);
                    return Ok(Retry { next, wait: Duration::ZERO, turn, stays: true });
                }
                LineDecision::Stop(reason) => return Err(Some(reason)),
                LineDecision::NotForTheLine => {}
            }
        }
        let next = retrier.decide(history, &ended.verdict, resendable, failed_at, limit)?;
        Ok(Retry { next, wait: failed_at.plus(next.delay).since(clock.now), turn: None, stays })
    }
}
