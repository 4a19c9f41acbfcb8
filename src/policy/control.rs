//! Steering a policy while it runs: an operator's orders, and new settings.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::Error;
use crate::base::sync::Mutex;
use crate::breaker::Order;
use crate::event::Reporter;
use crate::http::Http;
use crate::http::key::Key;
use crate::keyed::Table;

/// An operator's order to a policy, or to one of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "config", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Control {
    /// The breaker refuses every call until `Reset`.
    ForceOpen,
    /// The breaker admits every call until `Reset`.
    ForceClosed,
    /// The breaker closes with an empty window, and decides for itself again.
    Reset,
    /// Lifts the pauses that a client's peers asked for.
    Resume,
}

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

    fn from_completed(config: &Self::Config) -> Self;

    /// Sets the plan that `refresh` applies. It emits no event, so it may be called under a lock.
    fn stage(&self, config: &Self::Config);

    fn refresh(&self);

    /// Whether a clone of it, or a service made from it, exists.
    fn is_shared(&self) -> bool;

    fn reporter(&self) -> &Reporter;
}

/// The layers that a preset keeps for each key.
pub(super) trait PerKey: Sized + 'static {
    type Plan: Send + Sync;

    fn build(plan: &Self::Plan, order: Option<Order>, http: &Http, reporter: Reporter) -> Self;

    fn apply(&self, plan: &Self::Plan);

    fn obey(&self, control: Control);
}

/// What the layers of each key are made from, and kept in step with.
pub(super) struct Blueprint<L: PerKey> {
    pub(super) plan: ArcSwap<L::Plan>,
    /// An order to the whole policy holds for keys that come later too.
    order: Mutex<Option<Order>>,
    pub(super) http: Http,
    pub(super) reporter: Reporter,
}

impl<L: PerKey> Blueprint<L> {
    pub(super) fn new(plan: L::Plan, http: Http, reporter: Reporter) -> Arc<Self> {
        Arc::new(Self { plan: ArcSwap::from_pointee(plan), order: Mutex::new(None), http, reporter })
    }

    pub(super) fn table(self: &Arc<Self>, max_keys: u32, setting: &'static str) -> Table<Key, L> {
        let this = Arc::clone(self);
        Table::new(max_keys, setting, self.reporter.clone(), move |key: &Key| {
            Ok(L::build(&this.plan.load(), *this.order.lock(), &this.http, this.reporter.for_key(key.as_str())))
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
            table.entries().iter().for_each(|(_, entry)| entry.layer.apply(&plan));
            if Arc::ptr_eq(&plan, &self.plan.load()) {
                return;
            }
        }
    }

    pub(super) fn control_all(&self, table: &Table<Key, L>, control: Control) {
        if let Some(order) = control.for_breaker() {
            *self.order.lock() = Some(order).filter(|&order| order != Order::Reset);
        }
        table.entries().iter().for_each(|(_, entry)| entry.layer.obey(control));
    }
}

pub(super) fn control_key<L: PerKey>(table: &Table<Key, L>, key: &str, control: Control) -> Result<(), Error> {
    table.get_or_make(Key::typed(key.trim())).map(|entry| entry.layer.obey(control))
}
