//! A call that a preset's breaker has let through.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::ticket::Entry;
use super::{Breaker, ClosedPass, Pass, Recorded};
use crate::context::deadline::Deadline;
use crate::time::Time;
use crate::{Error, Health, Verdict};

/// Frees the call's probe slot if it is dropped with no result.
pub(crate) struct Admitted<'a> {
    breaker: Cow<'a, Arc<Breaker>>,
    /// `None` if the result is not to be counted.
    pass: Option<Pass>,
}

impl<'a> Admitted<'a> {
    /// Asks `breaker` to let a call through.
    #[inline]
    pub(crate) fn by(breaker: &'a Arc<Breaker>, deadline: &Deadline) -> Result<Self, Error> {
        let pass = breaker.admit(deadline)?;
        Ok(Self { breaker: Cow::Borrowed(breaker), pass })
    }

    /// A call that `breaker` let through while it was closed.
    #[inline]
    pub(crate) fn while_closed(breaker: &'a Arc<Breaker>, ClosedPass(pass): ClosedPass) -> Self {
        Self { breaker: Cow::Borrowed(breaker), pass }
    }

    /// The same without a borrow, or `None` if the breaker does not want the call's result.
    #[inline]
    pub(crate) fn into_counted(mut self) -> Option<Admitted<'static>> {
        let pass = self.pass.take()?;
        Some(Admitted { breaker: Cow::Owned(Arc::clone(&self.breaker)), pass: Some(pass) })
    }

    /// A call that goes round `breaker`.
    pub(crate) fn uncounted(breaker: &'a Arc<Breaker>) -> Self {
        Self { breaker: Cow::Borrowed(breaker), pass: None }
    }

    #[inline]
    pub(crate) fn is_probe(&self) -> bool {
        self.pass.is_some_and(|pass| pass.is_probe())
    }

    /// Says how many calls that were admitted before this one are still running. They weigh against opening.
    #[inline]
    pub(crate) fn expect_more(&mut self, unanswered: u32) {
        if let Some(pass) = &mut self.pass {
            pass.unanswered = Some(unanswered);
        }
    }

    /// Whether the breaker wants to know the call's result.
    #[inline]
    fn is_counted(&self) -> bool {
        self.pass.is_some()
    }

    /// Leaves time spent in our own queues out of the call's duration.
    pub(crate) fn excuse(&mut self, wait: Duration) {
        if let Some(pass) = &mut self.pass {
            pass.excuse(wait);
        }
    }

    /// Counts the call's result. If it is a success and `has_body`, returns the means to take that back.
    #[inline(always)]
    pub(crate) fn record(mut self, verdict: &Verdict, has_body: bool, now: Time) -> Option<Recorded> {
        let entry = self.breaker.record(self.pass.take()?, verdict, now);
        self.follow_body(verdict, has_body, entry)
    }

    /// Leaves the call's result uncounted. A failure of its body is still reported.
    pub(crate) fn skip(self, verdict: &Verdict, has_body: bool) -> Option<Recorded> {
        self.follow_body(verdict, has_body && self.is_counted(), None)
    }

    #[inline]
    fn follow_body(&self, verdict: &Verdict, has_body: bool, entry: Option<Entry>) -> Option<Recorded> {
        let may_yet_fail = has_body && verdict.health() == Health::Success;
        may_yet_fail.then(|| Recorded { breaker: Arc::clone(&self.breaker), entry })
    }
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.breaker.release(pass);
        }
    }
}
