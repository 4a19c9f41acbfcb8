//! A preset's pipeline as a future, and the scope that it is polled in.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::call;
use super::deadline::{self, Deadline};
use super::scope::Scope;
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::time::Time;
use crate::time::alarm::Alarm;

/// A pipeline, or what it ended with if it did not get past its service's `call`.
pub(crate) enum Pipeline<T> {
    Running(BoxFuture<'static, T>),
    Ended(Option<Box<T>>),
}

impl<T> Pipeline<T> {
    #[inline]
    pub(crate) fn new(pipeline: impl Future<Output = T> + Send + 'static) -> Self {
        Self::Running(Box::pin(pipeline))
    }

    /// Runs it as far as it goes inside [`PipelineScope::start`].
    #[inline]
    pub(crate) fn start(&mut self, cx: &mut Context<'_>) {
        if let Poll::Ready(output) = self.poll(cx) {
            *self = Self::Ended(Some(Box::new(output)));
        }
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        match self {
            Self::Running(pipeline) => pipeline.as_mut().poll(cx),
            Self::Ended(output) => Poll::Ready(*output.take().expect(POLLED_AGAIN)),
        }
    }
}

pin_project! {
    /// Owns the one timer that all the waits of a pipeline share.
    pub(crate) struct PipelineScope {
        // Holds the deadline that the call inherited. The pipeline enforces it, not this.
        scope: Scope,
        #[pin]
        alarm: Alarm,
    }
}

impl PipelineScope {
    /// For a call that starts `now`, under whatever deadline is ambient.
    #[inline]
    pub(crate) fn new(now: Time) -> Self {
        Self::under(deadline::current(), now)
    }

    /// For a call that started under the ambient deadline `inherited`, perhaps in another task.
    #[inline]
    pub(crate) fn under(inherited: Deadline, now: Time) -> Self {
        Self { scope: Scope::new(inherited, now), alarm: Alarm::default() }
    }

    /// Polls the current call's pipeline from a service's `call`, so that it takes its permit and calls the inner
    /// service there.
    ///
    /// There is no task to wake yet. Nothing is lost, because the first real poll registers every wait again.
    pub(crate) fn start<R>(self: Pin<&mut Self>, poll: impl FnOnce(&mut Context<'_>) -> R) -> R {
        let mut cx = Context::from_waker(Waker::noop());
        let _entered = self.project().scope.enter_for_poll(cx.waker());
        call::with(|call| call.is_starting = true);
        let polled = poll(&mut cx);
        call::with(|call| call.is_starting = false);
        polled
    }

    /// Runs the pipeline of a call that began at `started` to its end, in a scope of its own.
    #[cfg(feature = "reqwest")]
    pub(crate) async fn run<F: Future>(mut pipeline: Pin<&mut F>, started: Time) -> F::Output {
        let mut scope = std::pin::pin!(Self::new(started));
        poll_fn(|cx| scope.as_mut().poll(cx, |cx| pipeline.as_mut().poll(cx))).await
    }

    #[inline]
    pub(crate) fn poll<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let mut this = self.project();
        loop {
            let entered = this.scope.enter_for_poll(cx.waker());
            let polled = poll(cx);
            drop(entered);
            if polled.is_ready() {
                return polled;
            }
            let wake_at = this.scope.wake_at();
            ready!(this.alarm.as_mut().poll_until(wake_at, cx));
            this.scope.reach(wake_at);
        }
    }
}

/// Suspends a pipeline that [`PipelineScope::start`] is polling, until its future is polled.
///
/// The user's futures and the store are polled only after this: they may need a runtime, and must not run for a call
/// that is never awaited. At any other time, this returns at once.
pub(crate) fn first_poll() -> impl Future<Output = ()> {
    poll_fn(|_| match call::with(|call| call.is_starting) {
        Some(true) => Poll::Pending,
        _ => Poll::Ready(()),
    })
}
