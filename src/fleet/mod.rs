//! Shares pauses, open breakers, operators' orders and rate limits among processes, through Redis or Valkey.
//!
//! No call waits for it. Layers drop their news into a channel, and one task does the talking. Whatever that task does
//! to a layer lapses by itself, so when Redis is gone each process goes on alone.

#[cfg(feature = "redis")]
mod board;
mod config;
#[cfg(feature = "redis")]
mod link;
#[cfg(feature = "redis")]
mod member;
#[cfg(feature = "redis")]
mod message;
#[cfg(feature = "redis")]
mod task;

pub use self::config::FleetConfig;
#[cfg(feature = "redis")]
pub(crate) use self::member::{Fleet, Member, Share};
