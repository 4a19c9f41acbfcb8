use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::latency::Latencies;
use super::{Hedge, HedgeAfter, HedgeConfig, HedgeSettings};
use crate::budget::{Budget, BudgetConfig};
use crate::event::Reporter;
use crate::middleware::macros::{opaque_debug, reporting_methods};
use crate::middleware::replay::CloneRequest;
use crate::settings::Section;
use crate::sync::Mutex;
use crate::{AnyError, ConfigError};

/// Sends a copy of each slow call. See the [module docs](super).
///
/// Clones, and the services made from them, share their latencies and budget.
pub struct HedgeLayer<C = AnyError, T = CloneRequest> {
    pub(super) shared: Arc<Shared<C, T>>,
}

pub(super) struct Shared<C, T> {
    pub(super) hedger: Arc<Hedger>,
    pub(super) classifier: C,
    pub(super) twin: T,
}

#[derive(Debug)]
pub(super) struct Hedger {
    state: Mutex<(HedgeSettings, Latencies)>,
    pub(super) budget: Arc<Budget>,
    /// Whether the budget is its own. A retry layer credits successes to one that it shares.
    pub(super) earns: bool,
    pub(super) reporter: Reporter,
}

impl Hedger {
    /// The time between copies and the most of them, unless none is to be sent.
    pub(super) fn plan(&self) -> Option<(Duration, u32)> {
        let (settings, latencies) = &*self.state.lock();
        let delay = match settings.after {
            HedgeAfter::Delay(delay) => delay,
            HedgeAfter::Percentile(percent) => latencies.percentile(percent)?,
        };
        (settings.enabled && delay != Duration::MAX).then_some((delay, settings.max_extra))
    }

    pub(super) fn time(&self, latency: Duration) {
        self.state.lock().1.add(latency);
    }
}

impl HedgeLayer {
    /// Takes the first `Ok`. Use it only where every request is a read. For HTTP, use `for_http`.
    pub fn for_errors(config: HedgeConfig) -> Result<Self, ConfigError> {
        Self::new(config, AnyError)
    }
}

impl<C> HedgeLayer<C> {
    /// Takes the first result that `classifier` finds a success or a permanent failure.
    pub fn new(config: HedgeConfig, classifier: C) -> Result<Self, ConfigError> {
        Ok(Self::assemble(config.checked()?, None, classifier, CloneRequest, Reporter::default()))
    }
}

impl<C, T> HedgeLayer<C, T> {
    pub(crate) fn assemble(
        settings: HedgeSettings,
        budget: Option<Arc<Budget>>,
        classifier: C,
        twin: T,
        reporter: Reporter,
    ) -> Self {
        let (state, earns) = (Mutex::new((settings, Latencies::new())), budget.is_none());
        let budget = budget.unwrap_or_else(|| Arc::new(Budget::new(BudgetConfig::default().resolve())));
        Self {
            shared: Arc::new(Shared { hedger: Arc::new(Hedger { state, budget, earns, reporter }), classifier, twin }),
        }
    }

    /// Returns a handle that reads the delay and changes the settings.
    pub fn handle(&self) -> HedgeHandle {
        HedgeHandle(Arc::clone(&self.shared.hedger))
    }

    reporting_methods!();

    pub(crate) fn classifier(&self) -> &C {
        &self.shared.classifier
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.shared.hedger.state.lock().0.enabled
    }

    fn reporter(&self) -> &Reporter {
        &self.shared.hedger.reporter
    }
}

impl<S, C, T> Layer<S> for HedgeLayer<C, T> {
    type Service = Hedge<S, C, T>;

    fn layer(&self, inner: S) -> Self::Service {
        Hedge { inner, layer: self.clone() }
    }
}

impl<C, T> Clone for HedgeLayer<C, T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

opaque_debug!(HedgeLayer<C, T>);

/// Makes a copy of a request that may run beside it.
#[diagnostic::on_unimplemented(
    message = "a hedge needs a copy of the request, and `{Self}` cannot make one of `{Req}`",
    note = "derive `Clone` for it; for HTTP, use `HedgeLayer::for_http` with `http::Request<seawall::Body>`"
)]
pub trait CopyRequest<Req> {
    /// `None` if the request must not be hedged.
    fn twin(&self, request: &Req) -> Option<Req>;
}

#[diagnostic::do_not_recommend]
impl<Req: Clone> CopyRequest<Req> for CloneRequest {
    fn twin(&self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

/// Reads and steers a [`HedgeLayer`].
#[derive(Clone, Debug)]
pub struct HedgeHandle(Arc<Hedger>);

/// A hedge at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HedgeSnapshot {
    /// How long a call runs before it is copied, or `None` while none is. Serialized as `delay_ms`.
    #[cfg_attr(feature = "config", serde(rename = "delay_ms", serialize_with = "crate::time::as_millis"))]
    pub delay: Option<Duration>,
}

impl HedgeHandle {
    /// Its delay now.
    pub fn snapshot(&self) -> HedgeSnapshot {
        HedgeSnapshot { delay: self.0.plan().map(|(delay, _)| delay) }
    }

    /// Replaces the settings. The latencies that it has seen stay.
    pub fn set_config(&self, config: HedgeConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(settings))
    }

    pub(crate) fn apply(&self, settings: HedgeSettings) {
        self.0.state.lock().0 = settings;
    }
}
