//! Running code under a deadline, and sharing one timer among everything inside it.
//!
//! Registering a timer is the dearest step of a call. So an [`Alarm`] inside a scope only notes when it wants to be
//! polled, and the outermost scope of the task sets its own timer for the earliest of those times.

use std::borrow::BorrowMut;
use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::deadline::{self, Deadline, Limit};
use super::with_ambient;
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::{BoxError, Error};

/// Identifies a waker.
type WakerId = (usize, usize);

/// No timer can be shared. No waker's table has this address, or the next.
const NO_WAKER: WakerId = (0, 0);
/// Stands for the waker while a call is made, before its first poll.
const IN_CALL: WakerId = (0, 1);

#[inline]
fn identify(waker: &Waker) -> WakerId {
    (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
}

/// The innermost scope on this thread. Each field is a cell of its own, since most steps touch only one.
pub(super) struct Current {
    pub(super) deadline: Cell<Deadline>,
    pub(super) reached: Cell<Time>,
    wake_at: Cell<Time>,
    /// The waker that the scope's timer wakes.
    waker: Cell<WakerId>,
}

impl Current {
    pub(super) const fn unlimited() -> Self {
        Self {
            deadline: Cell::new(Deadline::NONE),
            reached: Cell::new(Time::PAST),
            wake_at: Cell::new(Time::NEVER),
            waker: Cell::new(NO_WAKER),
        }
    }
}

/// A deadline that can be made the ambient one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) deadline: Deadline,
    /// The latest time that is known to have passed.
    reached: Time,
    /// The earliest time at which an alarm inside it wants to be polled.
    wake_at: Time,
}

/// Keeps a scope current on this thread until it is dropped.
pub(crate) struct Entered<'a> {
    scope: &'a mut Scope,
    outer: Scope,
    outer_waker: WakerId,
}

impl Scope {
    #[inline]
    pub(crate) fn new(deadline: Deadline, now: Time) -> Self {
        Self { deadline, reached: now, wake_at: Time::NEVER }
    }

    /// A scope that ends after `limit`, or with the ambient deadline if that is sooner.
    #[inline(always)]
    pub(crate) fn limited(limit: Limit) -> Self {
        // An enclosing timeout that is still inside its `call` has only just read the clock.
        let just_read = with_ambient(|outer| (outer.scope.waker.get() == IN_CALL).then(|| outer.scope.reached.get()));
        let now = just_read.unwrap_or_else(Time::now);
        Self::new(deadline::current().limited(limit, now), now)
    }

    /// Enters it for a service's `call`, right after it was made.
    #[inline]
    pub(crate) fn enter_for_call(&mut self) -> Entered<'_> {
        self.enter(IN_CALL)
    }

    /// Enters it for a poll. Its owner must then see to it that `waker` is woken at [`wake_at`](Self::wake_at).
    #[inline]
    pub(super) fn enter_for_poll(&mut self, waker: &Waker) -> Entered<'_> {
        self.enter(identify(waker))
    }

    /// Enters it for an owner that has no timer to share.
    #[inline]
    pub(crate) fn enter_without_timer(&mut self) -> Entered<'_> {
        self.enter(NO_WAKER)
    }

    #[inline]
    fn enter(&mut self, waker: WakerId) -> Entered<'_> {
        with_ambient(|ambient| {
            let current = &ambient.scope;
            let outer = Self {
                deadline: current.deadline.replace(self.deadline),
                reached: current.reached.replace(self.reached.max(current.reached.get())),
                wake_at: current.wake_at.replace(Time::NEVER),
            };
            Entered { scope: self, outer, outer_waker: current.waker.replace(waker) }
        })
    }

    #[inline]
    pub(super) fn wake_at(&self) -> Time {
        self.wake_at
    }

    /// Notes that the owner's timer has fired for `time`.
    pub(super) fn reach(&mut self, time: Time) {
        self.reached = self.reached.max(time);
    }

    /// Whether the deadline is known to have passed. This reads no clock.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reached >= self.deadline.at
    }

    /// Polls `future` inside it, and fails if the deadline passes first.
    pub(crate) fn run<F>(&mut self, future: F) -> Timed<F, &mut Self> {
        Timed { inner: future, alarm: Alarm::default(), scope: self }
    }

    /// Polls `work` inside it, and writes its result into `ended`, or a timeout if the deadline passes first. At `slow_at`
    /// it is ready with neither. `alarm` is the scope's timer.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &mut self,
        mut alarm: Pin<&mut Alarm>,
        slow_at: Time,
        ended: &mut Option<Result<T, Error>>,
        cx: &mut Context<'_>,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<Result<T, Error>>,
    ) -> Poll<()> {
        loop {
            let entered = self.enter_for_poll(cx.waker());
            if let Poll::Ready(result) = work(cx) {
                *ended = Some(result);
                return Poll::Ready(());
            }
            drop(entered);
            if self.has_expired() {
                *ended = Some(Err(self.deadline.error()));
                return Poll::Ready(());
            }
            if self.reached >= slow_at {
                return Poll::Ready(());
            }
            let wake_at = self.deadline.at.min(self.wake_at).min(slow_at);
            ready!(alarm.as_mut().poll_until(wake_at, cx));
            self.reach(wake_at);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        with_ambient(|ambient| {
            let current = &ambient.scope;
            current.waker.set(self.outer_waker);
            self.scope.deadline = current.deadline.replace(self.outer.deadline);
            self.scope.reached = current.reached.replace(self.outer.reached);
            self.scope.wake_at = current.wake_at.replace(self.outer.wake_at);
        });
    }
}

/// Asks the enclosing scope to poll again at `at`. Returns `None` if there is none, or it would wake another task.
#[inline]
pub(crate) fn share_timer(at: Time, waker: &Waker) -> Option<Poll<()>> {
    with_ambient(|ambient| {
        let current = &ambient.scope;
        if current.reached.get() >= at {
            return Some(Poll::Ready(()));
        }
        if current.waker.get() != identify(waker) {
            return None;
        }
        current.wake_at.update(|wake_at| wake_at.min(at));
        Some(Poll::Pending)
    })
}

pin_project! {
    /// Polls a future inside a scope, and fails when its deadline passes.
    pub(crate) struct Timed<F, S = Scope> {
        #[pin]
        inner: F,
        #[pin]
        alarm: Alarm,
        scope: S,
    }
}

impl<F> Timed<F> {
    #[inline]
    pub(crate) fn new(scope: Scope, inner: F) -> Self {
        Self { inner, alarm: Alarm::default(), scope }
    }
}

impl<F, S, T, E> Timed<F, S>
where
    S: BorrowMut<Scope>,
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError> + 'static,
{
    /// Writes its result into `ended` once it has one. At `slow_at` it is ready without one, and can be polled on.
    #[inline(always)]
    pub(crate) fn poll_until(
        self: Pin<&mut Self>,
        slow_at: Time,
        ended: &mut Option<Result<T, Error>>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut this = self.project();
        (*this.scope)
            .borrow_mut()
            .poll(this.alarm, slow_at, ended, cx, |cx| this.inner.as_mut().poll(cx).map_err(Error::new))
    }
}

impl<F, S, T, E> Future for Timed<F, S>
where
    S: BorrowMut<Scope>,
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut ended = None;
        ready!(self.poll_until(Time::NEVER, &mut ended, cx));
        Poll::Ready(ended.expect("with no `slow_at`, it is ready only with a result"))
    }
}
