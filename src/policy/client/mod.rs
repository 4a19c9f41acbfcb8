//! The client preset.

mod dead_letters;
mod defaults;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "grpc")]
mod grpc_status;
mod layer;
mod mailbox;
mod origin;
mod piped;
mod pipeline;
mod policy;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "reqwest")]
mod reqwest_call;
#[cfg(feature = "reqwest")]
mod reqwest_chain;
#[cfg(feature = "reqwest")]
mod reqwest_client;
mod resume;
mod router;
mod service;
mod span;
mod suspects;
mod transport;

#[cfg(feature = "grpc")]
pub use self::grpc::{GrpcClient, GrpcFuture};
pub use self::layer::ClientLayer;
#[cfg(feature = "reqwest")]
pub use self::reqwest::AttemptsHandle;
pub use self::service::{Client, ClientFuture};
