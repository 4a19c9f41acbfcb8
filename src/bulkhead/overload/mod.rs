//! A server's protection from overload: a limit on concurrency for each route that has a queue behind it.
//!
//! A route has no limit until its requests in flight and its latency climb together while its answers come no faster, or
//! until it loses most of its requests. A sudden surge is paced for a moment, so that either can show before much work has
//! begun. The limit is the answer rate times a target latency, which by Little's law holds the latency at that target. The
//! excess waits here, oldest first, as it would have inside. Once that starts requests too late to be answered, the newest
//! goes first and the rest are shed. The limit is lifted when nobody waits. If the answers fall with it, as behind a real
//! queue they would not, a new limit is lifted and an older one has its target raised.
//!
//! The target is the route's own latency plus a share of the time that its callers wait. Beside a more important route,
//! it is close to the route's own latency, so that the route gives way if the two share a bottleneck.
//!
//! | File | Job |
//! |---|---|
//! | `controller.rs` | Decides when a limit begins and ends, from what `history.rs` has measured. |
//! | `surge.rs`, `climb.rs` | Pace a surge, and tell a queue from a route that is merely slow. |
//! | `limit.rs`, `order.rs` | Keep the limit at its level, and choose between oldest first and shedding. |
//! | `route.rs`, `permit.rs` | Apply the decisions to a route's permits, and report each request. |
//! | `server.rs` | Holds what the routes know of each other. |

mod climb;
mod controller;
mod history;
mod limit;
mod order;
mod permit;
mod route;
mod server;
mod signals;
mod surge;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::permit::RoutePermit;
pub(crate) use self::route::RouteLimiter;
pub(crate) use self::server::Overload;
pub(crate) use self::signals::Outcome;

/// A server's protection from overload, while it limits some routes. The numbers are sums over those routes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct OverloadSnapshot {
    /// The requests that may run at once.
    pub limit: u32,
    /// The requests that run.
    pub running: u32,
    /// The requests that wait.
    pub queued: u32,
    /// Whether any of the routes sheds.
    pub shedding: bool,
    /// Each route that has a limit, such as `"GET /orders/{id}"`.
    pub routes: BTreeMap<String, RouteLimitSnapshot>,
}

/// The limit of one overloaded route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RouteLimitSnapshot {
    /// The requests that may run at once.
    pub limit: u32,
    /// The requests that run. It can be above a limit that was just set.
    pub running: u32,
    /// The requests that wait.
    pub queued: u32,
    /// Whether requests that wait are refused. While their callers get answers in time, they only wait.
    pub shedding: bool,
}

impl OverloadSnapshot {
    pub(crate) fn of(routes: BTreeMap<String, RouteLimitSnapshot>) -> Option<Self> {
        let sum = |number: fn(&RouteLimitSnapshot) -> u32| routes.values().map(number).fold(0, u32::saturating_add);
        let snapshot = Self {
            limit: sum(|route| route.limit),
            running: sum(|route| route.running),
            queued: sum(|route| route.queued),
            shedding: routes.values().any(|route| route.shedding),
            routes,
        };
        (!snapshot.routes.is_empty()).then_some(snapshot)
    }
}
