//! Runs the real layers under loom, which explores the interleavings of their locks and atomics.
//!
//! Runs must repeat exactly, so every time here is zero or endless.

mod breaker;
mod bulkhead;

use loom::future::block_on;
use loom::thread::{self, JoinHandle};

/// Tries every schedule with up to two preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
fn check(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(2));
    builder.check(move || spawn(scenario).join().unwrap());
}

/// Loom's own stacks are too small for an unoptimised build.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}
