//! The deadline that travels with a call.
//!
//! A timeout keeps a [`Scope`] in its future, and lends it to this thread while it makes or polls the inner call.
//! Every layer below, and every client call inside a protected handler, finds it here.

use std::cell::Cell;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::Error;
use crate::time::Time;

thread_local! {
    static CURRENT: Current = const { Current::UNLIMITED };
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

/// A deadline, and what is needed to report it.
#[derive(Clone, Copy, Debug)]
struct Deadline {
    at: Time,
    started: Time,
    setting: &'static str,
    chooser: Chooser,
}

/// A whole word and not a `bool`: copying the padding after one stalls the processor, several times in each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
enum Chooser {
    Policy,
    Caller,
}

impl Deadline {
    fn is_excused(&self, waited: u64) -> bool {
        self.chooser == Chooser::Caller || Duration::from_nanos(waited) > self.at.since(self.started) / 2
    }

    #[cold]
    fn error(&self, waited: u64) -> Error {
        let duration = self.at.since(self.started);
        Error::timeout(Limit { duration, setting: self.setting, excused: self.is_excused(waited) })
    }
}

/// Identifies a waker.
type WakerId = (usize, usize);

/// Stands for the waker while a call is made, before its first poll. No vtable has this address.
const IN_CALL: WakerId = (0, 1);

#[inline]
fn identify(waker: &Waker) -> WakerId {
    (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
}

/// The innermost scope on this thread. Each field is a cell of its own, since most steps touch only one.
struct Current {
    deadline: Cell<Deadline>,
    waited: Cell<u64>,
    reached: Cell<Time>,
    wake_at: Cell<Time>,
    /// The waker that the scope's timer wakes.
    waker: Cell<WakerId>,
}

impl Current {
    #[expect(clippy::declare_interior_mutable_const, reason = "it initialises a thread-local")]
    const UNLIMITED: Self = Self {
        deadline: Cell::new(Deadline { at: Time::NEVER, started: Time::PAST, setting: "", chooser: Chooser::Policy }),
        waited: Cell::new(0),
        reached: Cell::new(Time::PAST),
        wake_at: Cell::new(Time::NEVER),
        waker: Cell::new((0, 0)),
    };
}

#[derive(Debug)]
pub(crate) struct Scope {
    deadline: Deadline,
    /// Nanoseconds that the call has spent in our own queues and back-offs.
    waited: u64,
    /// The latest time that is known to have passed.
    reached: Time,
    /// The earliest time at which an inner alarm wants to be polled.
    wake_at: Time,
}

/// Keeps a scope current on this thread until it is dropped.
pub(crate) struct Entered<'a> {
    scope: &'a mut Scope,
    outer: Scope,
    outer_waker: WakerId,
}

impl Scope {
    /// A scope that ends after `limit`, or with the enclosing one if that is sooner.
    #[inline]
    pub(crate) fn new(limit: Limit) -> Self {
        // An enclosing timeout that is still inside its `call` has only just read the clock.
        let just_read = CURRENT.with(|outer| (outer.waker.get() == IN_CALL).then(|| outer.reached.get()));
        let now = just_read.unwrap_or_else(Time::now);
        let chooser = if limit.excused { Chooser::Caller } else { Chooser::Policy };
        let own = Deadline { at: now.plus(limit.duration), started: now, setting: limit.setting, chooser };
        let (deadline, waited) =
            if at() <= own.at { CURRENT.with(|outer| (outer.deadline.get(), outer.waited.get())) } else { (own, 0) };
        Self { deadline, waited, reached: now, wake_at: Time::NEVER }
    }

    /// Makes this the current deadline. Alarms inside it that would wake `waker` leave that to this scope's owner.
    #[inline]
    pub(crate) fn enter(&mut self, waker: Option<&Waker>) -> Entered<'_> {
        CURRENT.with(|current| {
            let outer = Self {
                deadline: current.deadline.replace(self.deadline),
                waited: current.waited.replace(self.waited),
                reached: current.reached.replace(self.reached.max(current.reached.get())),
                wake_at: current.wake_at.replace(Time::NEVER),
            };
            Entered { scope: self, outer, outer_waker: current.waker.replace(waker.map_or(IN_CALL, identify)) }
        })
    }

    /// When the owner's timer must next fire.
    #[inline]
    pub(crate) fn next_wake(&self) -> Time {
        self.deadline.at.min(self.wake_at)
    }

    /// Notes that the owner's timer has fired for `time`.
    pub(crate) fn reach(&mut self, time: Time) {
        self.reached = self.reached.max(time);
    }

    /// Whether the deadline is known to have passed. This reads no clock.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reached >= self.deadline.at
    }

    /// The error for a call that the deadline has ended.
    pub(crate) fn error(&self) -> Error {
        self.deadline.error(self.waited)
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with(|current| {
            current.deadline.set(self.outer.deadline);
            current.waker.set(self.outer_waker);
            self.scope.waited = current.waited.replace(self.outer.waited);
            self.scope.reached = current.reached.replace(self.outer.reached);
            self.scope.wake_at = current.wake_at.replace(self.outer.wake_at);
        });
    }
}

/// The current deadline, or `Time::NEVER`.
#[inline]
pub(crate) fn at() -> Time {
    CURRENT.with(|current| current.deadline.get().at)
}

/// Whether the caller chose the current deadline.
pub(crate) fn is_callers() -> bool {
    CURRENT.with(|current| current.deadline.get().chooser == Chooser::Caller)
}

/// Whether the current deadline has passed for a reason that is not the peer's fault.
pub(crate) fn has_passed_excused() -> bool {
    let excused = || CURRENT.with(|current| current.deadline.get().is_excused(current.waited.get()));
    at() != Time::NEVER && excused() && Time::now() >= at()
}

/// Ends a call that is still pending at the deadline.
///
/// A timeout polls once more after its timer fires. Layers use that poll to record the timeout as a result, where
/// they would otherwise only be dropped.
#[inline]
pub(crate) fn cut_short<T>(poll: Poll<Result<T, Error>>) -> Poll<Result<T, Error>> {
    if poll.is_pending() && CURRENT.with(|current| current.reached.get()) >= at() {
        return Poll::Ready(Err(CURRENT.with(|current| current.deadline.get().error(current.waited.get()))));
    }
    poll
}

pub(crate) fn book_wait(wait: Duration) {
    CURRENT.with(|current| current.waited.update(|waited| waited.wrapping_add(wait.as_nanos() as u64)));
}

/// The time that the current call has spent in our own queues and back-offs.
pub(crate) fn waited() -> Duration {
    Duration::from_nanos(CURRENT.with(|current| current.waited.get()))
}

/// Asks the enclosing timeout to poll again at `at`. Returns `None` if there is none, or it would wake another task.
#[inline]
pub(crate) fn share_timer(at: Time, waker: &Waker) -> Option<Poll<()>> {
    CURRENT.with(|current| {
        if current.reached.get() >= at {
            return Some(Poll::Ready(()));
        }
        (current.waker.get() == identify(waker)).then(|| {
            current.wake_at.update(|wake_at| wake_at.min(at));
            Poll::Pending
        })
    })
}
