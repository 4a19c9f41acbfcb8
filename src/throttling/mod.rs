//! Lines up the calls that a peer has throttled, and sends them again at the pace that the peer accepts.
//!
//! A peer that throttles is working, so its refusals are no reason to give up or to open a breaker. But sending every
//! refused call again after its own back-off only repeats the burst. Here they wait in one [`Line`](line::Line) for each
//! quota, which lets them go at a rate that [`Pace`](pace::Pace) learns from the answers.
//!
//! Only the client preset uses this, so there is no layer.

mod config;
mod line;
mod lines;
mod pace;
mod successes;
#[cfg(test)]
mod tests;

pub use self::config::ThrottlingConfig;
pub(crate) use self::config::ThrottlingSettings;
pub(crate) use self::line::{Answer, Release, Sent, Turn};
pub(crate) use self::lines::{Conditions, Lines};
pub(crate) use self::successes::Successes;
