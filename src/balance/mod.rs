//! Choosing one of a service's replicas for each request. It sends nothing and is told the time.
//!
//! A request goes to the replica with the fewest requests in flight. A replica that is much slower than the quickest has
//! its load multiplied, and one that is failing gets only probes, so that failing fast attracts no traffic.

mod latency;
mod pool;
mod replica;
#[cfg(test)]
mod tests;

pub(crate) use self::pool::{Change, Choice, Pool, Wanted};
pub use self::replica::EndpointState;
pub(crate) use self::replica::{Answer, Replica};
