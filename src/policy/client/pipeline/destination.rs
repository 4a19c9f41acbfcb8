//! Where an attempt goes: the origin, the quota that it draws on there, and its route.

use std::sync::atomic::AtomicBool;

use super::ClientCall;
use crate::http::{QuotaScope, SavedHead, Tenant};
use crate::pause::{Pause, QuotaId};
use crate::policy::client::origin::Origin;
use crate::time::Time;

/// The digests are worked out only when they are needed, which on a healthy call is never.
pub(super) struct Destination<'a> {
    pub(super) call: &'a ClientCall<'a>,
    pub(super) origin: &'a Origin,
    /// The head of the request that is sent.
    pub(super) head: &'a SavedHead,
    /// Which of its credential's quotas the request draws on, if the peer is known to have several.
    pub(super) scope: Option<QuotaScope>,
    /// Whether the origin's breaker has had a result of this call.
    pub(super) is_counted: &'a AtomicBool,
}

impl Destination<'_> {
    /// The quota that the request draws on.
    pub(super) fn quota(&self) -> QuotaId {
        match self.scope {
            Some(scope) => QuotaId::of(&(self.tenant(), scope)),
            None => self.whole_quota(),
        }
    }

    /// Stands for all the quotas of the request's credential.
    pub(super) fn whole_quota(&self) -> QuotaId {
        QuotaId::of(&self.tenant())
    }

    pub(super) fn route(&self) -> u64 {
        self.call.library.target(self.head.uri()).route()
    }

    /// The pause that holds the request now, and the quota that it is for.
    #[inline]
    pub(super) fn pause(&self, now: Time) -> Option<(QuotaId, Pause)> {
        if !self.origin.pauses.may_hold_any() {
            return None;
        }
        let look_up = |quota| Some((quota, self.origin.pauses.look_up(quota, now)?));
        look_up(self.whole_quota()).or_else(|| self.scope.and_then(|_| look_up(self.quota())))
    }

    fn tenant(&self) -> Tenant {
        let origin = self.call.library.target(self.head.uri()).origin();
        self.call.rules.tenant(origin, self.head.headers())
    }
}
