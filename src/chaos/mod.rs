//! Makes calls fail or slow on purpose, to see that the layers and the code around them cope.
//!
//! ```
//! use std::convert::Infallible;
//! use seawall::{ChaosConfig, ChaosLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), seawall::BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(ChaosLayer::new(ChaosConfig::default().error_rate(1.0))?)
//!     .service_fn(async |()| Ok::<_, Infallible>("fine"));
//!
//! assert!(service.oneshot(()).await.is_err());
//! # Ok(()) }
//! ```
//!
//! With the default settings it does nothing. When it is on, it says so in the log at `WARN`, and goes on saying so.
//! An injected error is an [`std::io::Error`]: a refused connection before the call, and a reset after it.

mod config;
mod future;
mod layer;
mod service;

pub(crate) use self::config::ChaosSettings;
pub use self::config::{ChaosConfig, ChaosLatencyConfig, ChaosStage};
pub use self::future::ResponseFuture;
pub(crate) use self::layer::ErrorsOnly;
pub use self::layer::{ChaosHandle, ChaosLayer};
pub(crate) use self::layer::{Fault, InjectResponse};
pub use self::service::Chaos;
