//! The ambient context: what code shares with the calls that it makes, when no argument can carry it.
//!
//! A handler cannot hand its deadline to a client that is three libraries away, and one standalone layer cannot hand
//! anything to the next. So a future that has something to share puts it in this thread-local while it is polled, and
//! restores what was there before it returns. Between polls the context is empty.

pub(crate) mod call;
pub(crate) mod deadline;
pub(crate) mod downstream;
pub(crate) mod journal;
pub(crate) mod pipeline;
pub(crate) mod scope;
pub(crate) mod task;

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::time::Time;

struct Ambient {
    scope: scope::Current,
    call: RefCell<Option<call::Call>>,
    /// Only standalone layers use this. See [`hold`].
    held_until: Cell<Time>,
    journal: RefCell<Option<Arc<journal::Journal>>>,
}

thread_local! {
    // It is empty when a thread ends, so it needs no destructor, and an access need not check whether one has run.
    static AMBIENT: ManuallyDrop<Ambient> = const {
        ManuallyDrop::new(Ambient {
            scope: scope::Current::unlimited(),
            call: RefCell::new(None),
            held_until: Cell::new(Time::PAST),
            journal: RefCell::new(None),
        })
    };
}

/// Unlike `AMBIENT.with`, this is sure to be inlined, which leaves a few plain loads and stores.
#[inline(always)]
fn with_ambient<R>(access: impl FnOnce(&Ambient) -> R) -> R {
    AMBIENT.try_with(|ambient| access(ambient)).expect("it has no destructor")
}

/// Runs `work`, telling the queues inside it not to send the call before `until`.
///
/// This is how a pause layer reaches a call that had passed it already.
#[inline]
pub(crate) fn hold<R>(until: Time, work: impl FnOnce() -> R) -> R {
    struct Restore(Time);

    impl Drop for Restore {
        fn drop(&mut self) {
            with_ambient(|ambient| ambient.held_until.set(self.0));
        }
    }

    let _restore = Restore(with_ambient(|ambient| ambient.held_until.replace(until)));
    work()
}

/// The time before which the current call must not leave a queue.
pub(crate) fn held_until() -> Time {
    with_ambient(|ambient| ambient.held_until.get())
}
