//! The layer that a server keeps for each route.

use std::sync::Arc;

use tower_layer::Layer;

use crate::breaker::{BreakerSettings, CircuitBreaker, Order};
use crate::event::Reporter;
use crate::http::{Http, HttpBreakerSettings, HttpBulkheadSettings, Rules, UntilBodyEnds};
use crate::policy::Control;
use crate::policy::config::ServerSettings;
use crate::policy::control::PerKey;
use crate::settings::Section;
use crate::{BreakerConfig, CircuitBreakerLayer};

/// A server policy's settings, in the form that all its routes share.
pub(in crate::policy) struct Plan {
    settings: ServerSettings,
    breaker: Arc<BreakerSettings>,
    failure_statuses: Option<Vec<u16>>,
    pub(super) bulkhead: HttpBulkheadSettings,
}

impl Plan {
    pub(super) fn new(settings: ServerSettings) -> Self {
        let breaker = settings.breaker.clone().unwrap_or_else(|| BreakerConfig::default().enabled(false).into());
        let HttpBreakerSettings { base, failure_statuses } = breaker.resolve();
        Self { breaker: Arc::new(base), failure_statuses, bulkhead: settings.bulkhead.resolve(), settings }
    }

    pub(super) fn write_rules(&self, rules: &mut Rules) {
        rules.timeout = self.settings.timeout.resolve();
        rules.failure_statuses.clone_from(&self.failure_statuses);
        rules.watch_uploads = self.breaker.enabled;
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

    fn build(plan: &Plan, order: Option<Order>, http: &Http, reporter: Reporter) -> Self {
        let settings = Arc::clone(&plan.breaker);
        Self { breaker: CircuitBreakerLayer::assemble(settings, order, http.clone(), UntilBodyEnds, reporter) }
    }

    fn apply(&self, plan: &Plan) {
        self.breaker.handle().apply(Arc::clone(&plan.breaker));
    }

    fn obey(&self, control: Control) {
        control.for_breaker().into_iter().for_each(|order| self.breaker.handle().obey(order));
    }
}
