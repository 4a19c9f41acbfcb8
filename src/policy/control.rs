//! Steering a policy while it runs: an operator's orders, and new settings.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::breaker::{BreakerHandle, Order};
use crate::dead_letter::Queue;
use crate::event::FleetUpdate;
use crate::event::Reporter;
use crate::http::Http;
use crate::http::KeyStore;
use crate::http::key::Key;
use crate::keyed::Table;
use crate::pause::RetryAfterHandle;
use crate::rate_limit::RateLimitHandle;
use crate::sync::Mutex;
use crate::{Control, Error};

impl Control {
    pub(super) fn for_breaker(self) -> Option<Order> {
        match self {
            Self::ForceOpen => Some(Order::ForceOpen),
            Self::ForceClosed => Some(Order::ForceClosed),
            Self::Reset => Some(Order::Reset),
            Self::Resume => None,
        }
    }
}

/// What a registry needs of either preset.
pub(super) trait Preset: Clone {
    /// Its table in the settings file.
    const SIDE: &str;
    type Config;

    fn from_completed(config: &Self::Config, reporter: Reporter, storage: Option<Storage>) -> Self;

    /// Sets the plan that `refresh` applies. It emits no event, so it may be called under a lock.
    fn stage(&self, config: &Self::Config);

    fn refresh(&self);

    /// Whether a clone of it, or a service made from it, exists.
    fn is_shared(&self) -> bool;

    fn reporter(&self) -> &Reporter;

    #[cfg(feature = "redis")]
    fn member(&self) -> Box<dyn crate::fleet::Member>;
}

/// A policy's part of the store.
pub(super) struct Storage {
    pub(super) queue: Queue,
    pub(super) keys: KeyStore,
}

/// The layers that a preset keeps for each key.
pub(super) trait PerKey: Sized + 'static {
    type Plan: Send + Sync;
    /// A layer that is a part of each key's, and is the same for all.
    type Shared: Send + Sync;

    fn build(blueprint: &Blueprint<Self>, order: Option<Order>, reporter: Reporter) -> Self;

    fn apply(&self, plan: &Self::Plan);

    fn breaker(&self) -> BreakerHandle;

    fn pause(&self) -> Option<RetryAfterHandle> {
        None
    }

    fn rate_limit(&self) -> Option<RateLimitHandle> {
        None
    }

    fn obey(&self, control: Control) {
        match control.for_breaker() {
            Some(order) => self.breaker().obey(order),
            None => self.pause().iter().for_each(RetryAfterHandle::resume),
        }
    }
}

/// What the layers of each key are made from, and kept in step with.
pub(super) struct Blueprint<L: PerKey> {
    pub(super) plan: ArcSwap<L::Plan>,
    /// An order to the whole policy holds for keys that come later too.
    order: Mutex<Option<Order>>,
    pub(super) shared: L::Shared,
    pub(super) http: Http,
    pub(super) reporter: Reporter,
}

impl<L: PerKey> Blueprint<L> {
    pub(super) fn new(plan: L::Plan, shared: L::Shared, http: Http, reporter: Reporter) -> Arc<Self> {
        Arc::new(Self { plan: ArcSwap::from_pointee(plan), order: Mutex::new(None), shared, http, reporter })
    }

    pub(super) fn table(self: &Arc<Self>, max_keys: u32, setting: &'static str) -> Table<Key, L> {
        let this = Arc::clone(self);
        Table::new(max_keys, setting, self.reporter.clone(), move |key: &Key| {
            Ok(L::build(&this, *this.order.lock(), this.reporter.for_key(key.as_str())))
        })
    }

    /// Brings every key, and through `apply_shared` whatever the keys share, in line with the latest plan.
    ///
    /// No lock is held, since applying a plan can emit events. If two reloads race, the one that finishes last sees
    /// that the plan has changed under it, and goes round again.
    pub(super) fn refresh(&self, table: &Table<Key, L>, apply_shared: impl Fn(&L::Plan)) {
        loop {
            let plan = self.plan.load_full();
            apply_shared(&plan);
            table.layers().iter().for_each(|(_, layer)| layer.apply(&plan));
            if Arc::ptr_eq(&plan, &self.plan.load()) {
                return;
            }
        }
    }

    /// Carries out an operator's order, here and in the fleet.
    pub(super) fn control_all(&self, table: &Table<Key, L>, control: Control) {
        self.obey(table, control);
        self.reporter.tell_fleet(FleetUpdate::Ordered(control));
    }

    pub(super) fn control_key(&self, table: &Table<Key, L>, key: &str, control: Control) -> Result<(), Error> {
        let key = Key::typed(key.trim());
        table.get_or_make(key.clone())?.layer.obey(control);
        self.reporter.for_key(key.as_str()).tell_fleet(FleetUpdate::Ordered(control));
        Ok(())
    }

    pub(super) fn obey(&self, table: &Table<Key, L>, control: Control) {
        if let Some(order) = control.for_breaker() {
            *self.order.lock() = Some(order).filter(|&order| order != Order::Reset);
        }
        table.layers().iter().for_each(|(_, layer)| layer.obey(control));
    }
}
