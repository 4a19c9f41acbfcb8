//! Running code under a deadline.

use std::borrow::BorrowMut;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::deadline::Deadline;
use super::{lend, with_ambient};
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::{BoxError, Error};

/// A deadline that can be made the ambient one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) deadline: Deadline,
    /// The latest time that is known to have passed. It lets the code inside see a timeout without reading the clock.
    reached: Time,
}

impl Scope {
    #[inline]
    pub(crate) fn new(deadline: Deadline, now: Time) -> Self {
        Self { deadline, reached: now }
    }

    /// Runs `work` with this as the ambient scope. The waits that `work` books are left in [`deadline`](Self::deadline).
    #[inline(always)]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.reached = self.reached.max(reached());
        let with_deadline = || lend(|ambient| &ambient.deadline, &mut self.deadline, work);
        lend(|ambient| &ambient.reached, &mut self.reached, with_deadline)
    }

    /// Whether the deadline is known to have passed.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reached >= self.deadline.at
    }

    /// Polls `future` inside it, and fails if the deadline passes first.
    pub(crate) fn run<F>(&mut self, future: F) -> Timed<F, &mut Self> {
        Timed::new(self, future)
    }

    /// Polls `work` inside it, and fails if the deadline passes first. If `until` comes before either, it yields `None`.
    ///
    /// When the timer fires, `work` is polled once more, so that layers inside can record the timeout as their result.
    #[inline(always)]
    pub(crate) fn poll_until<T>(
        &mut self,
        until: Time,
        mut alarm: Pin<&mut Alarm>,
        cx: &mut Context<'_>,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<Result<T, Error>>,
    ) -> Poll<Option<Result<T, Error>>> {
        loop {
            if let Poll::Ready(result) = self.enter(|| work(cx)) {
                return Poll::Ready(Some(result));
            }
            if self.has_expired() {
                return Poll::Ready(Some(Err(self.deadline.error())));
            }
            if self.reached >= until {
                return Poll::Ready(None);
            }
            let wake_at = self.deadline.at.min(until);
            ready!(alarm.as_mut().poll_until(wake_at, cx));
            self.reached = wake_at;
        }
    }
}

/// The latest time that an enclosing scope knows to have passed.
#[inline]
pub(crate) fn reached() -> Time {
    with_ambient(|ambient| ambient.reached.get())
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

impl<F, S> Timed<F, S> {
    #[inline]
    pub(crate) fn new(scope: S, inner: F) -> Self {
        Self { inner, alarm: Alarm::default(), scope }
    }
}

impl<F, S, T, E> Future for Timed<F, S>
where
    F: Future<Output = Result<T, E>>,
    S: BorrowMut<Scope>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let scope: &mut Scope = (*this.scope).borrow_mut();
        let work = |cx: &mut Context<'_>| this.inner.as_mut().poll(cx).map_err(Error::new);
        let result = ready!(scope.poll_until(Time::NEVER, this.alarm, cx, work));
        Poll::Ready(result.expect("that time never comes"))
    }
}
