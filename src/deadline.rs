//! The deadline that travels with a call.
//!
//! A timeout keeps a [`Scope`] in its future, and lends it to this thread while it makes or polls the inner call.
//! Every layer below, and every client call inside a protected handler, finds it here.

use std::cell::Cell;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::Error;
use crate::base::time::Time;

thread_local! {
    static CURRENT: Cell<Scope> = const { Cell::new(Scope::UNLIMITED) };
}

/// The time left before the deadline of the call being served, if it has one.
///
/// It works anywhere inside a [`TimeoutLayer`](crate::TimeoutLayer) or a preset, in an axum handler too. It does not
/// follow `tokio::spawn`.
///
/// ```
/// # use std::{convert::Infallible, time::Duration};
/// # use tower::{ServiceBuilder, ServiceExt};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let service = ServiceBuilder::new()
///     .layer(seawall::TimeoutLayer::new(Duration::from_secs(5)))
///     .service_fn(async |()| Ok::<_, Infallible>(seawall::time_left()));
/// assert_eq!(service.oneshot(()).await.unwrap(), Some(Duration::from_secs(5)));
/// # }
/// ```
pub fn time_left() -> Option<Duration> {
    let at = at();
    (at != Time::NEVER).then(|| at.since(Time::now()))
}

/// A limit in time, and where it came from.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub(crate) duration: Duration,
    pub(crate) setting: &'static str,
    /// The caller chose it, so passing it says nothing about the peer.
    pub(crate) excused: bool,
}

impl Limit {
    pub(crate) const fn configured(duration: Duration, setting: &'static str) -> Self {
        Self { duration, setting, excused: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    at: Time,
    started: Time,
    setting: &'static str,
    excused: bool,
    /// Nanoseconds that the call has spent in our own queues and back-offs.
    waited: u64,
    /// The latest time that a shared timer has seen pass.
    reached: Time,
    /// The earliest time at which an inner alarm wants to be polled.
    wake_at: Time,
    /// Identifies the waker that the scope's timer wakes.
    waker: (usize, usize),
}

impl Scope {
    const UNLIMITED: Self = Self {
        at: Time::NEVER,
        started: Time::PAST,
        setting: "",
        excused: false,
        waited: 0,
        reached: Time::PAST,
        wake_at: Time::NEVER,
        waker: (0, 0),
    };

    /// A scope that ends after `limit`, or with the enclosing one if that is sooner.
    #[inline]
    pub(crate) fn new(limit: Limit, now: Time) -> Self {
        let (outer, at) = (CURRENT.get(), now.plus(limit.duration));
        let mut scope = if outer.at <= at {
            outer
        } else {
            Self { at, started: now, setting: limit.setting, excused: limit.excused, ..Self::UNLIMITED }
        };
        scope.reached = now;
        scope
    }

    /// Runs `work` under this deadline. Alarms inside it that would wake `waker` leave that to this scope's owner.
    #[inline]
    pub(crate) fn enter<R>(&mut self, waker: Option<&Waker>, work: impl FnOnce() -> R) -> R {
        struct Leave<'a> {
            scope: &'a mut Scope,
            outer: Scope,
        }

        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                *self.scope = CURRENT.replace(self.outer);
            }
        }

        let outer = CURRENT.get();
        let (reached, waker) = (self.reached.max(outer.reached), waker.map_or((0, 0), identify));
        CURRENT.set(Self { reached, wake_at: Time::NEVER, waker, ..*self });
        let _leave = Leave { scope: self, outer };
        work()
    }

    /// When the owner's timer must next fire.
    pub(crate) fn next_wake(&self) -> Time {
        self.at.min(self.wake_at)
    }

    /// Notes that the owner's timer has fired for `time`.
    pub(crate) fn reach(&mut self, time: Time) {
        self.reached = self.reached.max(time);
    }

    /// Whether the deadline is known to have passed. This reads no clock.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reached >= self.at
    }

    /// The error for a call that the deadline has ended.
    pub(crate) fn error(&self) -> Error {
        Error::timeout(Limit { duration: self.span(), setting: self.setting, excused: self.is_excused() })
    }

    fn span(&self) -> Duration {
        self.at.since(self.started)
    }

    fn is_excused(&self) -> bool {
        self.excused || Duration::from_nanos(self.waited) > self.span() / 2
    }
}

#[inline]
fn identify(waker: &Waker) -> (usize, usize) {
    (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
}

fn update<R>(change: impl FnOnce(&mut Scope) -> R) -> R {
    let mut scope = CURRENT.get();
    let result = change(&mut scope);
    CURRENT.set(scope);
    result
}

/// The current deadline, or `Time::NEVER`.
#[inline]
pub(crate) fn at() -> Time {
    CURRENT.get().at
}

/// Whether the caller chose the current deadline.
pub(crate) fn is_callers() -> bool {
    CURRENT.get().excused
}

/// Whether the current deadline has passed for a reason that is not the peer's fault.
pub(crate) fn has_passed_excused() -> bool {
    let scope = CURRENT.get();
    scope.at != Time::NEVER && scope.is_excused() && Time::now() >= scope.at
}

/// Ends a call that is still pending at the deadline.
///
/// A timeout polls once more after its timer fires. Layers use that poll to record the timeout as a result, where
/// they would otherwise only be dropped.
#[inline]
pub(crate) fn cut_short<T>(poll: Poll<Result<T, Error>>) -> Poll<Result<T, Error>> {
    if poll.is_pending() && CURRENT.get().has_expired() {
        return Poll::Ready(Err(CURRENT.get().error()));
    }
    poll
}

pub(crate) fn book_wait(wait: Duration) {
    update(|scope| scope.waited = scope.waited.wrapping_add(wait.as_nanos() as u64));
}

/// The time that the current call has spent in our own queues and back-offs.
pub(crate) fn waited() -> Duration {
    Duration::from_nanos(CURRENT.get().waited)
}

/// Asks the enclosing timeout to poll again at `at`. Returns `None` if there is none, or it would wake another task.
#[inline]
pub(crate) fn share_timer(at: Time, waker: &Waker) -> Option<Poll<()>> {
    update(|scope| {
        if scope.reached >= at {
            return Some(Poll::Ready(()));
        }
        (scope.waker == identify(waker)).then(|| {
            scope.wake_at = scope.wake_at.min(at);
            Poll::Pending
        })
    })
}
