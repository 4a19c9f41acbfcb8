//! The locks and atomics that the layers' state is built from. Under `cfg(seawall_model)` they are loom's.

#[cfg(not(seawall_model))]
use std::sync as primitives;
use std::sync::PoisonError;

#[cfg(seawall_model)]
use loom::sync as primitives;

pub(crate) use self::primitives::MutexGuard;
pub(crate) use self::primitives::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};

/// A mutex that ignores poisoning: guards lock it while a panicking call unwinds, and must not panic again.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
