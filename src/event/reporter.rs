//! The one place where events are emitted.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::log::{self, Throttle};
use super::{Event, EventKind, meter};
use crate::Error;
use crate::context::call;
use crate::event::FleetUpdate;
use crate::time::Time;

pub(crate) type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// Emits the events of one layer, or of one key of a preset.
/// Clones share the name and listeners that any of them is given.
#[derive(Clone, Default)]
pub(crate) struct Reporter(Arc<Source>);

#[derive(Default)]
struct Source {
    topic: Arc<Topic>,
    key: Option<Box<str>>,
}

/// What the keys of a policy share.
#[derive(Default)]
struct Topic {
    name: OnceLock<Box<str>>,
    default_name: Option<&'static str>,
    listeners: OnceLock<ArcSwap<Vec<Listener>>>,
    /// A listener that hears nothing of healthy calls, so that they make no event for its sake.
    recorder: OnceLock<Listener>,
    throttle: Throttle,
    fleet: OnceLock<Box<FleetSender>>,
}

/// Takes the key that an update is about, and the update.
type FleetSender = dyn Fn(Option<&str>, FleetUpdate) + Send + Sync;

impl Reporter {
    /// A reporter that goes by `name` unless it is given another.
    pub(crate) fn known_as(name: &'static str) -> Self {
        let topic = Arc::new(Topic { default_name: Some(name), ..Topic::default() });
        Self(Arc::new(Source { topic, key: None }))
    }

    /// A reporter with the same name and listeners, now and later, that adds `key` to its events.
    pub(crate) fn for_key(&self, key: &str) -> Self {
        Self(Arc::new(Source { topic: Arc::clone(&self.0.topic), key: Some(key.into()) }))
    }

    /// The first name given stays: it is already in the labels of live gauges.
    pub(crate) fn set_name(&self, name: &str) {
        self.0.topic.name.get_or_init(|| name.into());
    }

    pub(crate) fn listen(&self, listener: Listener) {
        let listeners = self.0.topic.listeners.get_or_init(ArcSwap::default);
        listeners.rcu(|listeners| listeners.iter().chain([&listener]).cloned().collect::<Vec<_>>());
    }

    #[cfg(all(feature = "axum", feature = "config"))]
    pub(crate) fn set_recorder(&self, recorder: Listener) {
        self.0.topic.recorder.get_or_init(|| recorder);
    }

    #[cfg(feature = "redis")]
    pub(crate) fn join_fleet(&self, tell: impl Fn(Option<&str>, FleetUpdate) + Send + Sync + 'static) {
        self.0.topic.fleet.get_or_init(|| Box::new(tell));
    }

    pub(crate) fn is_in_fleet(&self) -> bool {
        self.0.topic.fleet.get().is_some()
    }

    /// Passes `update` on to the other processes, if there are any. It never waits.
    pub(crate) fn tell_fleet(&self, update: FleetUpdate) {
        if let Some(tell) = self.0.topic.fleet.get() {
            tell(self.key(), update);
        }
    }

    /// A clone, unless it has neither name nor listener. Then any reporter will do, and a call is spared the atomics.
    #[inline]
    pub(crate) fn if_distinct(&self) -> Option<Self> {
        (self.name().is_some() || self.listeners().is_some()).then(|| self.clone())
    }

    #[inline]
    pub(crate) fn name(&self) -> Option<&str> {
        let topic = &self.0.topic;
        topic.name.get().map(|name| &**name).or(topic.default_name)
    }

    pub(crate) fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// Never call this with a lock held: listeners may call back into the layer.
    #[inline]
    pub(crate) fn emit(&self, kind: EventKind) {
        self.emit_at(None, kind);
    }

    /// Emits an event that belongs to `attempt`.
    #[inline]
    pub(crate) fn emit_at(&self, attempt: Option<u32>, kind: EventKind) {
        if self.is_heard(&kind) {
            self.deliver(attempt, kind);
        }
    }

    /// Whether anything would take note of such an event.
    #[inline]
    pub(crate) fn is_heard(&self, kind: &EventKind) -> bool {
        meter::ENABLED || log::is_heard(kind) || self.listeners().is_some() || self.recorder_of(kind).is_some()
    }

    /// Reports `refusal` as this layer's doing, and returns it.
    #[inline]
    pub(crate) fn refuse(&self, mut refusal: Error) -> Error {
        refusal.claim(self);
        self.emit(EventKind::Refused { reason: refusal.kind(), retry_after: refusal.retry_after(), shadow: false });
        refusal
    }

    /// Reports `error` if it is a timeout that no layer further in has reported.
    pub(crate) fn note_timeout(&self, mut error: Error) -> Error {
        self.report_timeout(&mut error);
        error
    }

    /// The same for an error that stays where it is.
    pub(crate) fn report_timeout(&self, error: &mut Error) {
        if let Some(limit) = error.limit()
            && error.claim(self)
        {
            self.emit(EventKind::TimedOut { limit });
        }
    }

    #[inline(never)]
    fn deliver(&self, attempt: Option<u32>, kind: EventKind) {
        static UNNAMED: Throttle = Throttle::new();

        let call = call::with(|call| call.clone());
        let event = Event {
            kind,
            reporter: self.clone(),
            attempt: attempt.or(call.as_ref().map(|call| call.attempt)),
            latency: call.as_ref().map(|call| Time::now().since(call.started)),
            request_id: call.and_then(|call| call.request_id),
        };
        // Layers with no name cannot be told apart in the log, and there may be one for each of many keys.
        log::write(&event, if self.name().is_some() { &self.0.topic.throttle } else { &UNNAMED });
        meter::record(&event);
        if let Some(recorder) = self.recorder_of(event.kind()) {
            recorder(&event);
        }
        for listener in self.listeners().map(|listeners| listeners.load()).iter().flat_map(|all| all.iter()) {
            // The panic hook has printed it, and a listener's bug must not fail the call that it watches.
            drop(catch_unwind(AssertUnwindSafe(|| listener(&event))));
        }
    }

    #[inline]
    fn recorder_of(&self, kind: &EventKind) -> Option<&Listener> {
        match kind {
            EventKind::Finished { .. } | EventKind::Hedged { .. } | EventKind::Replayed { .. } => None,
            _ => self.0.topic.recorder.get(),
        }
    }

    #[inline]
    fn listeners(&self) -> Option<&ArcSwap<Vec<Listener>>> {
        self.0.topic.listeners.get()
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("name", &self.name()).field("key", &self.key()).finish()
    }
}
