//! The layers that a client keeps for each origin.

use std::sync::Arc;

use tower_layer::Layer;

use crate::breaker::{BreakerSettings, CircuitBreaker, Order};
use crate::bulkhead::Bulkhead;
use crate::event::Reporter;
use crate::http::{AttemptLimit, Http, HttpBulkheadSettings, Rules, UntilBodyEnds};
use crate::pause::{RetryAfter, RetryAfterSettings};
use crate::policy::config::ClientSettings;
use crate::policy::control::PerKey;
use crate::policy::{Control, OriginSnapshot};
use crate::retry::{Retry, RetrySettings};
use crate::settings::Section;
use crate::timeout::Timeout;
use crate::{BulkheadLayer, CircuitBreakerLayer, RetryAfterLayer, RetryLayer, TimeoutLayer};

/// A client policy's settings, in the form that all its origins share.
pub(in crate::policy) struct Plan {
    pub(super) settings: ClientSettings,
    retry: Arc<RetrySettings>,
    retry_after: RetryAfterSettings,
    breaker: Arc<BreakerSettings>,
    bulkhead: HttpBulkheadSettings,
}

impl Plan {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self {
            retry: Arc::new(settings.retry.base.resolve()),
            retry_after: settings.retry_after.base.resolve(),
            breaker: Arc::new(settings.breaker.base.resolve()),
            bulkhead: settings.bulkhead.resolve(),
            settings,
        }
    }

    pub(super) fn write_rules(&self, rules: &mut Rules) {
        let timeout = self.settings.timeout.resolve();
        (rules.timeout, rules.attempt_timeout) = (timeout.base, timeout.attempt);
        rules.retry = self.settings.retry.resolve();
        rules.one_attempt = !self.retry.enabled || self.retry.max_attempts == 1;
        rules.retry_after = self.settings.retry_after.resolve();
        rules.failure_statuses.clone_from(&self.settings.breaker.failure_statuses);
    }
}

/// Outermost first. A retry is outside the rest so that each attempt obeys them. The pause is outside the breaker so
/// that a waiting call holds no probe slot, and the breaker outside the bulkhead so that a refusal does not queue.
pub(in crate::policy) struct OriginLayer {
    retry: RetryLayer<Http, Http>,
    pause: RetryAfterLayer<Http, Http>,
    breaker: CircuitBreakerLayer<Http, UntilBodyEnds>,
    bulkhead: BulkheadLayer<UntilBodyEnds>,
    attempt: TimeoutLayer<AttemptLimit>,
}

type Attempt<S> = CircuitBreaker<Bulkhead<Timeout<S, AttemptLimit>, UntilBodyEnds>, Http, UntilBodyEnds>;

impl<S> Layer<S> for OriginLayer {
    type Service = Retry<RetryAfter<Attempt<S>, Http, Http>, Http, Http>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        (&self.retry, &self.pause, &self.breaker, &self.bulkhead, &self.attempt).layer(inner)
    }
}

impl PerKey for OriginLayer {
    type Plan = Plan;

    fn build(plan: &Plan, order: Option<Order>, http: &Http, reporter: Reporter) -> Self {
        let (http, reporter) = (|| http.clone(), || reporter.clone());
        Self {
            retry: RetryLayer::assemble(Arc::clone(&plan.retry), http(), http(), reporter()),
            pause: RetryAfterLayer::assemble(plan.retry_after.clone(), http(), http(), reporter()),
            breaker: CircuitBreakerLayer::assemble(Arc::clone(&plan.breaker), order, http(), UntilBodyEnds, reporter()),
            bulkhead: BulkheadLayer::with_settings(&plan.bulkhead, reporter()),
            attempt: TimeoutLayer::with_limits(AttemptLimit(http()), reporter()),
        }
    }

    fn apply(&self, plan: &Plan) {
        self.retry.handle().apply(Arc::clone(&plan.retry));
        self.pause.handle().apply(plan.retry_after.clone());
        self.breaker.handle().apply(Arc::clone(&plan.breaker));
        self.bulkhead.apply(&plan.bulkhead);
    }

    fn obey(&self, control: Control) {
        match control.for_breaker() {
            Some(order) => self.breaker.handle().obey(order),
            None => self.pause.handle().resume(),
        }
    }
}

impl OriginLayer {
    pub(super) fn snapshot(&self) -> OriginSnapshot {
        OriginSnapshot {
            breaker: self.breaker.handle().snapshot(),
            bulkhead: self.bulkhead.handle().snapshot(),
            pause: self.pause.handle().snapshot(),
            budget: self.retry.handle().budget(),
        }
    }
}
