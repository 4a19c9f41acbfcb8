//! What the layers of one call tell each other while it is made and polled.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::time::Time;

thread_local! {
    static CURRENT: RefCell<Option<Call>> = const { RefCell::new(None) };
    static HELD_UNTIL: Cell<Time> = const { Cell::new(Time::PAST) };
}

/// One call through a preset.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) started: Time,
    pub(crate) request_id: Option<Arc<str>>,
    /// The attempt under way, from 1.
    pub(crate) attempt: u32,
    /// This call, or one made inside it, failed in a way that trying again from further up would only repeat.
    pub(crate) exhausted: bool,
    /// This call, or one made inside it, will be redriven.
    pub(crate) dead_lettered: bool,
}

impl Call {
    /// A call with no id of its own takes that of the handler which makes it.
    pub(crate) fn new(request_id: Option<Arc<str>>) -> Self {
        let request_id = request_id.or_else(|| with(|outer| outer.request_id.clone()).flatten());
        Self { started: Time::now(), request_id, attempt: 1, exhausted: false, dead_lettered: false }
    }

    /// Tells the current call what happened in this one, which was made inside it.
    pub(crate) fn pass_up(&self) {
        with(|outer| {
            outer.exhausted |= self.exhausted;
            outer.dead_lettered |= self.dead_lettered;
        });
    }

    /// Runs `work` with this as the current call.
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct Leave<'a> {
            call: &'a mut Call,
            outer: Option<Call>,
        }

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                if let Some(call) = CURRENT.replace(self.outer.take()) {
                    *self.call = call;
                }
                if self.call.exhausted {
                    self.call.pass_up();
                }
            }
        }

        let outer = CURRENT.replace(Some(Call { request_id: mem::take(&mut self.request_id), ..*self }));
        let _leave = Leave { call: self, outer };
        work()
    }
}

/// Reads or changes the current call, if there is one.
pub(crate) fn with<R>(access: impl FnOnce(&mut Call) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(access)).ok().flatten()
}

/// Runs `work` as part of attempt `number` of the current call.
pub(crate) fn in_attempt<R>(number: u32, work: impl FnOnce() -> R) -> R {
    let before = with(|call| mem::replace(&mut call.attempt, number));
    let result = work();
    before.and_then(|before| with(|call| call.attempt = before));
    result
}

pub(crate) fn mark_exhausted() {
    with(|call| call.exhausted = true);
}

pub(crate) fn mark_dead_lettered() {
    with(|call| (call.exhausted, call.dead_lettered) = (true, true));
}

/// Runs `work` in a task of its own, as a part of the current call and of its span. It goes on if the call is dropped.
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<(T, Call)> {
    let mut call = with(|call| call.clone()).unwrap_or_else(|| Call::new(None));
    let task = async move {
        let mut work = pin!(work);
        (poll_fn(|cx| call.enter(|| work.as_mut().poll(cx))).await, call)
    };
    tokio::spawn(task.in_current_span())
}

/// Runs `work`, telling the queues inside it not to send the call before `until`.
///
/// This is how a pause reaches a call that had passed it already.
#[inline]
pub(crate) fn hold<R>(until: Time, work: impl FnOnce() -> R) -> R {
    struct Restore(Time);

    impl Drop for Restore {
        fn drop(&mut self) {
            HELD_UNTIL.set(self.0);
        }
    }

    let _restore = Restore(HELD_UNTIL.replace(until));
    work()
}

/// The time before which the current call must not leave a queue.
pub(crate) fn held_until() -> Time {
    HELD_UNTIL.get()
}
