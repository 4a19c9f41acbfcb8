//! One round of a call: an attempt, and the copies that are sent beside it when it is slow.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::UPGRADE;

use super::Classified;
use super::attempt::{Attempt, Start};
use crate::hedge::{Hedger, Rank, Schedule, is_final};
use crate::http::{CallOptions, may_hedge};
use crate::middleware::BoxFuture;
use crate::policy::client::transport::Transport;
use crate::retry::History;
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::time::clock::CallClock;
use crate::{Body, Error};

/// The copies that are yet to be sent.
enum Copies {
    None,
    /// Those that the `hedge` settings ask for.
    Hedges(Schedule),
    /// One, in place of the retry that a time limit on the attempt would lead to. It is due this long after the attempt
    /// has left our queues.
    Backup(Duration),
    /// The same for a write, which is of use only at another endpoint.
    BackupElsewhere(Duration),
}

/// How a result compares with those of other copies. `None` stands above all: it ends the round.
type Standing = Option<Rank>;

/// A failure that is kept while others run gives up its permit, since they may be waiting for it.
#[inline]
fn standing(ended: &mut Classified, ends_round: bool, is_racing: bool) -> Standing {
    if ends_round {
        return None;
    }
    if let Ok(response) = &mut ended.result
        && is_racing
    {
        response.guards.permit = None;
    }
    Some(Rank::of(&ended.result, &ended.verdict))
}

/// The result of a copy, and its clock.
type CopyResult = (Classified, CallClock);

/// What a race wakes up for.
enum Step {
    FirstEnded(Standing),
    CopyEnded(Box<CopyResult>),
    CopyIsDue,
}

impl<T: Transport> Attempt<'_, T> {
    /// Sends `request`, and copies of it if it is slow. `ended` gets the first good result, or the most telling failure.
    pub(super) async fn run_round(
        &self,
        request: &mut Request<Body>,
        start: Start<'_>,
        clock: &mut CallClock,
        history: &mut History,
        ended: &mut Classified,
    ) {
        let at_start = *clock;
        let is_read = may_hedge(request);
        let body = match start {
            Start::Unsent(_) => request.body().in_memory(),
            Start::Sent(_) => self.outgoing.saved.body_in_memory(),
        };
        let body = body.filter(|_| is_read || self.may_copy_write(request)).cloned();
        let hedger = self.to.origin.hedger().filter(|_| is_read && body.is_some()).map(|hedger| &**hedger);
        let planned =
            if body.is_some() { self.plan_copies(request, is_read, hedger, history, clock) } else { Copies::None };

        let is_racing = AtomicBool::new(false);
        let race = {
            let mut first = pin!(async {
                self.run_from(request, start, clock, ended).await;
                let ends_round = is_final(&ended.verdict);
                standing(ended, ends_round, is_racing.load(Ordering::Relaxed))
            });
            let mut alarm = pin!(Alarm::default());
            let is_slow = poll_fn(|cx| match first.as_mut().poll(cx) {
                Poll::Ready(_) => Poll::Ready(false),
                Poll::Pending => alarm.as_mut().poll_until(self.next_copy_due(&planned), cx).map(|()| true),
            });
            match (is_slow.await, body) {
                (true, Some(body)) => {
                    is_racing.store(true, Ordering::Relaxed);
                    Some(Box::pin(self.race(first, planned, body, at_start, history)).await)
                }
                _ => None,
            }
        };
        if let Some(winning_copy) = race {
            if let Some(copy) = winning_copy {
                (*ended, *clock) = *copy;
            }
            clock.now = Time::now();
        }
        if let Some(hedger) = hedger.filter(|_| is_final(&ended.verdict)) {
            hedger.add_latency(clock.now.since(at_start.now));
        }
    }

    /// Runs copies beside the `first` attempt. Yields the result of a copy if that is the one to keep.
    async fn race(
        &self,
        first: Pin<&mut impl Future<Output = Standing>>,
        mut planned: Copies,
        body: Bytes,
        clock: CallClock,
        history: &mut History,
    ) -> Option<Box<CopyResult>> {
        let is_backup = matches!(planned, Copies::Backup(_) | Copies::BackupElsewhere(_));
        let mut first = Some(first);
        let mut copies = Vec::new();
        let mut alarm = pin!(Alarm::default());
        let mut best_failure: Option<(Rank, Option<Box<CopyResult>>)> = None;
        loop {
            let due = self.next_copy_due(&planned);
            let (standing, copy) = match poll_fn(|cx| next_step(&mut first, &mut copies, alarm.as_mut(), due, cx)).await
            {
                Step::FirstEnded(standing) => (standing, None),
                Step::CopyEnded(mut copy) => {
                    // Nobody asked for a backup, and a link that works only once would refuse it. So only its success counts.
                    let verdict = copy.0.verdict;
                    let ends_round = if is_backup { verdict.is_success() } else { is_final(&verdict) };
                    (standing(&mut copy.0, ends_round, true), Some(copy))
                }
                Step::CopyIsDue => {
                    copies.extend(self.start_copy(&mut planned, &body, clock, history));
                    continue;
                }
            };
            let Some(rank) = standing else { return copy };
            // A peer that has begun to fail is sent no further copies.
            planned = Copies::None;
            if best_failure.as_ref().is_none_or(|(best, _)| rank > *best) {
                best_failure = Some((rank, copy));
            }
            if first.is_none() && copies.is_empty() {
                return best_failure?.1;
            }
        }
    }

    /// Without a copy, a write that any endpoint could serve would wait out its whole time at one that hangs.
    #[inline]
    fn may_copy_write(&self, request: &Request<Body>) -> bool {
        self.outgoing.may_move(true)
            && CallOptions::of(request).hedge.is_none()
            && !request.headers().contains_key(UPGRADE)
    }

    #[inline]
    fn plan_copies(
        &self,
        request: &Request<Body>,
        is_read: bool,
        hedger: Option<&Hedger>,
        history: &History,
        clock: &CallClock,
    ) -> Copies {
        if let Some(schedule) = hedger.and_then(|hedger| hedger.schedule(clock.now)) {
            return Copies::Hedges(schedule);
        }
        let rules = self.call.rules;
        let has_attempt_left =
            self.outgoing.saved.is_always_resendable() && history.counted_attempt() < rules.retry.base.max_attempts;
        let delay = rules.backup_delay(CallOptions::of(request), self.call.library.own_timeout);
        let Some(mut delay) = delay.filter(|_| has_attempt_left) else { return Copies::None };
        if let Some(overdue_after) = self.outgoing.endpoint.as_ref().and_then(|endpoint| endpoint.overdue_after()) {
            delay = delay.min(overdue_after);
        }
        if is_read { Copies::Backup(delay) } else { Copies::BackupElsewhere(delay) }
    }

    #[inline]
    fn next_copy_due(&self, planned: &Copies) -> Time {
        match planned {
            Copies::None => Time::NEVER,
            Copies::Hedges(schedule) => schedule.due(),
            Copies::Backup(delay) | Copies::BackupElsewhere(delay) => self.sent.load().plus(*delay),
        }
    }

    /// Pays for the copy that is due, and starts it. A backup counts as one of the call's attempts.
    fn start_copy(
        &self,
        planned: &mut Copies,
        body: &Bytes,
        mut clock: CallClock,
        history: &mut History,
    ) -> Option<BoxFuture<'_, Box<CopyResult>>> {
        // What the first attempt has waited in our queues, the whole call has.
        clock.add_wait(self.sent.load().min(Time::now()));
        clock.now = Time::now();
        let endpoint = self.outgoing.endpoint.as_deref();
        let other_endpoint = endpoint.and_then(|_| self.call.untried_endpoint(self.outgoing, clock.now));

        // A backup that leaves a lagging endpoint for a sound one is a failover, and as free as any other.
        let is_failover = !matches!(planned, Copies::Hedges(_))
            && other_endpoint.as_ref().is_some_and(|choice| choice.is_promising)
            && endpoint.is_some_and(|endpoint| endpoint.is_lagging(clock.now));
        let origin = self.to.origin;
        let budget = (!is_failover || self.call.rules.throttling.use_budget).then_some(&origin.budget);
        let pay = |schedule: &mut Schedule| schedule.take_copy(budget, &origin.reporter, clock.now, clock.deadline.at);
        let is_paid = match planned {
            Copies::None => false,
            Copies::Hedges(schedule) => pay(schedule),
            Copies::BackupElsewhere(_) if other_endpoint.is_none() => {
                *planned = Copies::None;
                false
            }
            &mut (Copies::Backup(delay) | Copies::BackupElsewhere(delay)) => {
                *planned = Copies::None;
                let is_paid = pay(&mut Schedule::new(self.sent.load(), delay, 1));
                if is_paid {
                    history.add_backup();
                }
                is_paid
            }
        };
        if !is_paid {
            return None;
        }
        let mut request = self.to.head.with_body(body.clone().into());
        Some(Box::pin(async move {
            let mut ended = Classified::not_sent();
            match other_endpoint {
                Some(_) => self.run_elsewhere(&mut request, &mut clock, &mut ended).await,
                None => self.run(&mut request, None, &mut clock, &mut ended).await,
            }
            if let Some(budget) = budget.filter(|_| ended.result.as_ref().is_err_and(Error::is_refusal)) {
                budget.refund();
            }
            Box::new((ended, clock))
        }))
    }

    /// Runs a copy at the best endpoint that the call has not been to.
    async fn run_elsewhere(&self, request: &mut Request<Body>, clock: &mut CallClock, ended: &mut Classified) {
        match self.call.outgoing(request, self.outgoing.saved, self.outgoing.failover, clock.now) {
            Ok(elsewhere) => Attempt::new(self.call, self.transport, &elsewhere).run(request, None, clock, ended).await,
            Err(refusal) => *ended = self.call.failed(refusal),
        }
    }
}

/// Yields the end of any attempt and forgets that attempt, or else says when the next copy is `due`.
fn next_step(
    first: &mut Option<Pin<&mut impl Future<Output = Standing>>>,
    copies: &mut Vec<BoxFuture<'_, Box<CopyResult>>>,
    alarm: Pin<&mut Alarm>,
    due: Time,
    cx: &mut Context<'_>,
) -> Poll<Step> {
    if let Some(Poll::Ready(standing)) = first.as_mut().map(|first| first.as_mut().poll(cx)) {
        *first = None;
        return Poll::Ready(Step::FirstEnded(standing));
    }
    for index in 0..copies.len() {
        if let Poll::Ready(copy) = copies[index].as_mut().poll(cx) {
            drop(copies.swap_remove(index));
            return Poll::Ready(Step::CopyEnded(copy));
        }
    }
    alarm.poll_until(due, cx).map(|()| Step::CopyIsDue)
}
