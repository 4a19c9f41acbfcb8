//! Sends a second copy of a slow call, and takes whichever answer comes first.
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering};
//! use std::{convert::Infallible, future::pending, time::Duration};
//! use seawall::hedge::HedgeAfter;
//! use seawall::{HedgeConfig, HedgeLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), seawall::BoxError> {
//! static CALLS: AtomicU32 = AtomicU32::new(0);
//! let service = ServiceBuilder::new()
//!     .layer(HedgeLayer::for_errors(HedgeConfig::default().after(HedgeAfter::Delay(Duration::from_millis(50))))?)
//!     .service_fn(async |()| match CALLS.fetch_add(1, Ordering::Relaxed) {
//!         0 => pending().await,
//!         _ => Ok::<_, Infallible>("the copy won"),
//!     });
//!
//! assert_eq!(service.oneshot(()).await?, "the copy won");
//! # Ok(()) }
//! ```
//!
//! Hedge only reads: a write that loses the race can still land, and later than the next one. The loser is dropped, so
//! a breaker counts it as neither. A failure is returned once no copy is left running, and starts no further copy.
//!
//! Each copy takes one token of a budget, so that a peer which is slow for everyone does not get twice the load. In a
//! client policy that is the retry budget. A layer on its own has one of the default size.

mod config;
mod latency;
mod layer;
mod race;
mod service;
mod state;

pub(crate) use self::config::HedgeSettings;
pub use self::config::{HedgeAfter, HedgeConfig};
pub(crate) use self::layer::CopyRequest;
pub use self::layer::{HedgeHandle, HedgeLayer, HedgeSnapshot};
pub(crate) use self::race::{Contender, Rank, race};
pub use self::service::Hedge;
pub(crate) use self::state::{Hedger, Schedule};
