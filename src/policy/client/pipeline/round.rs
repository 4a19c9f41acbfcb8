//! One round of a call: an attempt, and the copies that are sent beside it when it is slow.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::Request;

use super::Classified;
use super::attempt::{Attempt, Ended};
use crate::hedge::{Hedger, Rank, Schedule, is_final};
use crate::http::{CallOptions, may_hedge};
use crate::policy::client::transport::Transport;
use crate::retry::History;
use crate::throttling::Turn;
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::time::clock::CallClock;
use crate::{Body, Error};

/// What a round wakes up for.
enum Step {
    FirstEnded(Ended),
    CopyEnded(Ended),
    CopyIsDue,
}

/// The copies that are yet to be sent.
enum Copies {
    None,
    /// Those that the `hedge` settings ask for.
    Hedges(Schedule),
    /// One, in place of the retry that a time limit on the attempt would lead to. It is due this long after the attempt
    /// has left our queues.
    Backup(Duration),
}

impl<T: Transport> Attempt<'_, T> {
    /// Sends `request`, and copies of it if it is slow. Yields the first good result, or the most telling failure.
    pub(super) async fn run_round(
        &self,
        request: Request<Body>,
        turn: Option<Turn>,
        clock: &mut CallClock,
        history: &mut History,
    ) -> Classified {
        let started = clock.now;
        let body = request.body().in_memory().filter(|_| may_hedge(&request)).cloned();
        let hedger = self.to.origin.hedger().filter(|_| body.is_some()).map(|hedger| &**hedger);
        let mut planned =
            if body.is_some() { self.plan_copies(&request, hedger, history, clock) } else { Copies::None };

        let mut first = pin!(Some(self.run(request, turn, *clock)));
        let mut copies = Vec::new();
        let mut alarm = pin!(Alarm::default());
        let mut best_failure: Option<Box<(Rank, Classified)>> = None;
        loop {
            let due = || self.next_copy_due(&planned);
            let ended = match poll_fn(|cx| next_step(first.as_mut(), &mut copies, alarm.as_mut(), due, cx)).await {
                Step::FirstEnded(ended) => ended,
                Step::CopyEnded(ended) => {
                    if ended.classified.result.as_ref().is_err_and(Error::is_refusal) {
                        self.to.origin.budget.refund();
                    }
                    ended
                }
                Step::CopyIsDue => {
                    if let Some((copy, clock)) = self.make_copy(&mut planned, body.as_ref(), *clock, history) {
                        copies.push(Box::pin(self.run(copy, None, clock)));
                    }
                    continue;
                }
            };
            *clock = ended.clock;
            let ended = ended.classified;
            if is_final(&ended.verdict) {
                if let Some(hedger) = hedger {
                    hedger.add_latency(clock.now.since(started));
                }
                return ended;
            }
            // A peer that has begun to fail is sent no further copies.
            planned = Copies::None;
            let rank = Rank::of(&ended.result, &ended.verdict);
            let best = match best_failure.take() {
                Some(earlier) if earlier.0 >= rank => *earlier,
                _ => (rank, ended),
            };
            if first.is_none() && copies.is_empty() {
                return best.1;
            }
            best_failure = Some(Box::new(best));
        }
    }

    #[inline]
    fn plan_copies(
        &self,
        request: &Request<Body>,
        hedger: Option<&Hedger>,
        history: &History,
        clock: &CallClock,
    ) -> Copies {
        if let Some(schedule) = hedger.and_then(|hedger| hedger.schedule(clock.now)) {
            return Copies::Hedges(schedule);
        }
        let rules = self.call.rules;
        let has_attempt_left = self.is_resendable && history.attempt() < rules.retry.base.max_attempts;
        match rules.backup_delay(CallOptions::of(request), self.call.transport.own_timeout()) {
            Some(delay) if has_attempt_left => Copies::Backup(delay),
            _ => Copies::None,
        }
    }

    #[inline]
    fn next_copy_due(&self, planned: &Copies) -> Time {
        match planned {
            Copies::None => Time::NEVER,
            Copies::Hedges(schedule) => schedule.due(),
            Copies::Backup(delay) => self.sent.load().plus(*delay),
        }
    }

    /// Pays for the copy that is due, and returns it with its clock. A backup counts as one of the call's attempts.
    fn make_copy(
        &self,
        planned: &mut Copies,
        body: Option<&Bytes>,
        mut clock: CallClock,
        history: &mut History,
    ) -> Option<(Request<Body>, CallClock)> {
        // What the first attempt has waited in our queues, the whole call has.
        clock.add_wait(self.sent.load().min(Time::now()));
        clock.now = Time::now();
        let origin = self.to.origin;
        let pay = |schedule: &mut Schedule| {
            schedule.take_copy(&origin.budget, &origin.reporter, clock.now, clock.deadline.at)
        };
        match planned {
            Copies::None => return None,
            Copies::Hedges(schedule) => pay(schedule).then_some(())?,
            &mut Copies::Backup(delay) => {
                *planned = Copies::None;
                pay(&mut Schedule::new(self.sent.load(), delay, 1)).then_some(())?;
                history.add_backup();
            }
        }
        Some((self.to.head.with_body(body?.clone().into()), clock))
    }
}

/// Yields the end of any attempt and forgets that attempt, or else says when the next copy is `due`.
#[inline]
fn next_step<F: Future<Output = Ended>>(
    mut first: Pin<&mut Option<F>>,
    copies: &mut Vec<Pin<Box<F>>>,
    alarm: Pin<&mut Alarm>,
    due: impl FnOnce() -> Time,
    cx: &mut Context<'_>,
) -> Poll<Step> {
    if let Some(attempt) = first.as_mut().as_pin_mut()
        && let Poll::Ready(ended) = attempt.poll(cx)
    {
        first.set(None);
        return Poll::Ready(Step::FirstEnded(ended));
    }
    for index in 0..copies.len() {
        if let Poll::Ready(ended) = copies[index].as_mut().poll(cx) {
            copies.swap_remove(index);
            return Poll::Ready(Step::CopyEnded(ended));
        }
    }
    alarm.poll_until(due(), cx).map(|()| Step::CopyIsDue)
}
