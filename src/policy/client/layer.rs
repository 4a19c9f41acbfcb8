use std::sync::Arc;
use std::sync::atomic::Ordering;

use tower_layer::Layer;

use super::Client;
use super::origin::OriginSettings;
use super::policy::ClientPolicy;
use super::router::Router;
use crate::event::Reporter;
use crate::http::{BeforeAttempt, BeforeRetry, EndpointList, Http, HttpFallback, Outcome, RequestHead};
use crate::middleware::macros::{opaque_debug, reporting_methods};
use crate::policy::config::PolicyConfig;
use crate::policy::preset::{Preset, Storage};
use crate::policy::{ClientConfig, ClientSnapshot};
use crate::settings::Section;
use crate::{BoxError, ConfigError, Control, Credential, Error, Verdict};

/// The whole protection for an HTTP client: time limits, and for each origin and route retries with a budget, the shared
/// `Retry-After` pause, a circuit breaker and a bulkhead. Settings can add a rate limit, hedging and dead letters.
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
/// Clones are the same policy: they share state, settings and listeners. A hook, such as a [credential](Self::credential),
/// belongs to the value that its method returns. `Policies::set_client_hooks` gives one to a whole named policy.
///
/// # Time limits
///
/// `timeout.total` is extended in two cases, unless `timeout.stretch` is false:
///
/// - A request gets its own timeout if that is longer, from reqwest's `RequestBuilder::timeout` or tonic's
///   `set_timeout`.
/// - The limit starts again each time the peer takes a piece of an upload, unless `timeout.deadline_header` has told
///   the peer of it. reqwest does not show the progress of a body in memory, so such a body gets one more second for
///   each 128 KiB.
///
/// Unless `timeout.attempt` is set, a GET, HEAD or OPTIONS with no answer after a third of the total may get a
/// *backup*. That is a second request, and the first success is taken. It counts as an attempt and uses the retry
/// budget.
///
/// A call gets a backup only if it is far slower than its route's recent successes, and either a later request has been
/// answered or few are waiting. A peer that is slow for everyone therefore gets no extra load.
///
/// # Throttling
///
/// Throttled calls wait in a queue for each origin and credential, and are sent again at a pace that is learnt from the
/// answers. New calls go out as usual, unless a pause has held them up.
///
/// A 429 joins the queue if the peer has had a success in the last minute, or other calls to it are under way.
/// Otherwise it is retried like any failure. A 503 or 529 may as well be a failure, so it gets the usual retries first.
/// It joins the queue when those run out, if it is repeatable and other calls are under way.
///
/// The resends do not use the retry budget. Instead, a route stops queueing once its resends are refused much more
/// often than its requests succeed. A call that cannot be resent in time returns its last response.
///
/// # Batches
///
/// With `batch`, time spent in queues, pauses, back-offs and the rate limit does not count against the time limit. A
/// deadline that is inherited from a handler still applies. A call gets 10 attempts, with no retry budget, and it holds
/// its bulkhead permit while it waits.
///
/// At first, 32 calls run at once. Each answer within a third of the time limit adds one, up to 1,024, and each later
/// answer takes one away, down to 4. Calls that are slow by nature need only be about as quick as the first ones were.
///
/// # Endpoints
///
/// A retry that goes to a healthy endpoint leaves at once. It counts as an attempt, but does not use the retry budget.
/// A backup or a hedged copy goes to another endpoint too. The last endpoint that is left is treated like any single
/// origin.
///
/// A run of bad answers lowers an endpoint's share, and a success restores it. A 4xx counts too, since a replica with a
/// wrong key gives one to every request.
///
/// A request to an origin that is not listed goes where its URL says. Endpoints do not apply to a tonic channel, which
/// has its own address.
#[derive(Clone)]
pub struct ClientLayer {
    pub(super) policy: Arc<ClientPolicy>,
    pub(super) router: Arc<Router>,
}

opaque_debug!(ClientLayer);

impl ClientLayer {
    /// A policy with these settings. One with dead letters or rules must be made through `Policies`.
    pub fn new(config: ClientConfig) -> Result<Self, ConfigError> {
        check_has_no_rules(&config)?;
        config.completed(false).map(|config| Self::from_completed(&config, Reporter::known_as(Self::SIDE), None))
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
        self.with_hook(|http| http.with_classifier(classify))
    }

    /// Keeps state by what `key` returns instead of by origin. For `None`, it falls back to the origin.
    ///
    /// Keys appear in events and snapshots, so they must not be secrets.
    #[must_use]
    pub fn key_by(self, key: impl Fn(&RequestHead<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        self.with_hook(|http| http.with_key_fn(Arc::new(key)))
    }

    /// Names the quota that each request draws on, for a peer that has several. A wait that the peer asks for then
    /// pauses only the calls with the same origin, credential and quota. For `None`, `retry_after.vendor` decides.
    ///
    /// A vendor knows the quotas that a path shows, such as GitHub's searches. OpenAI and Anthropic limit each model,
    /// which the path does not show, so name their quotas here.
    ///
    /// ```
    /// let layer = seawall::ClientLayer::default()
    ///     .quota_by(|request| Some(if request.uri().path().starts_with("/search") { "search" } else { "core" }.into()));
    /// ```
    #[must_use]
    pub fn quota_by(self, quota: impl Fn(&RequestHead<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        self.with_hook(|http| http.with_quota_fn(Arc::new(quota)))
    }

    /// Lets `hook` see and change every request just before it leaves: a first attempt, a retry, a hedged copy and a
    /// redrive through a client with this layer. What it adds is never stored.
    ///
    /// ```
    /// # fn sign(_: &[u8]) -> String { String::new() }
    /// let layer = seawall::ClientLayer::default().before_attempt(|mut attempt| async {
    ///     let signature = sign(attempt.body().ok_or("the body is not in memory")?);
    ///     attempt.request_mut().headers_mut().insert("x-signature", signature.parse()?);
    ///     Ok(attempt)
    /// });
    /// ```
    ///
    /// It runs after all waits, while the attempt holds its permit. If it fails, the attempt is refused with
    /// [`ErrorKind::Hook`](crate::ErrorKind::Hook).
    #[must_use]
    pub fn before_attempt<F>(self, hook: impl Fn(BeforeAttempt) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BeforeAttempt, BoxError>> + Send + 'static,
    {
        self.with_hook(|http| http.with_before_attempt(hook))
    }

    /// Lets `hook` change each request after its back-off, before it is sent again. If the hook fails, the call ends
    /// with its error.
    ///
    /// ```
    /// let layer = seawall::ClientLayer::default().before_retry(|mut retry| async {
    ///     let attempt = retry.attempt();
    ///     retry.request_mut().headers_mut().insert("x-attempt", attempt.into());
    ///     Ok(retry)
    /// });
    /// ```
    ///
    /// For a token that expires, use [`credential`](Self::credential).
    #[must_use]
    pub fn before_retry<F>(self, hook: impl Fn(BeforeRetry) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BeforeRetry, BoxError>> + Send + 'static,
    {
        self.with_hook(|http| http.with_before_retry(hook))
    }

    /// Sends `credential`'s token with each request to its origins, and renews it when one of them answers 401.
    ///
    /// A redrive through a client with this layer gets the token too. If two credentials name one origin, the later is used.
    #[must_use]
    pub fn credential(self, credential: Credential) -> Self {
        self.policy.unshared_tokens.add(&credential);
        self.with_hook(|http| http.with_credential(credential))
    }

    /// Answers with `fallback` when a call fails with an error, 408, 429 or 5xx, and does not wait for a throttled peer first.
    /// A fallback service also takes the place of retries. If the fallback fails, the call goes on as if it had none.
    /// [`is_fallback`](crate::http::is_fallback) tells its answers apart, and they carry the call's receipt.
    ///
    /// | It is asked | `Fallback::service` | `from_fn` | `response` |
    /// |---|---|---|---|
    /// | Instead of waiting for a throttled peer, a hint or a breaker | yes | yes | yes |
    /// | Instead of waiting for the policy's own rate limit, cost limit or bulkhead | yes | yes | no |
    /// | Beside a repeatable call that has used half of an inherited deadline | yes | yes | no |
    /// | Instead of any other retry | yes | after a tenth of an inherited deadline | no |
    ///
    /// A route that is usually slower than half the deadline gets its usual time first. A batch, and a request that may
    /// become a dead letter, ask the fallback only once they have failed.
    ///
    /// A service gets a request only if its body is in memory, and it did not run or is repeatable. The log says when
    /// that stood in the way. The service gets the request's headers too. It never gets a dead letter, since that will
    /// be sent again.
    #[must_use]
    pub fn fallback(self, fallback: HttpFallback) -> Self {
        self.with_hook(|http| http.with_fallback(fallback))
    }

    /// Replaces the settings. Breaker states and timers, budgets, pauses, permits, hooks and listeners all stay.
    pub fn set_config(&self, config: ClientConfig) -> Result<(), ConfigError> {
        check_has_no_rules(&config)?;
        self.stage(&config.completed(self.policy.has_store())?);
        self.router.linked.set(Vec::new());
        self.refresh();
        Ok(())
    }

    /// Replaces the setting `endpoints` from now on, through any reload, with what service discovery has found.
    ///
    /// ```
    /// use seawall::{ClientConfig, ClientLayer};
    ///
    /// let orders = ClientLayer::new(ClientConfig::default().logical_name("orders"))?;
    /// orders.set_endpoints(["http://10.0.0.1:8080", "http://10.0.0.2:8080"])?;
    /// # Ok::<_, seawall::ConfigError>(())
    /// ```
    ///
    /// What is known of an endpoint that stays is kept, and a new one gets its share gradually. It fails, and changes
    /// nothing, if one is not an origin or there are more than 1,000.
    ///
    /// A request that is still waiting for an endpoint which leaves the list goes to another.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item: AsRef<str>>) -> Result<(), ConfigError> {
        let endpoints = EndpointList::parse(endpoints).map_err(|error| error.under("endpoints"))?;
        self.policy.set_endpoints(endpoints);
        Ok(())
    }

    /// The state of each origin now.
    pub fn snapshot(&self) -> ClientSnapshot {
        let origins = self.policy.origins.table.layers().into_iter();
        ClientSnapshot {
            origins: origins.map(|(key, origin)| (key.as_str().to_owned(), origin.snapshot())).collect(),
            fallback: self.router.http.rules().fallback().is_some(),
            chaos: self.policy.chaos.is_enabled(),
            endpoints: self.policy.endpoints.snapshot(),
            rules: self.router.linked.snapshot(),
            credentials: self.router.http.rules().hooks.credentials.iter().map(Credential::snapshot).collect(),
            download_resumes: self.policy.download_resumes.load(Ordering::Relaxed),
        }
    }

    /// Gives an order to every origin, those that are first called later too.
    pub fn control(&self, control: Control) {
        self.policy.origins.control_all(control);
    }

    /// Gives an order to one origin, such as `"https://api.example.com"`, or to a key chosen instead of one. It need
    /// not have been called yet. A host without a scheme stands for its `https` and `http` origins.
    ///
    /// It fails only if the key is new and `max_origins` others all have calls in flight.
    pub fn control_key(&self, key: &str, control: Control) -> Result<(), Error> {
        self.policy.origins.control_key(key, control)
    }

    fn with_hook(self, add: impl FnOnce(&Http) -> Http) -> Self {
        let http = add(&self.router.http);
        self.with_router(|router| Router { http, ..router })
    }

    /// The same policy, with a `change` that other clones do not get.
    pub(super) fn with_router(self, change: impl FnOnce(Router) -> Router) -> Self {
        Self { router: Arc::new(change(Router::clone(&self.router))), ..self }
    }
}

fn check_has_no_rules(config: &ClientConfig) -> Result<(), ConfigError> {
    if config.rule.as_ref().is_some_and(|rules| !rules.is_empty()) {
        return Err(ConfigError::at("rule", "needs other policies to look in; load it through `Policies`"));
    }
    Ok(())
}

impl Preset for ClientLayer {
    const SIDE: &str = "client";
    type Config = ClientConfig;

    fn from_completed(config: &ClientConfig, reporter: Reporter, storage: Option<Storage>) -> Self {
        let policy = Arc::new(ClientPolicy::new(config.resolve(), reporter, storage));
        let router = Router {
            policy: Arc::clone(&policy),
            http: policy.http.clone(),

            linked: Arc::default(),
            resume_client: None,
            redirects: None,
        };
        Self { policy, router: Arc::new(router) }
    }

    fn stage(&self, config: &ClientConfig) {
        self.policy.origins.stage(OriginSettings::new(config.resolve()));
    }

    fn refresh(&self) {
        self.policy.refresh();
    }

    #[cfg(feature = "config")]
    fn adopt_hooks(&self, other: &Self) {
        self.router.http.0.adopt(&other.router.http.0);
    }

    fn is_shared(&self) -> bool {
        // The policy itself is also held by the rules that name it, which a reload can remove along with it.
        Arc::strong_count(&self.router) > 1 || Arc::strong_count(&self.router.linked) > 1
    }

    fn reporter(&self) -> &Reporter {
        &self.policy.reporter
    }

    #[cfg(all(feature = "axum", feature = "config"))]
    fn orders(&self) -> Arc<dyn crate::policy::orders::Orders> {
        self.policy.origins.clone()
    }

    #[cfg(feature = "redis")]
    fn member(&self) -> Box<dyn crate::fleet::Member> {
        crate::policy::member::member(&self.policy.origins, None)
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
        Client { inner, router: Arc::clone(&self.router) }
    }
}
