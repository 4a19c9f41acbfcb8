//! One round of a call: an attempt, and the copies that are sent beside it when it is slow.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use http::Request;

use super::Classified;
use super::attempt::{Attempt, Ended};
use crate::hedge::{Rank, Schedule, is_final};
use crate::http::may_hedge;
use crate::policy::client::transport::Transport;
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

impl<T: Transport> Attempt<'_, T> {
    /// Sends `request`, and copies of it if it is slow. Yields the first good result, or the most telling failure.
    pub(super) async fn run_round(&self, request: Request<Body>, clock: &mut CallClock) -> Classified {
        let hedger = self.origin.hedger().filter(|_| may_hedge(&request));
        let body = hedger.and_then(|_| request.body().in_memory().cloned());
        let started = clock.now;
        let mut schedule = hedger.filter(|_| body.is_some()).and_then(|hedger| hedger.schedule(started));

        let mut first = pin!(Some(self.run(request, *clock)));
        let mut copies = Vec::new();
        let mut alarm = pin!(Alarm::default());
        let mut best_failure: Option<Box<(Rank, Classified)>> = None;
        loop {
            let due = schedule.as_ref().map_or(Time::NEVER, Schedule::due);
            let ended = match poll_fn(|cx| next_step(first.as_mut(), &mut copies, alarm.as_mut(), due, cx)).await {
                Step::FirstEnded(ended) => ended,
                Step::CopyEnded(ended) => {
                    if ended.classified.result.as_ref().is_err_and(Error::is_refusal) {
                        self.origin.budget.refund();
                    }
                    ended
                }
                Step::CopyIsDue => {
                    clock.now = Time::now();
                    if let Some((schedule, body)) = schedule.as_mut().zip(body.clone())
                        && schedule.take_copy(&self.origin.budget, &self.origin.reporter, clock.now, clock.deadline.at)
                    {
                        copies.push(Box::pin(self.run(self.head.with_body(body.into()), *clock)));
                    }
                    continue;
                }
            };
            *clock = ended.clock;
            let ended = ended.classified;
            if is_final(&ended.verdict) {
                if let Some(hedger) = hedger.filter(|_| body.is_some()) {
                    hedger.add_latency(clock.now.since(started));
                }
                return ended;
            }
            // A peer that has begun to fail is sent no further copies.
            schedule = None;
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
}

/// Yields the end of any attempt and forgets that attempt, or else says when the next copy is `due`.
#[inline]
fn next_step<F: Future<Output = Ended>>(
    mut first: Pin<&mut Option<F>>,
    copies: &mut Vec<Pin<Box<F>>>,
    alarm: Pin<&mut Alarm>,
    due: Time,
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
    alarm.poll_until(due, cx).map(|()| Step::CopyIsDue)
}
