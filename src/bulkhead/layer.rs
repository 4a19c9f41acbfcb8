use std::sync::Arc;

use tower_layer::Layer;

use super::permits::Permits;
use super::{Bulkhead, BulkheadConfig, BulkheadSettings};
use crate::event::Reporter;
use crate::middleware::macros::reporting_methods;
use crate::settings::Section;
use crate::sync::Ordering;
use crate::{ConfigError, UntilResponse};

/// Limits how many calls run at once. See the [module docs](super).
///
/// Clones, and the services made from them, share one limit.
#[derive(Clone, Debug)]
pub struct BulkheadLayer<A = UntilResponse> {
    pub(crate) permits: Arc<Permits>,
    pub(super) attach: A,
}

impl BulkheadLayer {
    /// A bulkhead for any type of request. A call holds its permit until its response is returned.
    pub fn new(config: BulkheadConfig) -> Result<Self, ConfigError> {
        Ok(Self::assemble(&config.checked()?, UntilResponse, Reporter::default()))
    }
}

impl<A> BulkheadLayer<A> {
    pub(crate) fn assemble(settings: &BulkheadSettings, attach: A, reporter: Reporter) -> Self {
        Self { permits: Permits::new(settings, reporter), attach }
    }

    /// Returns a handle that reads the load and changes the settings.
    pub fn handle(&self) -> BulkheadHandle {
        BulkheadHandle(Arc::clone(&self.permits))
    }

    reporting_methods!();

    /// Sets whether responses that can carry their permit are given it.
    pub(crate) fn attach_permits(&self, attach: bool) {
        self.permits.outlive_call.store(attach, Ordering::Relaxed);
    }

    fn reporter(&self) -> &Reporter {
        &self.permits.reporter
    }
}

impl<S, A: Copy> Layer<S> for BulkheadLayer<A> {
    type Service = Bulkhead<S, A>;

    fn layer(&self, inner: S) -> Self::Service {
        Bulkhead { inner, layer: self.clone() }
    }
}

/// Reads and steers a bulkhead.
#[derive(Clone, Debug)]
pub struct BulkheadHandle(Arc<Permits>);

/// A bulkhead at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BulkheadSnapshot {
    /// The calls that may run at once, or `None` if the bulkhead is switched off.
    pub limit: Option<u32>,
    /// The permits that are held. It can be above a limit that was just lowered.
    pub running: u32,
    /// The calls that wait for a permit.
    pub queued: u32,
}

impl BulkheadHandle {
    /// Its limit and load now.
    pub fn snapshot(&self) -> BulkheadSnapshot {
        BulkheadSnapshot { limit: self.0.max_concurrent(), running: self.0.running(), queued: self.0.queued() }
    }

    /// Replaces the settings. Running calls finish, and under a lower limit none starts until enough have.
    pub fn set_config(&self, config: BulkheadConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(&settings))
    }

    pub(crate) fn apply(&self, settings: &BulkheadSettings) {
        self.0.reconfigure(settings);
    }
}
