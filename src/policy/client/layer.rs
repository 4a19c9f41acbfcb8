use std::sync::Arc;

use tower_layer::Layer;

use super::Client;
use super::origin::{OriginLayer, Plan};
use crate::base::layer::{opaque_debug, reporting_methods};
use crate::event::Reporter;
use crate::http::key::{ByOrigin, Key};
use crate::http::{BeforeRetry, Exchange, Http, Outcome, RequestHead, TotalLimit};
use crate::policy::config::PolicyConfig;
use crate::policy::control::{Blueprint, Preset, control_key};
use crate::policy::{ClientConfig, ClientSnapshot, Control};
use crate::settings::Section;
use crate::{BoxError, ConfigError, Error, KeyedLayer, TimeoutLayer, Verdict};

/// The whole protection for an HTTP client: time limits, and for each origin retries with a budget, the shared
/// `Retry-After` pause, a circuit breaker and a bulkhead.
///
/// It is a Tower layer and, with the feature `reqwest`, a `reqwest_middleware::Middleware`.
///
/// ```no_run
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use seawall::{Body, ClientLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main] async fn main() -> Result<(), seawall::BoxError> {
/// let hyper_client = Client::builder(TokioExecutor::new()).build_http::<Body>();
/// let client = ServiceBuilder::new().layer(ClientLayer::default()).service(hyper_client);
///
/// let response = client.oneshot(http::Request::get("http://localhost:3000/").body(Body::empty())?).await?;
/// # Ok(()) }
/// ```
///
/// A request is sent again only when that is [safe](crate::http#what-a-result-means). When retrying stops, the caller
/// gets the last real response or error, and [`Attempts`](crate::Attempts) says why.
///
/// Clones are the same policy: they share state, settings, hooks and listeners.
#[derive(Clone)]
pub struct ClientLayer {
    origins: KeyedLayer<Key, OriginLayer, ByOrigin>,
    total: TimeoutLayer<TotalLimit>,
    blueprint: Arc<Blueprint<OriginLayer>>,
}

opaque_debug!(ClientLayer);

impl ClientLayer {
    /// A policy with these settings.
    pub fn new(config: ClientConfig) -> Result<Self, ConfigError> {
        config.completed().map(|config| Self::from_completed(&config))
    }

    reporting_methods!();

    /// Replaces the built-in verdicts with those of `classify`, which is shown each result and its built-in verdict.
    ///
    /// Whatever it returns, a request that may have run is sent again only if it is repeatable.
    ///
    /// ```
    /// use seawall::{ClientLayer, Verdict};
    ///
    /// // This API answers 404 for a moment after a write.
    /// let layer = ClientLayer::default().classify_with(|outcome| match outcome.status() {
    ///     Some(http::StatusCode::NOT_FOUND) if outcome.uri().path().starts_with("/orders/") => {
    ///         outcome.verdict().with_retry(true)
    ///     }
    ///     _ => outcome.verdict(),
    /// });
    /// ```
    #[must_use]
    pub fn classify_with(self, classify: impl Fn(&Outcome<'_>) -> Verdict + Send + Sync + 'static) -> Self {
        self.blueprint.http.set_classifier(classify);
        self
    }

    /// Keeps state by what `key` returns instead of by origin. For `None`, it falls back to the origin.
    ///
    /// Keys appear in events and snapshots, so they must not be secrets.
    #[must_use]
    pub fn key_by(self, key: impl Fn(&RequestHead<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        self.blueprint.http.set_key_fn(key);
        self
    }

    /// Lets `hook` change each request after its back-off, before it is sent again. If the hook fails, the call ends
    /// with its error.
    ///
    /// ```
    /// # async fn fresh_token() -> Result<String, seawall::BoxError> { Ok("Bearer 123".into()) }
    /// let layer = seawall::ClientLayer::default().before_retry(|mut retry| async {
    ///     let token = fresh_token().await?;
    ///     retry.request_mut().headers_mut().insert("authorization", token.parse()?);
    ///     Ok(retry)
    /// });
    /// ```
    #[must_use]
    pub fn before_retry<F>(self, hook: impl Fn(BeforeRetry) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BeforeRetry, BoxError>> + Send + 'static,
    {
        self.blueprint.http.set_before_retry(hook);
        self
    }

    /// Replaces the settings. Breaker states and timers, budgets, pauses, permits, hooks and listeners all stay.
    pub fn set_config(&self, config: ClientConfig) -> Result<(), ConfigError> {
        self.stage(&config.completed()?);
        self.refresh();
        Ok(())
    }

    /// The state of each origin now.
    pub fn snapshot(&self) -> ClientSnapshot {
        let entries = self.origins.table().entries().into_iter();
        ClientSnapshot {
            origins: entries.map(|(key, entry)| (key.as_str().to_owned(), entry.layer.snapshot())).collect(),
        }
    }

    /// Gives an order to every origin, those that are first called later too.
    pub fn control(&self, control: Control) {
        self.blueprint.control_all(self.origins.table(), control);
    }

    /// Gives an order to one origin, such as `"https://api.example.com"`, or to a key chosen instead of one. It need
    /// not have been called yet.
    ///
    /// It fails only if the key is new and `max_origins` others all have calls in flight.
    pub fn control_key(&self, key: &str, control: Control) -> Result<(), Error> {
        control_key(self.origins.table(), key, control)
    }
}

impl Preset for ClientLayer {
    const SIDE: &str = "client";
    type Config = ClientConfig;

    fn from_completed(config: &ClientConfig) -> Self {
        let (plan, reporter) = (Plan::new(config.resolve()), Reporter::known_as(Self::SIDE));
        let (max_origins, http) =
            (plan.settings.max_origins, Http::new(reporter.clone(), |rules| plan.write_rules(rules)));
        let total = TimeoutLayer::with_limits(TotalLimit(http.clone()), reporter.clone());
        let blueprint = Blueprint::new(plan, http.clone(), reporter);
        Self {
            origins: KeyedLayer::assemble(blueprint.table(max_origins, "max_origins"), ByOrigin(http)),
            total,
            blueprint,
        }
    }

    fn stage(&self, config: &ClientConfig) {
        self.blueprint.plan.store(Arc::new(Plan::new(config.resolve())));
    }

    fn refresh(&self) {
        self.blueprint.refresh(self.origins.table(), |plan| {
            self.blueprint.http.update(|rules| plan.write_rules(rules));
            self.origins.table().set_max_keys(plan.settings.max_origins);
        });
    }

    fn is_shared(&self) -> bool {
        self.origins.is_shared()
    }

    fn reporter(&self) -> &Reporter {
        &self.blueprint.reporter
    }
}

impl Default for ClientLayer {
    fn default() -> Self {
        Self::new(ClientConfig::default()).expect("the defaults are valid")
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    #[inline]
    fn layer(&self, inner: S) -> Client<S> {
        let http = &self.blueprint.http;
        Client { stack: (&self.total, &self.origins).layer(Exchange { inner, http: http.clone() }) }
    }
}
