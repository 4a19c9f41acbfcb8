use std::sync::Arc;

use tower_layer::Layer;
use tower_service::Service;

use super::queue::SharedQueue;
use super::{DeadLetter, DeadLetterConfig, DeadLetterSettings, Queue, QueueStats, Redrive, Unpack};
use crate::event::{Event, Reporter};
use crate::middleware::macros::opaque_debug;
use crate::settings::Section;
use crate::{AnyError, BoxError, Classify, ConfigError, StoreError};

/// Stores the requests that fail. See the [module docs](super).
///
/// Put it outside the retry and the total time limit. Its name in events is the name of its queue.
pub struct DeadLetterLayer<P, C = AnyError> {
    pub(super) queue: Arc<SharedQueue>,
    pub(crate) pack: P,
    pub(super) classifier: Arc<C>,
}

impl<P, C> DeadLetterLayer<P, C> {
    pub(crate) fn assemble(
        queue: Queue,
        settings: DeadLetterSettings,
        pack: P,
        classifier: C,
        reporter: Reporter,
    ) -> Self {
        Self { queue: SharedQueue::new(queue, settings, reporter), pack, classifier: Arc::new(classifier) }
    }

    /// Returns a handle that reads the depth of the queue and changes the settings.
    pub fn handle(&self) -> DeadLetterHandle {
        DeadLetterHandle(Arc::clone(&self.queue))
    }

    /// Adds a listener for its [events](crate::event), and for those of its redrives.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.queue.reporter.listen(Arc::new(listener));
        self
    }

    /// Prepares to send this queue's records through `service`.
    ///
    /// Pass the stack that live calls go through, so that its time limits and breaker apply. It may hold this layer,
    /// which then makes no second record. For messages that are not HTTP, that needs the layer to run on the caller's
    /// task: pass the service below a `Buffer`, not the one above it.
    pub fn redrive<S>(&self, service: S) -> Redrive<P::Request>
    where
        P: Unpack,
        S: Service<P::Request, Future: Send> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError> + 'static,
        C: Classify<P::Request, S::Response, Note: Send> + Send + Sync + 'static,
    {
        Redrive::new::<P, S, C>(Arc::clone(&self.queue), service, Arc::clone(&self.classifier))
    }

    /// A layer with the same state, and these in place of its own.
    pub(crate) fn with_strategies(&self, pack: P, classifier: C) -> Self {
        Self { queue: Arc::clone(&self.queue), pack, classifier: Arc::new(classifier) }
    }

    pub(crate) fn classifier(&self) -> &C {
        &self.classifier
    }
}

impl<S, P: Clone, C> Layer<S> for DeadLetterLayer<P, C> {
    type Service = DeadLetter<S, P, C>;

    fn layer(&self, inner: S) -> Self::Service {
        DeadLetter { inner, layer: self.clone() }
    }
}

impl<P: Clone, C> Clone for DeadLetterLayer<P, C> {
    fn clone(&self) -> Self {
        Self { queue: Arc::clone(&self.queue), pack: self.pack.clone(), classifier: Arc::clone(&self.classifier) }
    }
}

opaque_debug!(DeadLetterLayer<P, C>);

/// Reads and steers a [`DeadLetterLayer`].
#[derive(Clone)]
pub struct DeadLetterHandle(Arc<SharedQueue>);

opaque_debug!(DeadLetterHandle);

impl DeadLetterHandle {
    /// The depth of its queue now.
    pub async fn stats(&self) -> Result<QueueStats, StoreError> {
        self.0.stats().await
    }

    /// Replaces the settings, for calls and redrives that start from now on.
    pub fn set_config(&self, config: DeadLetterConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(settings))
    }

    pub(crate) fn apply(&self, settings: DeadLetterSettings) {
        self.0.settings.store(Arc::new(settings));
        self.0.watch_depth();
    }
}
