//! Tower middleware that keeps HTTP clients and servers standing when their peers fail.
#![cfg_attr(docsrs, feature(doc_cfg))]
// The lower floors have hooks that only the floors above them use.
#![cfg_attr(not(all(feature = "redis", feature = "sqlite")), allow(dead_code, unused_imports, unused_macros))]

mod attempts;
mod base;
mod classify;
mod control;
mod deadline;
mod error;
pub mod event;
#[cfg(all(test, seawall_model))]
mod model;
mod receipt;
mod settings;
mod verdict;

pub mod breaker;
pub mod bulkhead;
pub mod chaos;
#[cfg(feature = "http")]
pub mod dead_letter;
pub mod fallback;
pub mod hedge;
pub mod keyed;
pub mod pause;
pub mod rate_limit;
pub mod retry;
pub mod timeout;

#[cfg(all(feature = "http", feature = "config"))]
mod fleet;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "http")]
pub mod policy;
#[cfg(all(feature = "http", feature = "config"))]
mod store;

pub use self::attempts::{Attempts, StopReason};
pub use self::base::attach::UntilResponse;
pub use self::base::random::seed_jitter;
pub use self::base::rate::Rate;
pub use self::breaker::{BreakerConfig, BreakerState, CircuitBreakerLayer};
pub use self::bulkhead::{BulkheadConfig, BulkheadLayer};
pub use self::chaos::{ChaosConfig, ChaosLayer};
pub use self::classify::{AnyError, Classify};
pub use self::control::Control;
#[cfg(feature = "http")]
pub use self::dead_letter::{DeadLetterConfig, DeadLetterLayer};
pub use self::deadline::time_left;
pub use self::error::{BoxError, Error, ErrorKind};
pub use self::fallback::{Fallback, FallbackConfig, FallbackLayer};
pub use self::hedge::{HedgeConfig, HedgeLayer};
#[cfg(feature = "http")]
pub use self::http::{Body, CallOptions, IdempotencyConfig, IdempotencyLayer};
pub use self::keyed::KeyedLayer;
pub use self::pause::{RetryAfterConfig, RetryAfterLayer};
#[cfg(feature = "reqwest")]
pub use self::policy::AttemptsHandle;
#[cfg(feature = "http")]
pub use self::policy::{Client, ClientConfig, ClientLayer, Server, ServerConfig, ServerLayer};
#[cfg(all(feature = "http", feature = "config"))]
pub use self::policy::{Policies, Settings};
pub use self::rate_limit::{RateLimitConfig, RateLimitLayer};
pub use self::receipt::{Receipt, StoreError, StoreErrorKind};
pub use self::retry::{Jitter, RetryConfig, RetryLayer};
pub use self::settings::ConfigError;
#[cfg(all(feature = "http", feature = "config"))]
pub use self::store::Store;
pub use self::timeout::TimeoutLayer;
pub use self::verdict::{Health, Verdict};
