use std::sync::Arc;

use tower_layer::Layer;

use super::state::Retrier;
use super::{CloneRequest, CopyWith, Retry, RetryConfig, RetrySettings};
use crate::budget::Budget;
use crate::event::Reporter;
use crate::middleware::macros::{opaque_debug, reporting_methods};
use crate::settings::Section;
use crate::time::Time;
use crate::{AnyError, ConfigError};

/// Retries failed calls. See the [module docs](super).
///
/// Clones, and the services made from them, share one budget.
pub struct RetryLayer<C = AnyError, R = CloneRequest> {
    pub(super) shared: Arc<Shared<C, R>>,
}

pub(super) struct Shared<C, R> {
    pub(super) retrier: Arc<Retrier>,
    pub(super) classifier: C,
    pub(super) replay: R,
}

impl RetryLayer {
    /// Retries every `Err`, and no `Ok`. Use it only where every request is safe to repeat.
    ///
    /// An HTTP 503 is an `Ok`: for HTTP, use `for_http`.
    pub fn for_errors(config: RetryConfig) -> Result<Self, ConfigError> {
        Self::new(config, AnyError)
    }
}

impl<C> RetryLayer<C> {
    /// Retries the results that `classifier` finds transient. See [`Classify`](crate::Classify).
    pub fn new(config: RetryConfig, classifier: C) -> Result<Self, ConfigError> {
        Ok(Self::assemble(Arc::new(config.checked()?), classifier, CloneRequest, Reporter::default()))
    }

    /// Copies requests with `copy` instead of [`Clone`]. A request for which it returns `None` is sent only once.
    pub fn copy_with<Req, F>(self, copy: F) -> RetryLayer<C, CopyWith<F>>
    where
        C: Clone,
        F: Fn(&Req) -> Option<Req>,
    {
        let (retrier, classifier) = (Arc::clone(&self.shared.retrier), self.shared.classifier.clone());
        RetryLayer { shared: Arc::new(Shared { retrier, classifier, replay: CopyWith(copy) }) }
    }
}

impl<C, R> RetryLayer<C, R> {
    pub(crate) fn assemble(settings: Arc<RetrySettings>, classifier: C, replay: R, reporter: Reporter) -> Self {
        Self { shared: Arc::new(Shared { retrier: Arc::new(Retrier::new(settings, reporter)), classifier, replay }) }
    }

    /// Returns a handle that reads the budget and changes the settings.
    pub fn handle(&self) -> RetryHandle {
        RetryHandle(Arc::clone(&self.shared.retrier))
    }

    reporting_methods!();

    pub(crate) fn classifier(&self) -> &C {
        &self.shared.classifier
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.shared.retrier.budget
    }

    fn reporter(&self) -> &Reporter {
        &self.shared.retrier.reporter
    }
}

impl<S, C, R> Layer<S> for RetryLayer<C, R> {
    type Service = Retry<S, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry { inner, layer: self.clone() }
    }
}

impl<C, R> Clone for RetryLayer<C, R> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

opaque_debug!(RetryLayer<C, R>);

/// Reads and steers a [`RetryLayer`] and every service made from it.
#[derive(Clone, Debug)]
pub struct RetryHandle(Arc<Retrier>);

impl RetryHandle {
    /// The retries that the budget could pay for now, or `None` if there is no budget.
    pub fn budget(&self) -> Option<u32> {
        self.0.budget.balance(Time::now())
    }

    /// Replaces the settings, for calls under way too. The budget keeps its balance.
    pub fn set_config(&self, config: RetryConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(Arc::new(settings)))
    }

    pub(crate) fn apply(&self, settings: Arc<RetrySettings>) {
        self.0.reconfigure(settings, Time::now());
    }
}
