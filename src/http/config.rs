//! The settings that only HTTP has.

use std::time::Duration;

use http::{HeaderName, Method};

use super::server::{Caller, CallerWord};
use crate::settings::codec::{CheckedText, Codec, Count, Flag, ListOf, Size, StatusList, TimeLimit, Word};
use crate::settings::{ConfigError, Value, choice, schema, section};
use crate::{
    BreakerConfig, BulkheadConfig, ChaosConfig, DeadLetterConfig, RateLimitConfig, RetryAfterConfig, RetryConfig,
};

type Statuses = StatusList<400>;

/// RFC 9110 (421), RFC 8470 (425) and RFC 6585 (429) describe these as requests that were turned away.
pub(super) const NOT_RUN_BY_DEFAULT: [u16; 3] = [421, 425, 429];
/// Cloudflare's 520 to 524 say that it could not get an answer from the origin, and 529 is Anthropic's "overloaded".
const TRANSIENT: [u16; 11] = [408, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529];

section! {
    /// A [`RetryConfig`], and the keys that only HTTP has. Start from `HttpRetryConfig::from(retry_config)`.
    pub struct HttpRetryConfig => HttpRetrySettings with base: RetryConfig, given given, {
        /// The statuses that are worth a retry. Default: 408, 421, 425, 429, 500, 502 to 504, 520 to 524, 529, and any
        /// other in `not_run_statuses`.
        @into statuses: Vec<u16> as Statuses = default_statuses(given.not_run_statuses.as_deref()),
        /// Which of those say that the request had no effect, so that any method is retried. Default: 421, 425, 429.
        ///
        /// A status listed here by mistake runs a POST twice.
        @into not_run_statuses: Vec<u16> as Statuses = NOT_RUN_BY_DEFAULT.to_vec(),
        /// Whether an `Idempotency-Key` makes a request repeatable, and whether to add one. Default: honor.
        idempotency_key: IdempotencyKeys as Word = IdempotencyKeys::Honor,
        /// The header that carries that key, for a service that calls it something else. Default: idempotency-key.
        idempotency_header: HeaderName as Header = super::IDEMPOTENCY_KEY,
        /// Paths that are safe to repeat whatever the method, such as a search by POST or a gRPC method. A final `*`
        /// matches any rest. Default: none.
        repeatable_paths: Vec<String> as ListOf<PathPattern> = Vec::new(),
        /// The largest request body that is kept for a retry. A larger one is sent again only if it did not run. Each call in flight may hold
        /// this much memory. Default: 1MiB.
        max_replay_body: usize as Size = 1 << 20,
        /// Read responses below 400, up to this size, within the attempt, so that a body which is cut short is retried.
        /// Only a client policy does this. Unset: the response is returned at its head.
        buffer_response: usize as Size,
        /// Whether a GET whose body breaks or stalls goes on from where it stopped. Only a client policy does this.
        /// Default: false.
        resume: bool as Flag = false,
    }
}

fn default_statuses(not_run: Option<&[u16]>) -> Vec<u16> {
    let mut statuses = [&NOT_RUN_BY_DEFAULT[..], &TRANSIENT, not_run.unwrap_or_default()].concat();
    statuses.sort_unstable();
    statuses.dedup();
    statuses
}

choice! {
    /// What to do about the `Idempotency-Key` header.
    pub enum IdempotencyKeys {
        /// A request that carries one is repeatable.
        Honor = "honor",
        /// Also give one to each request whose method is not idempotent. Use it only with a server that is known to
        /// honour the header: any other will run the request twice.
        Generate = "generate",
        /// The header makes no difference.
        Ignore = "ignore",
    }
}

section! {
    /// A [`RetryAfterConfig`], and the keys that only HTTP has.
    pub struct HttpRetryAfterConfig => HttpRetryAfterSettings with base: RetryAfterConfig, {
        /// The statuses whose wait hint can pause other calls with the same origin and credential. Default: 429.
        ///
        /// 503 is left out because a server that sheds 1% of its load is not down.
        @into pause_on: Vec<u16> as Statuses = vec![429],
        /// The request headers that tell one tenant's quota from another's. Default: authorization, x-api-key, api-key,
        /// x-goog-api-key, x-auth-token, private-token.
        @into credential_headers: Vec<HeaderName> as ListOf<Header> = super::secret_headers::identifying().collect(),
        /// For an API that bans clients: one hint pauses the other calls, and no request tests it. With false, they are paused
        /// only while nothing succeeds. Default: false.
        strict: bool as Flag = false,
        /// Also read this vendor's own rate-limit headers, and obey them strictly. Unset: only the common ones are read.
        vendor: Vendor as Word,
    }
}

choice! {
    /// An API with rate-limit headers of its own.
    pub enum Vendor {
        /// `x-ratelimit-reset` is a Unix time, a 403 that carries a hint is a throttle like 429, and a throttle with no
        /// hint is a minute's wait.
        GitHub = "github",
        /// `x-ratelimit-reset-requests` and `x-ratelimit-reset-tokens` are durations such as `6m0s`.
        OpenAi = "openai",
        /// `X-RateLimit-Reset-After` is in seconds.
        Discord = "discord",
        /// `anthropic-ratelimit-*-reset` is the time when a quota is full again, so a call waits only for its share.
        Anthropic = "anthropic",
    }
}

section! {
    /// A [`BreakerConfig`], and the keys that only HTTP has.
    pub struct HttpBreakerConfig => HttpBreakerSettings with base: BreakerConfig, {
        /// The statuses that count as failures. Unset: every 5xx except 501 and 505.
        @into failure_statuses: Vec<u16> as Statuses,
    }
}

section! {
    /// A [`BulkheadConfig`], and the keys that only HTTP has.
    pub struct HttpBulkheadConfig => HttpBulkheadSettings with base: BulkheadConfig, {
        /// How long a call holds its permit. Default: head.
        hold: Hold as Word = Hold::Head,
    }
}

choice! {
    /// How long an HTTP call holds its bulkhead permit.
    pub enum Hold {
        /// Until the response head arrives.
        Head = "head",
        /// Until the response body ends, fails or is dropped. Unread responses and long event streams then use up the
        /// limit.
        Body = "body",
    }
}

section! {
    /// A [`DeadLetterConfig`], and the keys that only HTTP has.
    pub struct HttpDeadLetterConfig => HttpDeadLetterSettings with base: DeadLetterConfig, {
        /// The methods whose requests are kept. Default: POST, PUT, PATCH, DELETE.
        @into methods: Vec<Method> as ListOf<MethodName> = vec![Method::POST, Method::PUT, Method::PATCH, Method::DELETE],
        /// Also keep a request that failed for good, with a 4xx for example, and park it. Default: false.
        keep_permanent: bool as Flag = false,
        /// Headers that are never stored, beside those that are named like secrets, `retry_after.credential_headers`
        /// and values marked sensitive. Default: none.
        @into secret_headers: Vec<HeaderName> as ListOf<Header> = Vec::new(),
        /// Headers that are stored although they look like secrets. The idempotency key always is. Default: none.
        @into keep_headers: Vec<HeaderName> as ListOf<Header> = Vec::new(),
    }
}

section! {
    /// A [`ChaosConfig`], and the keys that only HTTP has.
    pub struct HttpChaosConfig => HttpChaosSettings with base: ChaosConfig, {
        /// An injected failure is a response with this status. Unset: it is a connection error.
        status: u16 as Count<400, 599>,
    }
}

section! {
    /// A [`RateLimitConfig`] for each caller of a server.
    pub struct CallerLimitConfig => CallerLimitSettings with base: RateLimitConfig, check check_hops {
        /// Who has a limit of their own: "ip", "identity", "credentials", "header:NAME", or "all" together. Default: ip.
        by: Caller as CallerWord = Caller::Ip,
        /// How many proxies of yours add an entry to the `x-forwarded-for` or `forwarded` header that `by` names. The
        /// caller is that many entries from the end. With too high a number, callers can choose who they are. Unset: 1.
        trusted_hops: u32 as Count<1, 100>,
        /// The most callers to remember. Those that have used least make room. Default: 100000.
        max_keys: u32 as Count<1> = 100_000,
    }
}

fn check_hops(settings: &CallerLimitSettings) -> Result<(), ConfigError> {
    if settings.trusted_hops.is_some_and(|hops| hops > 1) && !settings.by.is_forwarded() {
        let advice = r#"needs a header that lists the hops; write by = "header:x-forwarded-for" or "header:forwarded""#;
        return Err(ConfigError::at("trusted_hops", advice));
    }
    Ok(())
}

impl CallerLimitConfig {
    /// A server tells a caller when to come back, rather than holding its connection.
    pub(crate) fn complete(&mut self) {
        self.base.max_wait.get_or_insert(Duration::ZERO);
    }
}

section! {
    /// Time limits for HTTP.
    pub struct TimeoutConfig => TimeoutSettings {
        /// Whether these limits apply. A deadline that is inherited or set for one request still does. Default: true.
        enabled: bool as Flag = true,
        /// The limit for all attempts, queues and waits together, up to the response head. Default: 30s.
        total: Duration as TimeLimit = Duration::from_secs(30),
        /// The longest wait for the next piece of a body: the response's on a client, the request's on a server.
        /// Unset: no limit.
        body_idle: Duration as TimeLimit,
        /// The limit for that whole body, counted from its head. Unset: no limit.
        body_total: Duration as TimeLimit,
        /// The header that carries the time left, in milliseconds, from service to service. A client writes it. One
        /// that arrives on a request can only shorten the limit. Unset: none.
        deadline_header: HeaderName as Header,
    }
}

choice! {
    /// What a client policy does about an attempt that has taken a third of the total time, if no attempt limit is set.
    pub enum SlowAttempt {
        /// If that is unusual for its route, a request that may be hedged is sent a second time beside the first, and the
        /// first good answer is taken. Any other request gets all of the total.
        Hedge = "hedge",
        /// Every attempt gets all of the total.
        Wait = "wait",
    }
}

pub(crate) struct Header;

impl Codec<HeaderName> for Header {
    fn parse(value: &Value) -> Result<HeaderName, ConfigError> {
        let name = value.word().and_then(|name| name.parse().ok());
        name.ok_or_else(|| value.unexpected(r#"the name of a header, such as "x-api-key""#))
    }

    fn print(name: &HeaderName) -> Value {
        name.as_str().into()
    }

    fn schema() -> Value {
        schema::of_type("string")
    }
}

pub(crate) struct MethodName;

impl Codec<Method> for MethodName {
    fn parse(value: &Value) -> Result<Method, ConfigError> {
        let method = value.word().and_then(|name| name.to_uppercase().parse().ok());
        method.ok_or_else(|| value.unexpected(r#"a method, such as "POST""#))
    }

    fn print(method: &Method) -> Value {
        method.as_str().into()
    }

    fn schema() -> Value {
        schema::of_type("string")
    }
}

pub(crate) struct PathPattern;

impl CheckedText for PathPattern {
    fn check_text(path: &str) -> Result<(), ConfigError> {
        if path.starts_with('/') && !path.strip_suffix('*').unwrap_or(path).contains(['*', '?']) {
            return Ok(());
        }
        Err(Value::from(path).unexpected(r#"a path such as "/search", or a prefix such as "/shop.Catalog/*""#))
    }
}
