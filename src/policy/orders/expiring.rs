//! The orders of one policy that will expire, and what their expiry must leave alone. It carries out nothing.

use std::collections::HashMap;

use crate::Control;
use crate::http::key::Key;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OrderId(u64);

#[derive(Clone)]
pub(crate) struct ExpiringOrder {
    id: OrderId,
    /// `None` for the whole policy.
    pub(crate) key: Option<Key>,
    pub(crate) control: Control,
    pub(crate) until: Time,
}

pub(in crate::policy) struct Expired {
    pub(in crate::policy) order: ExpiringOrder,
    /// If the order was to the whole policy: the later orders to single keys, which stand.
    pub(in crate::policy) exceptions: HashMap<Key, Control>,
}

#[derive(Default)]
pub(in crate::policy) struct ExpiringOrders {
    /// At most one for each key, and one for the whole policy.
    orders: Vec<ExpiringOrder>,
    /// Empty unless there is an order to the whole policy.
    exceptions: HashMap<Key, Control>,
    given: u64,
}

impl ExpiringOrders {
    /// Takes note of any order, which replaces the earlier ones that it covers.
    pub(in crate::policy) fn note(&mut self, key: Option<&Key>, control: Control, until: Option<Time>) -> OrderId {
        self.given += 1;
        let id = OrderId(self.given);
        // It does nothing to a breaker.
        if control == Control::Resume {
            return id;
        }
        match key {
            Some(key) => {
                self.orders.retain(|order| order.key.as_ref() != Some(key));
                if self.orders.iter().any(|order| order.key.is_none()) {
                    self.exceptions.insert(key.clone(), control);
                }
            }
            None => {
                self.orders.clear();
                self.exceptions.clear();
            }
        }
        if let Some(until) = until {
            self.orders.push(ExpiringOrder { id, key: key.cloned(), control, until });
        }
        id
    }

    /// `None` if a later order has replaced it.
    pub(in crate::policy) fn take(&mut self, id: OrderId) -> Option<Expired> {
        let place = self.orders.iter().position(|order| order.id == id)?;
        let order = self.orders.remove(place);
        let exceptions = match &order.key {
            Some(key) => {
                self.exceptions.remove(key);
                HashMap::new()
            }
            None => std::mem::take(&mut self.exceptions),
        };
        Some(Expired { order, exceptions })
    }

    pub(in crate::policy) fn all(&self) -> Vec<ExpiringOrder> {
        self.orders.clone()
    }
}
