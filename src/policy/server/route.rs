//! The layer that a server keeps for each route.

use std::sync::Arc;

use tower_layer::Layer;

use crate::CircuitBreakerLayer;
use crate::breaker::{BreakerHandle, BreakerSettings, CircuitBreaker, Order};
use crate::event::Reporter;
use crate::http::{Http, HttpBulkheadSettings, Rules, UntilBodyEnds};
use crate::policy::config::ServerSettings;
use crate::policy::control::{Blueprint, PerKey};
use crate::settings::Section;

/// A server policy's settings, in the form that all its routes share.
pub(in crate::policy) struct Plan {
    pub(super) settings: ServerSettings,
    breaker: Arc<BreakerSettings>,
    failure_statuses: Option<Vec<u16>>,
    pub(super) bulkhead: HttpBulkheadSettings,
}

impl Plan {
    pub(super) fn new(settings: ServerSettings) -> Self {
        let breaker = Section::resolve_or_off(settings.breaker.as_ref());
        let (bulkhead, failure_statuses) = (settings.bulkhead.resolve(), breaker.failure_statuses);
        Self { breaker: Arc::new(breaker.base), failure_statuses, bulkhead, settings }
    }

    pub(super) fn write_rules(&self, rules: &mut Rules) {
        rules.timeout = self.settings.timeout.resolve();
        rules.failure_statuses.clone_from(&self.failure_statuses);
    }
}

pub(in crate::policy) struct RouteLayer {
    pub(super) breaker: CircuitBreakerLayer<Http, UntilBodyEnds>,
}

impl<S> Layer<S> for RouteLayer {
    type Service = CircuitBreaker<S, Http, UntilBodyEnds>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        self.breaker.layer(inner)
    }
}

impl PerKey for RouteLayer {
    type Plan = Plan;
    type Shared = ();

    fn build(blueprint: &Blueprint<Self>, order: Option<Order>, reporter: Reporter) -> Self {
        let (settings, http) = (Arc::clone(&blueprint.plan.load().breaker), &blueprint.http);
        Self { breaker: CircuitBreakerLayer::assemble(settings, order, http.clone(), UntilBodyEnds, reporter) }
    }

    fn apply(&self, plan: &Plan) {
        self.breaker.handle().apply(Arc::clone(&plan.breaker));
    }

    fn breaker(&self) -> BreakerHandle {
        self.breaker.handle()
    }
}
