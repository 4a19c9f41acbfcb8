//! What a program can choose about its admin routes.

use crate::middleware::macros::opaque_debug;

/// Options for [`Policies::admin_with`](crate::Policies::admin_with). The default is read-only.
///
/// They are not settings, so that a token never appears where settings are shown.
#[derive(Clone, Default)]
#[must_use]
pub struct AdminOptions {
    pub(super) token: String,
    pub(super) required: Vec<String>,
    pub(super) requires_store: bool,
}

opaque_debug!(AdminOptions);

impl AdminOptions {
    /// Makes every route but `/ready` need `Authorization: Bearer TOKEN`, and turns orders on. Space around it is ignored,
    /// and an empty or blank token counts as none.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = token.into();
        self
    }

    /// Makes `/ready` fail while any breaker of `policy` is open. Call it once for each such policy, which is named as
    /// `payments`, `client.payments` or `server.checkout`.
    ///
    /// If all your processes call the same peer, its outage then takes all of them out of service.
    pub fn ready_requires(mut self, policy: impl Into<String>) -> Self {
        self.required.push(policy.into());
        self
    }

    /// Makes `/ready` fail while the store takes no writes. It does so anyway if a server policy keeps idempotency keys.
    ///
    /// If all your processes share the store, its outage then takes all of them out of service.
    pub fn ready_requires_store(mut self) -> Self {
        self.requires_store = true;
        self
    }
}
