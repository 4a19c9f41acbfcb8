//! What the calls that a handler makes have done, which decides how the handler's own failure is answered.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::call;
use crate::Verdict;
use crate::sync::Mutex;
use crate::time::Time;

/// What has become of the calls made inside the current one, so far.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Downstream {
    /// One ended with an error, or with a status that reports one.
    pub(crate) failed: bool,
    /// One failed in a way that trying again from further up would only repeat.
    pub(crate) exhausted: bool,
    /// One will be redriven.
    pub(crate) dead_lettered: bool,
    /// One failed, and was told not to try again before this time.
    pub(crate) retry_at: Time,
    /// The requests that are not repeatable, have been sent, and are not known not to have run.
    unrepeatable: u32,
}

impl Downstream {
    /// Whether running the handler again could do something twice at another service.
    pub(crate) fn may_have_side_effects(&self) -> bool {
        self.unrepeatable > 0
    }
}

impl Default for Downstream {
    fn default() -> Self {
        Self { failed: false, exhausted: false, dead_lettered: false, retry_at: Time::PAST, unrepeatable: 0 }
    }
}

/// A handler's [`Downstream`], which its calls write to from whichever task they run in.
#[derive(Debug, Default)]
pub(super) struct Shared {
    state: Mutex<Downstream>,
    /// That of a server layer around this one.
    outer: Option<Arc<Shared>>,
}

impl Shared {
    pub(super) fn inside(outer: Arc<Self>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), outer: Some(outer) })
    }

    pub(super) fn get(&self) -> Downstream {
        *self.state.lock()
    }

    fn update(&self, change: impl Fn(&mut Downstream)) {
        for shared in iter::successors(Some(self), |shared| shared.outer.as_deref()) {
            change(&mut shared.state.lock());
        }
    }
}

fn update(change: impl Fn(&mut Downstream)) {
    if let Some(shared) = call::shared_downstream() {
        shared.update(change);
    }
}

pub(crate) fn mark_failed() {
    update(|downstream| downstream.failed = true);
}

pub(crate) fn mark_exhausted() {
    update(|downstream| downstream.exhausted = true);
}

pub(crate) fn mark_told_to_wait(wait: Duration) {
    update(|downstream| downstream.retry_at = downstream.retry_at.max(Time::now().plus(wait)));
}

pub(crate) fn mark_dead_lettered() {
    update(|downstream| {
        downstream.exhausted = true;
        downstream.dead_lettered = true;
    });
}

/// A request that is not repeatable. It counts from when it is sent, so that one which is cancelled counts too.
#[derive(Debug)]
pub(crate) struct SideEffect(Arc<Shared>);

impl SideEffect {
    /// `None` outside a handler, where nobody asks.
    pub(crate) fn begin() -> Option<Self> {
        let shared = call::shared_downstream()?;
        shared.update(|downstream| downstream.unrepeatable += 1);
        Some(Self(shared))
    }

    /// Takes it back if the request certainly did not run.
    pub(crate) fn end(self, verdict: &Verdict) {
        if !verdict.may_have_run() {
            self.0.update(|downstream| downstream.unrepeatable -= 1);
        }
    }
}
