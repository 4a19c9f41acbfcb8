//! The state that a server keeps for each route.

use std::sync::Arc;

use crate::breaker::{Breaker, BreakerHandle, BreakerSettings, Order};
use crate::event::Reporter;
use crate::http::key::Key;
use crate::policy::config::ServerSettings;
use crate::policy::keys::PerKey;
use crate::settings::Section;

/// A server policy's settings, with the section that each route takes resolved once for all of them.
pub(in crate::policy) struct RouteSettings {
    pub(super) policy: ServerSettings,
    breaker: Arc<BreakerSettings>,
}

impl RouteSettings {
    pub(super) fn new(policy: ServerSettings) -> Self {
        Self { breaker: Arc::new(Section::resolve_or_off(policy.breaker.as_ref()).base), policy }
    }
}

pub(in crate::policy) struct Route {
    pub(super) breaker: Arc<Breaker>,
}

impl PerKey for Route {
    type Settings = RouteSettings;

    fn new(settings: &RouteSettings, order: Option<Order>, reporter: Reporter) -> Self {
        Self { breaker: Breaker::new(Arc::clone(&settings.breaker), order, reporter) }
    }

    fn apply(&self, settings: &RouteSettings) {
        self.breaker().apply(Arc::clone(&settings.breaker));
    }

    /// A path without a method is a gRPC method, or else stands for that path with any method.
    fn readings(text: &str) -> Vec<Key> {
        let mut keys = vec![Key::new(text)];
        if text.starts_with('/') {
            let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
            keys.extend(methods.map(|method| Key::new(&format!("{method} {text}"))));
        }
        keys
    }

    fn breaker(&self) -> BreakerHandle {
        BreakerHandle(Arc::clone(&self.breaker))
    }
}
