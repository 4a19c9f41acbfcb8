//! The redirects of the attempt that is being polled.
//!
//! reqwest follows redirects below all middleware, but runs its hooks inside the poll of our attempt. So an attempt lends
//! its log to the context, and the hooks write to it.

use super::{lend, with_ambient};

/// Whether a result came after a redirect. If so, it speaks only for the last hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Redirected {
    No,
    /// The client follows redirects or makes other requests, and does not show them.
    Maybe,
    Yes {
        /// Some hop went to another origin.
        left_origin: bool,
        /// Every hop was a 307 or 308, which ask for the same request again.
        kept_request: bool,
    },
}

impl Redirected {
    pub(crate) fn left_origin(self) -> bool {
        matches!(self, Self::Yes { left_origin: true, .. })
    }

    pub(crate) fn may_have_changed_request(self) -> bool {
        matches!(self, Self::Yes { kept_request: false, .. })
    }

    /// The same, after one more hop.
    pub(crate) fn and_hop(self, status: u16, leaves_origin: bool) -> Self {
        Self::Yes {
            left_origin: self.left_origin() || leaves_origin,
            kept_request: !self.may_have_changed_request() && keeps_request(status),
        }
    }
}

pub(crate) fn keeps_request(status: u16) -> bool {
    matches!(status, 307 | 308)
}

/// Which redirects an attempt may follow, and which it has followed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedirectLog {
    /// It carries a secret that the client would pass on to another origin.
    pub(crate) must_stay_at_origin: bool,
    /// It is of use only if the request itself arrives.
    pub(crate) must_keep_request: bool,
    pub(crate) redirected: Redirected,
    /// The hook beside a policy of the user's has been called. Until then, its silence proves nothing.
    pub(crate) has_seen_a_hop: bool,
    /// A redirect that has arrived, and that a policy of the user's may or may not follow.
    pub(crate) undecided: Option<UndecidedRedirect>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct UndecidedRedirect {
    pub(crate) status: u16,
    /// A digest of the origin that sent it.
    pub(crate) origin: u64,
}

impl RedirectLog {
    /// Runs `work` with this as the ambient log.
    #[inline]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let mut lent = Some(*self);
        let output = lend(|ambient| &ambient.redirects, &mut lent, work);
        *self = lent.unwrap_or(*self);
        output
    }
}

/// Reads or changes the ambient log, if there is one.
pub(crate) fn with<R>(access: impl FnOnce(&mut RedirectLog) -> R) -> Option<R> {
    let mut log = with_ambient(|ambient| ambient.redirects.get())?;
    let output = access(&mut log);
    with_ambient(|ambient| ambient.redirects.set(Some(log)));
    Some(output)
}
