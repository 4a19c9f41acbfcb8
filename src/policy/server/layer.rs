use std::sync::Arc;

use http::{Request, Response};
use tower_layer::Layer;

use super::Server;
use super::route::{Plan, RouteLayer};
use crate::event::Reporter;
use crate::http::idempotency::OncePerKeyLayer;
use crate::http::key::{ByRoute, Key};
use crate::http::server::Handler;
use crate::http::{
    ByCaller, ErrorResponseLayer, Http, HttpFallback, Outcome, Problem, RequestHead, TotalLimit, UntilBodyEnds,
};
use crate::middleware::macros::{opaque_debug, reporting_methods};
use crate::policy::config::PolicyConfig;
use crate::policy::control::{Blueprint, Preset, Storage};
use crate::policy::optional::Optional;
use crate::policy::{ServerConfig, ServerSnapshot};
use crate::settings::Section;
use crate::{
    Body, BulkheadLayer, ConfigError, Control, Error, ErrorKind, FallbackLayer, KeyedLayer, RateLimitLayer,
    TimeoutLayer, Verdict,
};

/// Callers choose gRPC methods, and perhaps keys, so routes are bounded too.
const MAX_ROUTES: u32 = 10_000;

/// The whole protection for HTTP and gRPC routes: a time limit and a bulkhead. Settings can add a circuit breaker for
/// each route, a rate limit for each caller, and [idempotency keys](crate::IdempotencyLayer). Its errors become
/// [responses](ErrorResponseLayer), so it needs no `HandleErrorLayer`.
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
    fallback: FallbackLayer<Request<Body>, Response<Body>, Http, Http>,
    rate_limit: RateLimitLayer<ByCaller>,
    /// `None` if there is no store.
    idempotency: Option<OncePerKeyLayer>,
    total: TimeoutLayer<TotalLimit>,
    routes: KeyedLayer<Key, RouteLayer, ByRoute>,
    bulkhead: BulkheadLayer<UntilBodyEnds>,
    blueprint: Arc<Blueprint<RouteLayer>>,
}

opaque_debug!(ServerLayer);

impl ServerLayer {
    /// A policy with these settings. One with idempotency keys needs a store, so make it through `Policies`.
    pub fn new(config: ServerConfig) -> Result<Self, ConfigError> {
        config.completed(false).map(|config| Self::from_completed(&config, Reporter::known_as(Self::SIDE), None))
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

    /// Answers with `fallback` instead of a 5xx: when the handler fails or times out, or the request is shed. Refusals by
    /// the rate limit or for an idempotency key get no fallback, unless [`when`](crate::Fallback::when) picks them.
    ///
    /// Its answers have the header `seawall-fallback: true`.
    #[must_use]
    pub fn fallback(self, mut fallback: HttpFallback) -> Self {
        if fallback.condition.is_none() {
            fallback = fallback.when(|failed| match failed.kind() {
                Some(kind) => {
                    !matches!(kind, ErrorKind::RateLimited | ErrorKind::UnknownCaller | ErrorKind::Idempotency)
                }
                None => !failed.verdict().is_permanent() && !matches!(failed.status(), Some(400..500)),
            });
        }
        self.fallback.set_fallback(fallback);
        self
    }

    /// Replaces the settings. Breaker states and timers, permits, hooks and listeners all stay.
    pub fn set_config(&self, config: ServerConfig) -> Result<(), ConfigError> {
        self.stage(&config.completed(self.idempotency.is_some())?);
        self.refresh();
        Ok(())
    }

    /// The state of the bulkhead and of each route's breaker now.
    pub fn snapshot(&self) -> ServerSnapshot {
        let routes = self.routes.table().layers().into_iter();
        let breakers = routes.map(|(key, route)| (key.as_str().to_owned(), route.breaker.handle().snapshot()));
        ServerSnapshot {
            bulkhead: self.bulkhead.handle().snapshot(),
            breakers: breakers.collect(),
            rate_limit: self.rate_limit.is_enabled().then(|| self.rate_limit.handle().snapshot()),
            fallback: self.fallback.is_enabled(),
        }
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
        self.blueprint.control_key(self.routes.table(), key, control)
    }
}

impl Preset for ServerLayer {
    const SIDE: &str = "server";
    type Config = ServerConfig;

    fn from_completed(config: &ServerConfig, reporter: Reporter, storage: Option<Storage>) -> Self {
        let (plan, http) = (Plan::new(config.resolve()), Http::new(reporter.clone(), |_| {}));
        let rate_limit = Section::resolve_or_off(plan.settings.rate_limit.as_ref());
        let idempotency = Section::resolve_or_off(plan.settings.idempotency.as_ref());
        let bulkhead = BulkheadLayer::with_settings(&plan.bulkhead, reporter.clone());
        let blueprint = Blueprint::new(plan, (), http.clone(), reporter.clone());
        let layer = Self {
            fallback: FallbackLayer::assemble(http.clone(), http.clone(), reporter.clone()),
            rate_limit: RateLimitLayer::with_settings(&rate_limit, http.clone()),
            idempotency: storage.map(|storage| OncePerKeyLayer::new(storage.keys, idempotency, http.clone())),
            total: TimeoutLayer::with_limits(TotalLimit(http.clone()), reporter),
            routes: KeyedLayer::assemble(blueprint.table(MAX_ROUTES, "routes"), ByRoute(http)),
            bulkhead,
            blueprint,
        };
        layer.refresh();
        layer
    }

    fn stage(&self, config: &ServerConfig) {
        self.blueprint.plan.store(Arc::new(Plan::new(config.resolve())));
    }

    fn refresh(&self) {
        self.blueprint.refresh(self.routes.table(), |plan| {
            self.blueprint.http.update(|rules| plan.write_rules(rules));
            self.bulkhead.apply(&plan.bulkhead);
            self.fallback.handle().set_enabled(plan.settings.fallback.resolve().enabled);
            self.rate_limit.apply(&Section::resolve_or_off(plan.settings.rate_limit.as_ref()));
            if let Some(idempotency) = &self.idempotency {
                idempotency.apply(Section::resolve_or_off(plan.settings.idempotency.as_ref()));
            }
        });
    }

    fn is_shared(&self) -> bool {
        self.routes.is_shared()
    }

    fn reporter(&self) -> &Reporter {
        &self.blueprint.reporter
    }

    #[cfg(feature = "redis")]
    fn member(&self) -> Box<dyn crate::fleet::Member> {
        crate::policy::member::member(&self.routes, &self.blueprint, Some(self.rate_limit.handle()))
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new(ServerConfig::default()).expect("the defaults are valid")
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    /// The time limit is outside the queue, so that a caller's deadline covers its wait too. It is inside idempotency,
    /// so that it still bounds a handler whose client has left.
    #[inline]
    fn layer(&self, inner: S) -> Server<S> {
        let timed = (&self.total, &self.routes, &self.bulkhead).layer(Handler(inner));
        let limited = Optional::lasting(Some(&self.rate_limit), Optional::lasting(self.idempotency.as_ref(), timed));
        let respond = ErrorResponseLayer::with_rules(self.blueprint.http.clone());
        Server { stack: respond.layer(Optional::lasting(Some(&self.fallback), limited)) }
    }
}
