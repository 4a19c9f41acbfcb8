//! What all the requests of one server policy share, and how settings are applied to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::route::{Route, RouteSettings};
use crate::bulkhead::overload::{Overload, OverloadOptions};
use crate::event::Reporter;
#[cfg(feature = "any-store")]
use crate::http::idempotency::OncePerKeyLayer;
use crate::http::server::ServerRules;
use crate::http::{ByCaller, Live, UntilBodyEnds};
use crate::policy::config::ServerSettings;
use crate::policy::keys::Keys;
use crate::policy::preset::Storage;
use crate::settings::Section;
use crate::{BulkheadLayer, RateLimitLayer};

/// Callers choose gRPC methods, and perhaps keys, so routes are bounded too.
const MAX_ROUTES: u32 = 10_000;

pub(super) struct ServerPolicy {
    /// The settings and hooks that a request loads when it arrives.
    pub(super) rules: Live<ServerRules>,
    pub(super) rate_limit: RateLimitLayer<ByCaller>,
    /// `None` if there is no store.
    #[cfg(feature = "any-store")]
    pub(super) idempotency: Option<OncePerKeyLayer>,
    pub(super) routes: Arc<Keys<Route>>,
    /// One for all routes, since they share one machine.
    pub(super) bulkhead: BulkheadLayer<UntilBodyEnds>,
    pub(super) overload: Arc<Overload>,
    /// Whether any value of the policy has been given `priority_by`.
    has_priority_hook: AtomicBool,
    pub(super) reporter: Reporter,
}

impl ServerPolicy {
    #[cfg_attr(not(feature = "any-store"), expect(unused_variables))]
    pub(super) fn new(settings: ServerSettings, reporter: Reporter, storage: Option<Storage>) -> Self {
        let rules = ServerRules::live(reporter.clone());
        let rate_limit = Section::resolve_or_off(settings.rate_limit.as_ref());
        #[cfg(feature = "any-store")]
        let idempotency = Section::resolve_or_off(settings.idempotency.as_ref());
        let policy = Self {
            rate_limit: RateLimitLayer::with_settings(&rate_limit, rules.clone()),
            #[cfg(feature = "any-store")]
            idempotency: storage.map(|storage| OncePerKeyLayer::new(storage.keys, idempotency, rules.clone())),
            bulkhead: BulkheadLayer::with_settings(&settings.bulkhead.resolve(), reporter.clone()),
            overload: Arc::new(Overload::new(reporter.clone())),
            routes: Keys::new(RouteSettings::new(settings), MAX_ROUTES, "routes", &reporter),
            has_priority_hook: AtomicBool::new(false),
            rules,
            reporter,
        };
        policy.refresh();
        policy
    }

    pub(super) fn has_store(&self) -> bool {
        #[cfg(feature = "any-store")]
        return self.idempotency.is_some();
        #[cfg(not(feature = "any-store"))]
        false
    }

    /// Puts the settings that were staged last in force.
    pub(super) fn refresh(&self) {
        self.routes.refresh(|RouteSettings { policy: settings, .. }| {
            self.rules.update(|rules| write_rules(settings, rules));
            self.reporter.set_max_metric_keys(settings.max_metric_keys);
            let bulkhead = settings.bulkhead.resolve();
            self.bulkhead.apply(&bulkhead);
            self.overload.configure(OverloadOptions {
                enabled: settings.overload.resolve().enabled,
                // As many may wait for the limit as the bulkhead would have taken in.
                max_waiting: bulkhead.base.max_concurrent as usize + bulkhead.base.max_queue as usize,
                has_priorities: self.has_priority_hook.load(Ordering::Relaxed) || self.rules.current().has_priorities(),
            });
            self.rate_limit.apply(&Section::resolve_or_off(settings.rate_limit.as_ref()));
            #[cfg(feature = "any-store")]
            if let Some(idempotency) = &self.idempotency {
                let bulkhead = settings.bulkhead.resolve().base;
                idempotency.apply(Section::resolve_or_off(settings.idempotency.as_ref()), Some(&bulkhead));
            }
        });
    }

    /// Notes that a hook may give requests priorities.
    pub(super) fn expect_priorities(&self) {
        self.has_priority_hook.store(true, Ordering::Relaxed);
        self.refresh();
    }
}

fn write_rules(settings: &ServerSettings, rules: &mut ServerRules) {
    rules.timeout = settings.timeout.resolve();
    rules.failure_statuses = Section::resolve_or_off(settings.breaker.as_ref()).failure_statuses;
    rules.priority = settings.priority.resolve();
    rules.fallback_enabled = settings.fallback.resolve().enabled;
}
