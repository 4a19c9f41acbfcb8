//! Orders as the admin routes give them: to a policy of either side, by name, logged, and perhaps for a time.
#![cfg_attr(
    not(all(feature = "axum", feature = "config")),
    allow(dead_code, reason = "only the admin routes give such orders")
)]

mod expiring;

use std::time::Duration;

pub(super) use self::expiring::{Expired, ExpiringOrders};
pub(crate) use self::expiring::{ExpiringOrder, OrderId};
use crate::http::key::Key;
use crate::{Control, Error};

/// One policy, as the admin routes steer it. `key` is an origin or a route, or `None` for the whole policy.
pub(crate) trait Orders: Send + Sync {
    /// The keys that an operator may mean by `text`, the most literal first.
    fn readings(&self, text: &str) -> Vec<Key>;

    /// The keys that an order for `text` goes to.
    fn meant_by(&self, text: &str) -> Vec<Key>;

    fn keys_in_use(&self) -> Vec<Key>;

    /// Carries out an order here and in the fleet, and reports it. The caller must [`expire`](Self::expire) one that
    /// `lasts` only for a time.
    fn give(&self, key: Option<&Key>, control: Control, lasts: Option<Duration>) -> Result<OrderId, Error>;

    /// Ends an order here and in the fleet, as far as no later order has replaced it.
    fn expire(&self, id: OrderId);

    fn expiring(&self) -> Vec<ExpiringOrder>;
}
