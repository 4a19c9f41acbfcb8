//! How a keyed table learns which of its entries hold state worth keeping.
//!
//! An entry is any `Layer`, often a `ServiceBuilder` that cannot be looked into. So each of our layers announces its
//! state when it is made, and the table collects the announcements made while it builds an entry.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::time::Time;

/// What would be lost by forgetting an entry, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retention {
    Idle,
    /// It remembers that the peer is in trouble.
    Troubled,
    /// It holds an operator's order.
    Ordered,
    /// It has calls in flight, and is never dropped.
    InUse,
}

pub(crate) trait Evictable: Send + Sync {
    fn retention(&self, now: Time) -> Retention;
}

pub(crate) type Kept = Vec<Weak<dyn Evictable>>;

thread_local! {
    static ANNOUNCED: RefCell<Option<Kept>> = const { RefCell::new(None) };
}

pub(crate) fn announce<K: Evictable + 'static>(state: K) -> Arc<K> {
    let state = Arc::new(state);
    ANNOUNCED.with_borrow_mut(|announced| {
        if let Some(announced) = announced {
            announced.push(Arc::<K>::downgrade(&state));
        }
    });
    state
}

/// Runs `make`, and returns the state that it announced too.
pub(crate) fn collect<R>(make: impl FnOnce() -> R) -> (R, Kept) {
    struct Restore(Option<Kept>);

    impl Drop for Restore {
        fn drop(&mut self) {
            ANNOUNCED.set(self.0.take());
        }
    }

    let _restore = Restore(ANNOUNCED.replace(Some(Vec::new())));
    (make(), ANNOUNCED.take().unwrap_or_default())
}
