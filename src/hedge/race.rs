//! An attempt and its copies, of which the first good result is taken. The hedge layer and the client preset both race here.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use super::Schedule;
use crate::middleware::BoxFuture;
use crate::time::alarm::Alarm;
use crate::{Error, Verdict};

/// An attempt or a copy. It yields its result, and how that compares with the others'.
pub(crate) type Contender<'a, T> = BoxFuture<'a, (Rank, T)>;

/// How good a result is. Later variants and earlier fields weigh more.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Rank {
    /// If all fail, the call gets the failure that tells a retry most.
    Failure { from_peer: bool, forbids_retry: bool, wait: Option<Duration> },
    /// It ends the call, though others are still running.
    Final,
}

impl Rank {
    pub(crate) fn of<Res>(result: &Result<Res, Error>, verdict: &Verdict) -> Self {
        if verdict.is_success() || verdict.is_permanent() { Self::Final } else { Self::of_failure(result, verdict) }
    }

    pub(crate) fn of_failure<Res>(result: &Result<Res, Error>, verdict: &Verdict) -> Self {
        let from_peer = !result.as_ref().is_err_and(Error::is_refusal);
        Self::Failure { from_peer, forbids_retry: verdict.declined, wait: verdict.wait() }
    }
}

/// Runs `first`, and beside it what `start_copy` returns each time that `schedule` is due. Yields the best result.
pub(crate) async fn race<'a, T>(
    first: Contender<'a, T>,
    mut schedule: Schedule,
    mut start_copy: impl FnMut(&mut Schedule) -> Option<Contender<'a, T>>,
) -> (Rank, T) {
    let mut running = vec![first];
    let mut alarm = pin!(Alarm::default());
    let mut best_failure: Option<(Rank, T)> = None;
    loop {
        let Some(ended) = poll_fn(|cx| next_end(&mut running, alarm.as_mut(), &schedule, cx)).await else {
            let copy = start_copy(&mut schedule);
            if copy.is_none() {
                schedule.cancel();
            }
            running.extend(copy);
            continue;
        };
        let best = match best_failure.take() {
            Some(earlier) if earlier.0 >= ended.0 => earlier,
            _ => ended,
        };
        if best.0 == Rank::Final || running.is_empty() {
            return best;
        }
        best_failure = Some(best);
        // A peer that has begun to fail is sent no further copies.
        schedule.cancel();
    }
}

/// Yields the result of any contender and forgets that contender, or `None` once a copy is due.
fn next_end<T>(
    running: &mut Vec<Contender<'_, T>>,
    alarm: Pin<&mut Alarm>,
    schedule: &Schedule,
    cx: &mut Context<'_>,
) -> Poll<Option<(Rank, T)>> {
    for index in 0..running.len() {
        if let Poll::Ready(ended) = running[index].as_mut().poll(cx) {
            drop(running.remove(index));
            return Poll::Ready(Some(ended));
        }
    }
    alarm.poll_until(schedule.due(), cx).map(|()| None)
}
