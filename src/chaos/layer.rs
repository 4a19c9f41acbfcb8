use std::io;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::config::ChaosLatencySettings;
use super::{Chaos, ChaosConfig, ChaosSettings, ChaosStage};
use crate::event::{EventKind, Reporter};
use crate::middleware::macros::reporting_methods;
use crate::random;
use crate::settings::Section;
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::{ConfigError, Error};

/// Injects errors and latency. See the [module docs](super).
///
/// Clones, and the services made from them, draw from one sequence.
#[derive(Clone, Debug)]
pub struct ChaosLayer<F = ErrorsOnly> {
    injector: Arc<Injector>,
    pub(crate) responses: F,
}

#[derive(Debug)]
struct Injector {
    on: AtomicBool,
    state: Mutex<Option<State>>,
    reporter: Reporter,
}

#[derive(Debug)]
struct State {
    settings: ChaosSettings,
    latency: ChaosLatencySettings,
    random: fastrand::Rng,
}

/// What is to happen to one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) latency: Duration,
    pub(crate) fails: bool,
    pub(crate) stage: ChaosStage,
}

impl Fault {
    /// The error for a call that it makes fail.
    pub(crate) fn error(&self) -> Error {
        let kind = match self.stage {
            ChaosStage::Before => io::ErrorKind::ConnectionRefused,
            ChaosStage::After => io::ErrorKind::ConnectionReset,
        };
        Error::new(io::Error::new(kind, "a failure injected by chaos"))
    }
}

impl Injector {
    fn draw(&self) -> Option<Fault> {
        let mut state = self.state.lock();
        let State { settings, latency, random } = state.as_mut()?;
        let fails = random.f64() < settings.error_rate;
        let slow = random.f64() < latency.rate && latency.enabled;
        let fault = Fault { latency: if slow { latency.add } else { Duration::ZERO }, fails, stage: settings.stage };
        drop(state);
        if !fails && !slow {
            return None;
        }
        self.reporter.emit(EventKind::ChaosInjected { latency: fault.latency, failed: fails });
        Some(fault)
    }
}

impl ChaosLayer {
    /// Errors and latency, for any type of request.
    pub fn new(config: ChaosConfig) -> Result<Self, ConfigError> {
        Ok(Self::assemble(&config.checked()?, ErrorsOnly, Reporter::default()))
    }
}

impl<F> ChaosLayer<F> {
    pub(crate) fn assemble(settings: &ChaosSettings, responses: F, reporter: Reporter) -> Self {
        let layer = Self {
            injector: Arc::new(Injector { on: AtomicBool::new(false), state: Mutex::new(None), reporter }),
            responses,
        };
        layer.handle().apply(settings);
        layer
    }

    /// Returns a handle that changes the settings.
    pub fn handle(&self) -> ChaosHandle {
        ChaosHandle(Arc::clone(&self.injector))
    }

    reporting_methods!();

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.injector.on.load(Ordering::Relaxed)
    }

    /// Decides what is to happen to the next call.
    #[inline]
    pub(crate) fn draw(&self) -> Option<Fault> {
        if self.is_enabled() { self.injector.draw() } else { None }
    }

    fn reporter(&self) -> &Reporter {
        &self.injector.reporter
    }
}

impl<S, F: Clone> Layer<S> for ChaosLayer<F> {
    type Service = Chaos<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        Chaos { inner, layer: self.clone() }
    }
}

/// Makes up a failed response.
pub trait InjectResponse<Res>: Clone {
    /// The type of real and injected responses alike.
    type Output;

    /// Passes a real response on.
    fn real(response: Res) -> Self::Output;

    /// `None` if the failure is to be an error.
    fn injected(&self) -> Option<Self::Output>;
}

/// Every injected failure is an error. The default for services that do not speak HTTP.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ErrorsOnly;

impl<Res> InjectResponse<Res> for ErrorsOnly {
    type Output = Res;

    fn real(response: Res) -> Res {
        response
    }

    fn injected(&self) -> Option<Res> {
        None
    }
}

/// Steers a [`ChaosLayer`].
#[derive(Clone, Debug)]
pub struct ChaosHandle(Arc<Injector>);

impl ChaosHandle {
    /// Replaces the settings. If they differ, the sequence starts again from the seed.
    pub fn set_config(&self, config: ChaosConfig) -> Result<(), ConfigError> {
        config.checked().map(|settings| self.apply(&settings))
    }

    pub(crate) fn apply(&self, settings: &ChaosSettings) {
        let latency = Section::resolve_or_off(settings.latency.as_ref());
        let on = settings.enabled && (settings.error_rate > 0.0 || latency.enabled);
        let mut state = self.0.state.lock();
        if state.as_ref().is_some_and(|state| state.settings == *settings) {
            return;
        }
        let seed = || settings.seed.map_or_else(|| random::fraction().to_bits(), u64::from);
        *state = on.then(|| State { settings: settings.clone(), latency, random: fastrand::Rng::with_seed(seed()) });
        self.0.on.store(on, Ordering::Relaxed);
        drop(state);
        if on {
            tracing::warn!(target: "seawall", policy = self.0.reporter.name(), "CHAOS IS ON: calls will fail or be slow on purpose");
        }
    }
}
