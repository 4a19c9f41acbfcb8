//! The call that is being served or made: what its events say of it, and what became of the calls inside it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use super::task::spawn;
use super::with_ambient;
use crate::time::Time;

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
    /// This call, or one made inside it, failed and was told not to try again before this time.
    pub(crate) retry_at: Time,
    /// Its service's `call` has not returned yet.
    pub(super) is_starting: bool,
    /// Set once a part of the call runs in another task.
    shared: Option<Arc<SharedFlags>>,
}

/// How the parts of a call that run in different tasks tell each other of `exhausted` and `dead_lettered`.
#[derive(Debug, Default)]
struct SharedFlags {
    exhausted: AtomicBool,
    dead_lettered: AtomicBool,
}

impl Call {
    pub(super) const NONE: Self = Self {
        started: Time::PAST,
        request_id: None,
        attempt: 1,
        exhausted: false,
        dead_lettered: false,
        retry_at: Time::PAST,
        is_starting: false,
        shared: None,
    };

    /// A call with no id of its own takes that of the handler which makes it.
    #[inline(always)]
    pub(crate) fn new(request_id: Option<Arc<str>>) -> Self {
        let request_id = request_id.or_else(|| with(|outer| outer.request_id.clone()).flatten());
        Self { started: Time::now(), request_id, ..Self::NONE }
    }

    /// A copy for another task. A flag that either of them raises is raised for both.
    pub(super) fn share(&mut self) -> Self {
        self.shared.get_or_insert_default();
        Self { is_starting: false, ..self.clone() }
    }

    /// Tells the current call what happened in this one, which was made inside it.
    pub(crate) fn pass_up(&self) {
        with(|outer| {
            outer.exhausted |= self.exhausted;
            outer.dead_lettered |= self.dead_lettered;
            outer.retry_at = outer.retry_at.max(self.retry_at);
        });
    }

    /// Runs `work` with this as the current call.
    #[inline]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let _current = self.make_current();
        work()
    }

    /// Makes this the current call until the guard is dropped.
    #[inline(always)]
    pub(crate) fn make_current(&mut self) -> Current<'_> {
        // Swapped and not cloned, which would cost two atomic operations on each poll.
        let had_outer = with_ambient(|ambient| {
            mem::swap(&mut *ambient.call.borrow_mut(), self);
            ambient.has_call.replace(true)
        });
        Current { place: self, had_outer }
    }

    #[inline]
    fn is_exhausted_or_told_to_wait(&self) -> bool {
        self.exhausted || self.retry_at != Time::PAST
    }

    /// Tells its parts in other tasks and the outer call what has happened in it.
    #[cold]
    fn propagate_flags(&mut self) {
        self.exchange_flags();
        if self.is_exhausted_or_told_to_wait() {
            self.pass_up();
        }
    }

    #[inline]
    fn exchange_flags(&mut self) {
        if let Some(shared) = &self.shared {
            self.exhausted |= shared.exhausted.fetch_or(self.exhausted, Ordering::AcqRel);
            self.dead_lettered |= shared.dead_lettered.fetch_or(self.dead_lettered, Ordering::AcqRel);
        }
    }
}

/// Holds the outer call in the place of the one that is current.
pub(crate) struct Current<'a> {
    place: &'a mut Call,
    had_outer: bool,
}

impl Drop for Current<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        with_ambient(|ambient| {
            mem::swap(&mut *ambient.call.borrow_mut(), self.place);
            ambient.has_call.set(self.had_outer);
        });
        if self.place.shared.is_some() || self.place.is_exhausted_or_told_to_wait() {
            self.place.propagate_flags();
        }
    }
}

/// Reads or changes the current call, if there is one.
#[inline]
pub(crate) fn with<R>(access: impl FnOnce(&mut Call) -> R) -> Option<R> {
    with_ambient(|ambient| {
        if !ambient.has_call.get() {
            return None;
        }
        let mut call = ambient.call.borrow_mut();
        call.exchange_flags();
        Some(access(&mut call))
    })
}

/// Runs `work` as part of attempt `number` of the current call.
pub(crate) fn in_attempt<R>(number: u32, work: impl FnOnce() -> R) -> R {
    let before = with(|call| mem::replace(&mut call.attempt, number));
    let result = work();
    if let Some(before) = before {
        set_attempt(before);
    }
    result
}

pub(crate) fn set_attempt(number: u32) {
    with(|call| call.attempt = number);
}

pub(crate) fn mark_exhausted() {
    with(|call| call.exhausted = true);
}

pub(crate) fn mark_told_to_wait(wait: std::time::Duration) {
    with(|call| call.retry_at = call.retry_at.max(Time::now().plus(wait)));
}

pub(crate) fn mark_dead_lettered() {
    with(|call| {
        call.exhausted = true;
        call.dead_lettered = true;
    });
}
