//! A call that a breaker has let through. The breaker layer and the presets all hold this guard.

use std::sync::Arc;
use std::time::Duration;

use super::{Breaker, Pass, Recorded};
use crate::context::deadline::Deadline;
use crate::time::Time;
use crate::{Error, Health, Verdict};

/// A way to reach a breaker for as long as a call runs.
pub(crate) trait BreakerRef: Clone {
    fn breaker(&self) -> &Arc<Breaker>;
}

impl BreakerRef for Arc<Breaker> {
    fn breaker(&self) -> &Arc<Breaker> {
        self
    }
}

impl BreakerRef for &Arc<Breaker> {
    fn breaker(&self) -> &Arc<Breaker> {
        self
    }
}

/// Frees the call's probe slot if it is dropped with no result.
pub(crate) struct Admitted<B: BreakerRef> {
    owner: B,
    /// `None` if the result is not to be counted.
    pass: Option<Pass>,
}

impl<B: BreakerRef> Admitted<B> {
    /// Asks the breaker to let a call through.
    #[inline(always)]
    pub(crate) fn by(owner: &B, deadline: &Deadline) -> Result<Self, Error> {
        let pass = owner.breaker().admit(deadline)?;
        Ok(Self { owner: owner.clone(), pass })
    }

    /// A call that goes round the breaker.
    pub(crate) fn uncounted(owner: B) -> Self {
        Self { owner, pass: None }
    }

    #[inline]
    pub(super) fn owner(&self) -> &B {
        &self.owner
    }

    /// Whether the breaker wants to know the call's result.
    #[inline]
    pub(crate) fn is_counted(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether the breaker is still in the state that let the call through.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.pass.is_some_and(|pass| self.owner.breaker().is_current(pass))
    }

    /// Whether the call's duration matters.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.pass.is_some_and(|pass| pass.is_timed())
    }

    /// Says how many calls that were admitted before this one are still running. They weigh against opening.
    #[inline]
    pub(crate) fn expect_more(&mut self, unanswered: u32) {
        if let Some(pass) = &mut self.pass {
            pass.unanswered = Some(unanswered);
        }
    }

    /// Leaves time spent in our own queues out of the call's duration.
    pub(crate) fn excuse(&mut self, wait: Duration) {
        if let Some(pass) = &mut self.pass {
            pass.excuse(wait);
        }
    }

    /// Counts the call's result. If it is a success and `has_body`, returns the means to take that back.
    #[inline(always)]
    pub(crate) fn record(&mut self, verdict: &Verdict, has_body: bool, now: Time) -> Option<Recorded> {
        let pass = self.pass.take()?;
        let breaker = self.owner.breaker();
        // A call counts once, by its first attempt. A probe always counts.
        let counts = !verdict.is_repeat || pass.is_probe();
        let entry = if counts { breaker.record(pass, verdict, now) } else { None };
        let may_yet_fail = has_body && verdict.health() == Health::Success;
        may_yet_fail.then(|| Recorded { breaker: Arc::clone(breaker), entry })
    }
}

impl<B: BreakerRef> Drop for Admitted<B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.owner.breaker().release(pass);
        }
    }
}
