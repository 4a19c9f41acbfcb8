//! The layers that a client keeps for each origin.

use std::sync::{Arc, OnceLock};

use tower_layer::Layer;

use crate::breaker::{BreakerHandle, BreakerSettings, CircuitBreaker, Order};
use crate::bulkhead::Bulkhead;
use crate::event::Reporter;
use crate::hedge::HedgeSettings;
use crate::http::{AttemptLimit, Http, HttpBulkheadSettings, Rules, UntilBodyEnds};
use crate::pause::{RetryAfter, RetryAfterHandle, RetryAfterSettings};
use crate::policy::OriginSnapshot;
use crate::policy::config::ClientSettings;
use crate::policy::control::{Blueprint, PerKey};
use crate::policy::optional::Optional;
use crate::rate_limit::{OneCaller, RateLimitHandle, RateLimitSettings};
use crate::retry::{Retry, RetrySettings};
use crate::settings::Section;
use crate::timeout::Timeout;
use crate::{
    BulkheadLayer, ChaosLayer, CircuitBreakerLayer, HedgeLayer, RateLimitLayer, RetryAfterLayer, RetryLayer,
    TimeoutLayer,
};

/// A client policy's settings, in the form that all its origins share.
pub(in crate::policy) struct Plan {
    pub(super) settings: ClientSettings,
    retry: Arc<RetrySettings>,
    hedge: HedgeSettings,
    retry_after: RetryAfterSettings,
    breaker: Arc<BreakerSettings>,
    rate_limit: RateLimitSettings,
    bulkhead: HttpBulkheadSettings,
}

impl Plan {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self {
            retry: Arc::new(settings.retry.base.resolve()),
            hedge: Section::resolve_or_off(settings.hedge.as_ref()),
            retry_after: settings.retry_after.base.resolve(),
            breaker: Arc::new(settings.breaker.base.resolve()),
            rate_limit: Section::resolve_or_off(settings.rate_limit.as_ref()),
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
        rules.dead_letter = Section::resolve_or_off(self.settings.dead_letter.as_ref());
        rules.chaos_status = self.settings.chaos.as_ref().and_then(|chaos| chaos.status);
    }
}

/// Outermost first. A retry and a hedge are outside the rest so that each attempt and copy obeys them. The pause is
/// outside the breaker so that a waiting call holds no probe slot, and the breaker outside the rate limit and the
/// bulkhead so that a refusal uses no turn and does not queue.
pub(in crate::policy) struct OriginLayer {
    retry: RetryLayer<Http, Http>,
    /// This and the rate limit are made when they are first switched on, so that most origins do without.
    hedge: OnceLock<HedgeLayer<Http, Http>>,
    pause: RetryAfterLayer<Http, Http>,
    breaker: CircuitBreakerLayer<Http, UntilBodyEnds>,
    rate_limit: OnceLock<RateLimitLayer>,
    bulkhead: BulkheadLayer<UntilBodyEnds>,
    attempt: TimeoutLayer<AttemptLimit>,
    chaos: ChaosLayer<Http>,
    reporter: Reporter,
}

type Limited<S> =
    Optional<RateLimitLayer, Bulkhead<Timeout<Optional<ChaosLayer<Http>, S>, AttemptLimit>, UntilBodyEnds>>;
type Attempt<S> = RetryAfter<CircuitBreaker<Limited<S>, Http, UntilBodyEnds>, Http, Http>;

impl<S> Layer<S> for OriginLayer {
    type Service = Retry<Optional<HedgeLayer<Http, Http>, Attempt<S>>, Http, Http>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        let inner = Optional::for_one_call(Some(&self.chaos), inner);
        let limited = Optional::for_one_call(self.rate_limit.get(), (&self.bulkhead, &self.attempt).layer(inner));
        self.retry.layer(Optional::for_one_call(self.hedge.get(), (&self.pause, &self.breaker).layer(limited)))
    }
}

impl PerKey for OriginLayer {
    type Plan = Plan;
    type Shared = ChaosLayer<Http>;

    fn build(blueprint: &Blueprint<Self>, order: Option<Order>, reporter: Reporter) -> Self {
        let (plan, http, reporter) = (&**blueprint.plan.load(), || blueprint.http.clone(), || reporter.clone());
        let origin = Self {
            retry: RetryLayer::assemble(Arc::clone(&plan.retry), http(), http(), reporter()),
            hedge: OnceLock::new(),
            pause: RetryAfterLayer::assemble(plan.retry_after.clone(), http(), http(), reporter()),
            breaker: CircuitBreakerLayer::assemble(Arc::clone(&plan.breaker), order, http(), UntilBodyEnds, reporter()),
            rate_limit: OnceLock::new(),
            bulkhead: BulkheadLayer::with_settings(&plan.bulkhead, reporter()),
            attempt: TimeoutLayer::with_limits(AttemptLimit(http()), reporter()),
            chaos: blueprint.shared.clone(),
            reporter: reporter(),
        };
        origin.apply_optional(plan);
        origin
    }

    fn apply(&self, plan: &Plan) {
        self.retry.handle().apply(Arc::clone(&plan.retry));
        self.pause.handle().apply(plan.retry_after.clone());
        self.breaker.handle().apply(Arc::clone(&plan.breaker));
        self.bulkhead.apply(&plan.bulkhead);
        self.apply_optional(plan);
    }

    fn breaker(&self) -> BreakerHandle {
        self.breaker.handle()
    }

    fn pause(&self) -> Option<RetryAfterHandle> {
        Some(self.pause.handle())
    }

    fn rate_limit(&self) -> Option<RateLimitHandle> {
        self.rate_limit.get().filter(|layer| layer.is_enabled()).map(RateLimitLayer::handle)
    }
}

impl OriginLayer {
    fn apply_optional(&self, plan: &Plan) {
        let (http, reporter) = (|| self.retry.classifier().clone(), || self.reporter.clone());
        if plan.hedge.enabled || self.hedge.get().is_some() {
            let budget = Some(Arc::clone(self.retry.budget()));
            let hedge =
                self.hedge.get_or_init(|| HedgeLayer::assemble(plan.hedge.clone(), budget, http(), http(), reporter()));
            hedge.handle().apply(plan.hedge.clone());
        }
        if plan.rate_limit.enabled || self.rate_limit.get().is_some() {
            let limit =
                self.rate_limit.get_or_init(|| RateLimitLayer::assemble(&plan.rate_limit, OneCaller, reporter()));
            limit.handle().apply(&plan.rate_limit);
        }
    }

    pub(super) fn snapshot(&self) -> OriginSnapshot {
        OriginSnapshot {
            breaker: self.breaker.handle().snapshot(),
            bulkhead: self.bulkhead.handle().snapshot(),
            pause: self.pause.handle().snapshot(),
            budget: self.retry.handle().budget(),
            rate_limit: self.rate_limit().map(|limit| limit.snapshot()),
            hedge: self.hedge.get().filter(|hedge| hedge.is_enabled()).map(|hedge| hedge.handle().snapshot()),
        }
    }
}
