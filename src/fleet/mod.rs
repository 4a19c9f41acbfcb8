//! Shares pauses, open breakers, operators' orders and rate limits among processes, through Redis or Valkey.
//!
//! No call waits for it. Layers put their updates into a channel, and one task talks to Redis. Whatever that task does
//! to a layer lapses by itself, so when Redis is gone each process goes on alone.

mod config;
#[cfg(feature = "redis")]
mod connection;
#[cfg(feature = "redis")]
mod endpoint;
#[cfg(feature = "redis")]
mod facts;
#[cfg(feature = "redis")]
mod member;
#[cfg(feature = "redis")]
mod message;
#[cfg(feature = "redis")]
mod state;
#[cfg(feature = "redis")]
mod task;
#[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
mod tls;

pub use self::config::FleetConfig;
#[cfg(feature = "redis")]
pub(crate) use self::member::{Fleet, Member, Share};
