//! The lines of one origin, as its calls share them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::line::Line;
use super::{Answer, Release, Sent};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::time::Time;
use crate::time::alarm::Alarm;

/// Each credential has a line, and callers may choose credentials.
const MAX_LINES: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// What decides, beside the pace, whether the first in line may go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    /// The end of a pause that the peer has asked for.
    pub(crate) not_before: Time,
    /// Whether there is reason to think that the peer will accept anything.
    pub(crate) expects_success: bool,
}

#[derive(Debug)]
pub(crate) struct Lines {
    /// Whether there is a line. While there is none, a call needs neither the lock nor its quota's id.
    any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Debug)]
struct Table {
    by_quota: HashMap<u64, Box<Line>>,
    next_sweep: Time,
}

impl Lines {
    pub(crate) fn new() -> Self {
        Self {
            any: AtomicBool::new(false),
            table: Mutex::new(Table { by_quota: HashMap::new(), next_sweep: Time::PAST }),
        }
    }

    #[inline]
    pub(crate) fn exist(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// The calls that wait in any line.
    pub(crate) fn waiting(&self) -> u32 {
        self.table.lock().by_quota.values().map(|line| line.len() as u32).sum()
    }

    /// Whether a call that joined the line of `quota` now could be sent within `time_left`.
    pub(crate) fn is_worth_joining(&self, quota: u64, route: u64, time_left: Duration, now: Time) -> bool {
        self.with_new_line(quota, now, |line| line.is_worth_joining(route, time_left, now)).unwrap_or(false)
    }

    pub(crate) fn has_succeeded_since(&self, quota: u64, route: u64, since: Time) -> bool {
        self.with_line(quota, |line| line.has_succeeded_since(route, since)).unwrap_or(false)
    }

    /// Notes that a call has given up, after it was first throttled at `since`.
    pub(crate) fn give_up(&self, quota: u64, route: u64, since: Time) {
        self.with_line(quota, |line| line.give_up(route, since));
    }

    /// Waits in the line of `quota`. Yields `None` if the call's turn has not come by `deadline`.
    pub(crate) async fn wait(
        &self,
        quota: u64,
        route: u64,
        deadline: Time,
        conditions: impl Fn(Time) -> Conditions,
    ) -> Option<Release> {
        let joined = Time::now();
        let Some(number) = self.with_new_line(quota, joined, |line| line.join(route, joined)) else {
            return Some(Release::Dismissed);
        };
        let _place = Place { lines: self, quota, number };
        let mut alarm = pin!(Alarm::default());
        poll_fn(|cx| {
            loop {
                let now = Time::now();
                if now >= deadline {
                    return Poll::Ready(None);
                }
                let conditions = conditions(now);
                match self.with_line(quota, |line| line.ask(number, conditions, cx.waker(), now)) {
                    None => return Poll::Ready(Some(Release::Dismissed)),
                    Some(Ok(release)) => return Poll::Ready(Some(release)),
                    Some(Err(again)) => ready!(alarm.as_mut().poll_until(again.min(deadline), cx)),
                }
            }
        })
        .await
    }

    /// Tells the line of `quota`, if there is one, how a request was answered.
    pub(crate) fn answered(&self, quota: u64, sent: Sent, answer: Answer, now: Time) {
        let mut table = self.table.lock();
        let wakers = table.by_quota.get_mut(&quota).map(|line| line.answered(sent, answer, now));
        self.sweep(&mut table, now);
        drop(table);
        wakers.into_iter().flatten().flatten().for_each(Waker::wake);
    }

    fn with_line<R>(&self, quota: u64, access: impl FnOnce(&mut Line) -> R) -> Option<R> {
        self.table.lock().by_quota.get_mut(&quota).map(|line| access(line))
    }

    /// Makes the line if there is none. Returns `None` if there is no room for it.
    fn with_new_line<R>(&self, quota: u64, now: Time, access: impl FnOnce(&mut Line) -> R) -> Option<R> {
        let mut table = self.table.lock();
        self.sweep(&mut table, now);
        if table.by_quota.len() >= MAX_LINES && !table.by_quota.contains_key(&quota) {
            return None;
        }
        self.any.store(true, Ordering::Release);
        Some(access(table.by_quota.entry(quota).or_insert_with(|| Box::new(Line::new(now)))))
    }

    fn sweep(&self, table: &mut Table, now: Time) {
        if now >= table.next_sweep {
            table.next_sweep = now.plus(SWEEP_EVERY);
            table.by_quota.retain(|_, line| !line.is_idle(now));
            self.any.store(!table.by_quota.is_empty(), Ordering::Release);
        }
    }
}

/// A place in a line. Dropping it wakes the call behind it, which is the only way that call learns that it is first.
struct Place<'a> {
    lines: &'a Lines,
    quota: u64,
    number: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // Both wakers are let go after the lock: either may be the last owner of a task that holds other places.
        if let Some((_own, Some(next))) = self.lines.with_line(self.quota, |line| line.leave(self.number)) {
            next.wake();
        }
    }
}
