use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::state::{Pauses, QuotaId, QuotaKey};
use super::{RetryAfter, RetryAfterConfig, RetryAfterSettings};
use crate::ConfigError;
use crate::event::Reporter;
use crate::middleware::macros::{opaque_debug, reporting_methods};
use crate::settings::Section;
use crate::time::Time;

/// Holds calls back while the peer has asked for a pause. See the [module docs](super).
///
/// Clones, and the services made from them, share their pauses.
pub struct RetryAfterLayer<C, Q = OneQuota> {
    pub(super) shared: Arc<Shared<C, Q>>,
}

pub(super) struct Shared<C, Q> {
    pub(super) pauses: Arc<Pauses>,
    pub(super) classifier: C,
    pub(super) quota: Q,
}

impl<C> RetryAfterLayer<C> {
    /// Pauses all calls when `classifier` returns [`Verdict::throttled`](crate::Verdict::throttled).
    pub fn new(config: RetryAfterConfig, classifier: C) -> Result<Self, ConfigError> {
        Ok(Self::assemble(config.checked()?, classifier, OneQuota, Reporter::default()))
    }
}

impl<C, Q> RetryAfterLayer<C, Q> {
    pub(crate) fn assemble(settings: RetryAfterSettings, classifier: C, quota: Q, reporter: Reporter) -> Self {
        Self { shared: Arc::new(Shared { pauses: Pauses::new(settings, reporter), classifier, quota }) }
    }

    /// Returns a handle that reads the pauses, lifts them, and changes the settings.
    pub fn handle(&self) -> RetryAfterHandle {
        RetryAfterHandle(Arc::clone(&self.shared.pauses))
    }

    reporting_methods!();

    /// A layer with the same state, and these in place of its own.
    pub(crate) fn with_strategies(&self, classifier: C, quota: Q) -> Self {
        Self { shared: Arc::new(Shared { pauses: Arc::clone(&self.shared.pauses), classifier, quota }) }
    }

    pub(crate) fn classifier(&self) -> &C {
        &self.shared.classifier
    }

    fn reporter(&self) -> &Reporter {
        &self.shared.pauses.reporter
    }
}

impl<S, C, Q> Layer<S> for RetryAfterLayer<C, Q> {
    type Service = RetryAfter<S, C, Q>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryAfter { inner, layer: self.clone() }
    }
}

impl<C, Q> Clone for RetryAfterLayer<C, Q> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

opaque_debug!(RetryAfterLayer<C, Q>);

/// Says whose quota a request draws on. Requests with equal keys are paused together.
pub trait Quota<Req> {
    /// It is read only while some pause is in force, so it should be cheap to make.
    type Key: QuotaKey;

    /// The key of `request`.
    fn key(&self, request: &Req) -> Self::Key;
}

/// Tells the layers further out what this one has found in a response that asks for a pause.
pub trait MarkThrottled<Res> {
    /// Called for each such response.
    fn mark(&self, _response: &mut Res) {}
}

/// All requests share one quota. The default for services that do not speak HTTP.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OneQuota;

impl<Res> MarkThrottled<Res> for OneQuota {}

impl<Req> Quota<Req> for OneQuota {
    type Key = ();

    fn key(&self, _: &Req) {}
}

/// Reads and steers a [`RetryAfterLayer`].
#[derive(Clone, Debug)]
pub struct RetryAfterHandle(pub(crate) Arc<Pauses>);

/// The pauses of a [`RetryAfterLayer`] at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PauseSnapshot {
    /// The quotas that are paused. In HTTP, each credential has its own.
    pub paused: u32,
    /// The calls that wait for a pause to end.
    pub waiting: u32,
    /// The time until the last pause ends. Serialized as `time_left_ms`.
    #[cfg_attr(feature = "config", serde(rename = "time_left_ms", serialize_with = "crate::time::as_millis"))]
    pub time_left: Option<Duration>,
}

impl RetryAfterHandle {
    /// Its pauses now.
    pub fn snapshot(&self) -> PauseSnapshot {
        self.0.snapshot(Time::now())
    }

    /// Lifts every pause for new calls. Calls that are already waiting leave when they had planned to.
    pub fn resume(&self) {
        self.0.lift();
    }

    /// Replaces the settings. Pauses in force stay, unless it is switched off.
    pub fn set_config(&self, config: RetryAfterConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(settings))
    }

    /// Starts a pause that the peer asked of another process.
    pub(crate) fn adopt(&self, quota: u64, length: Duration) {
        self.0.begin(QuotaId(quota), length, Time::now());
    }

    pub(crate) fn apply(&self, settings: RetryAfterSettings) {
        self.0.reconfigure(settings);
    }
}
