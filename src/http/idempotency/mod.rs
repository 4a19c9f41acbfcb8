//! Runs a request once for each idempotency key.

mod claim;
mod config;
mod host;
mod key;
mod layer;
mod memory;
mod outcome;
mod run;
mod service;
pub(crate) mod storage;

pub use self::config::IdempotencyConfig;
pub(crate) use self::config::IdempotencySettings;
pub(crate) use self::layer::OncePerKeyLayer;
pub use self::layer::{Idempotency, IdempotencyLayer};
pub(crate) use self::run::OutlivesCaller;
pub(crate) use self::service::OncePerKey;
pub use self::storage::KeyStore;
