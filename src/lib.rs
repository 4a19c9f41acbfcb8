//! Tower middleware that keeps HTTP clients and servers standing when their peers fail.
#![cfg_attr(docsrs, feature(doc_cfg))]
// Floors 0 and 1 have hooks that only the floors above them use.
#![cfg_attr(not(all(feature = "http", feature = "config")), allow(dead_code, unused_imports, unused_macros))]

mod attempts;
mod base;
mod classify;
mod deadline;
mod error;
pub mod event;
#[cfg(all(test, seawall_model))]
mod model;
mod settings;
mod verdict;

pub mod breaker;
pub mod bulkhead;
#[cfg(feature = "http")]
pub mod http;
pub mod keyed;
pub mod pause;
#[cfg(feature = "http")]
pub mod policy;
pub mod retry;
pub mod timeout;

pub use self::attempts::{Attempts, StopReason};
pub use self::base::attach::UntilResponse;
pub use self::base::random::seed_jitter;
pub use self::breaker::{BreakerConfig, BreakerState, CircuitBreakerLayer};
pub use self::bulkhead::{BulkheadConfig, BulkheadLayer};
pub use self::classify::{AnyError, Classify};
pub use self::deadline::time_left;
pub use self::error::{BoxError, Error, ErrorKind};
#[cfg(feature = "http")]
pub use self::http::{Body, CallOptions};
pub use self::keyed::KeyedLayer;
pub use self::pause::{RetryAfterConfig, RetryAfterLayer};
#[cfg(feature = "reqwest")]
pub use self::policy::AttemptsHandle;
#[cfg(feature = "http")]
pub use self::policy::{Client, ClientConfig, ClientLayer, Control, Server, ServerConfig, ServerLayer};
#[cfg(all(feature = "http", feature = "config"))]
pub use self::policy::{Policies, Settings};
pub use self::retry::{Jitter, RetryConfig, RetryLayer};
pub use self::settings::ConfigError;
pub use self::timeout::TimeoutLayer;
pub use self::verdict::{Health, Verdict};
