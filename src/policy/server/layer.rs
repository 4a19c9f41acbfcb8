use std::sync::Arc;

use tower_layer::Layer;

use super::Server;
use super::route::{Plan, RouteLayer};
use crate::base::layer::{opaque_debug, reporting_methods};
use crate::event::Reporter;
use crate::http::key::{ByRoute, Key};
use crate::http::server::Handler;
use crate::http::{ErrorResponseLayer, Http, Outcome, Problem, RequestHead, TotalLimit, UntilBodyEnds};
use crate::policy::config::PolicyConfig;
use crate::policy::control::{Blueprint, Preset, control_key};
use crate::policy::{Control, ServerConfig, ServerSnapshot};
use crate::settings::Section;
use crate::{BulkheadLayer, ConfigError, Error, KeyedLayer, TimeoutLayer, Verdict};

/// Callers choose gRPC methods, and perhaps keys, so routes are bounded too.
const MAX_ROUTES: u32 = 10_000;

/// The whole protection for HTTP and gRPC routes: a time limit, a bulkhead, and if its settings are given, a circuit
/// breaker for each route. Its errors become [responses](ErrorResponseLayer), so it needs no `HandleErrorLayer`.
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use axum::{Router, routing::post};
///
/// let app: Router = Router::new()
///     .route("/checkout", post(async || "thank you"))
///     .route_layer(seawall::ServerLayer::default());
/// # }
/// ```
///
/// A client call made inside a handler inherits the time left. If that call uses up its retries, the handler's 5xx
/// tells the caller not to retry in turn.
///
/// Clones are the same policy: they share state, settings, hooks and listeners.
#[derive(Clone)]
pub struct ServerLayer {
    routes: KeyedLayer<Key, RouteLayer, ByRoute>,
    bulkhead: BulkheadLayer<UntilBodyEnds>,
    total: TimeoutLayer<TotalLimit>,
    blueprint: Arc<Blueprint<RouteLayer>>,
}

opaque_debug!(ServerLayer);

impl ServerLayer {
    /// A policy with these settings.
    pub fn new(config: ServerConfig) -> Result<Self, ConfigError> {
        config.completed().map(|config| Self::from_completed(&config))
    }

    reporting_methods!();

    /// Replaces the breaker's built-in verdicts with those of `classify`, which is shown each result and its built-in
    /// verdict.
    #[must_use]
    pub fn classify_with(self, classify: impl Fn(&Outcome<'_>) -> Verdict + Send + Sync + 'static) -> Self {
        self.blueprint.http.set_classifier(classify);
        self
    }

    /// Keeps a breaker for each value that `key` returns instead of for each route. For `None`, it falls back to the
    /// route.
    ///
    /// Keys appear in events and snapshots, so they must not be secrets.
    #[must_use]
    pub fn key_by(self, key: impl Fn(&RequestHead<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        self.blueprint.http.set_key_fn(key);
        self
    }

    /// Lets `hook` change each error response, and see the error behind it. It is not called for gRPC requests.
    #[must_use]
    pub fn error_response(self, hook: impl Fn(&mut Problem<'_>) + Send + Sync + 'static) -> Self {
        self.blueprint.http.set_problem_hook(hook);
        self
    }

    /// Replaces the settings. Breaker states and timers, permits, hooks and listeners all stay.
    pub fn set_config(&self, config: ServerConfig) -> Result<(), ConfigError> {
        self.stage(&config.completed()?);
        self.refresh();
        Ok(())
    }

    /// The state of the bulkhead and of each route's breaker now.
    pub fn snapshot(&self) -> ServerSnapshot {
        let entries = self.routes.table().entries().into_iter();
        let breakers = entries.map(|(key, entry)| (key.as_str().to_owned(), entry.layer.breaker.handle().snapshot()));
        ServerSnapshot { bulkhead: self.bulkhead.handle().snapshot(), breakers: breakers.collect() }
    }

    /// Gives an order to every route, those that are first called later too. A route can be forced open even if the
    /// policy has no breaker.
    pub fn control(&self, control: Control) {
        self.blueprint.control_all(self.routes.table(), control);
    }

    /// Gives an order to one route, written as in a snapshot: `"GET /orders/{id}"`, or `"/shop.Orders/Get"` for gRPC.
    /// It need not have been called yet.
    ///
    /// It fails only if the route is new and 10,000 others all have requests in flight.
    pub fn control_key(&self, key: &str, control: Control) -> Result<(), Error> {
        control_key(self.routes.table(), key, control)
    }
}

impl Preset for ServerLayer {
    const SIDE: &str = "server";
    type Config = ServerConfig;

    fn from_completed(config: &ServerConfig) -> Self {
        let (plan, reporter) = (Plan::new(config.resolve()), Reporter::known_as(Self::SIDE));
        let http = Http::new(reporter.clone(), |rules| plan.write_rules(rules));
        let bulkhead = BulkheadLayer::with_settings(&plan.bulkhead, reporter.clone());
        let total = TimeoutLayer::with_limits(TotalLimit(http.clone()), reporter.clone());
        let blueprint = Blueprint::new(plan, http.clone(), reporter);
        Self {
            routes: KeyedLayer::assemble(blueprint.table(MAX_ROUTES, "routes"), ByRoute(http)),
            bulkhead,
            total,
            blueprint,
        }
    }

    fn stage(&self, config: &ServerConfig) {
        self.blueprint.plan.store(Arc::new(Plan::new(config.resolve())));
    }

    fn refresh(&self) {
        self.blueprint.refresh(self.routes.table(), |plan| {
            self.blueprint.http.update(|rules| plan.write_rules(rules));
            self.bulkhead.apply(&plan.bulkhead);
        });
    }

    fn is_shared(&self) -> bool {
        self.routes.is_shared()
    }

    fn reporter(&self) -> &Reporter {
        &self.blueprint.reporter
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new(ServerConfig::default()).expect("the defaults are valid")
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    /// The time limit is outside the queue, so that a caller's deadline covers its wait too.
    #[inline]
    fn layer(&self, inner: S) -> Server<S> {
        let http = &self.blueprint.http;
        let respond = ErrorResponseLayer::with_rules(http.clone());
        Server { stack: (respond, &self.total, &self.routes, &self.bulkhead).layer(Handler(inner)) }
    }
}
