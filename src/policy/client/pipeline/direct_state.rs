//! What a [direct](super::direct) call keeps while its request is in flight.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;

use crate::breaker::ClosedPass;
use crate::bulkhead::{Observer, Permit};
use crate::context::deadline::Deadline;
use crate::http::{Exchanged, QuotaScope, SavedHead};
use crate::keyed::Entry;
use crate::policy::client::origin::Origin;
use crate::time::Time;
use crate::time::clock::CallClock;

/// The attempt, and the copy of its request that a retry would be made from. They are boxed, since a future is often moved.
#[derive(Default)]
pub(super) struct DirectState {
    pub(super) attempt: Option<DirectAttempt>,
    pub(super) head: SavedHead,
    /// `None` if it is empty.
    pub(super) body: Option<Bytes>,
}

thread_local! {
    /// The box of a call that has ended on this thread, with nothing in it. It spares the next call two allocations.
    static SPARE: Cell<Option<Box<DirectState>>> = const { Cell::new(None) };
}

impl DirectState {
    #[inline]
    pub(super) fn empty() -> Box<Self> {
        SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()
    }

    /// Its attempt must have been taken.
    #[inline]
    pub(super) fn recycle(mut self: Box<Self>) {
        self.head.clear();
        self.body = None;
        // This fails only while the thread ends, and then the box is freed.
        _ = SPARE.try_with(|spare| spare.set(Some(self)));
    }
}

/// The first attempt, from when it is sent until it succeeds or the pipeline takes it over.
pub(super) struct DirectAttempt {
    pub(super) pass: ClosedPass,
    pub(super) permit: Permit,
    /// After the permit, which must be dropped first.
    pub(super) observer: Option<Observer>,
    pub(super) exchanged: Exchanged,
    pub(super) origin: Arc<Entry<Origin>>,
    pub(super) quota_scope: Option<QuotaScope>,
    pub(super) clock: CallClock,
    /// The ambient deadline when the call was made.
    pub(super) inherited: Deadline,
    /// The earliest time at which the pipeline might send a copy beside it.
    pub(super) slow_at: Time,
}
