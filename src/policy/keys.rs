//! The state that a preset keeps for each origin or route, and how new settings and an operator's orders reach it.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::breaker::{BreakerHandle, Order};
use crate::event::{FleetUpdate, Reporter};
use crate::http::key::Key;
use crate::keyed::Table;
use crate::pause::RetryAfterHandle;
use crate::rate_limit::RateLimitHandle;
use crate::sync::Mutex;
use crate::{Control, Error};

impl Control {
    fn for_breaker(self) -> Option<Order> {
        match self {
            Self::ForceOpen => Some(Order::ForceOpen),
            Self::ForceClosed => Some(Order::ForceClosed),
            Self::Reset => Some(Order::Reset),
            Self::Resume => None,
        }
    }
}

/// The state of one key: a client's origin, or a server's route.
pub(super) trait PerKey: Sized + 'static {
    /// A policy's settings, in the form that all its keys share.
    type Settings: Send + Sync;

    /// `order` is the one in force for the whole policy.
    fn new(settings: &Self::Settings, order: Option<Order>, reporter: Reporter) -> Self;

    fn apply(&self, settings: &Self::Settings);

    /// The keys that an operator may mean by `text`, the most literal first.
    fn readings(text: &str) -> Vec<Key>;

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

/// All the keys of one policy.
pub(super) struct Keys<S: PerKey> {
    pub(super) table: Table<Key, S>,
    template: Arc<Template<S>>,
    reporter: Reporter,
}

/// What a new key starts from.
struct Template<S: PerKey> {
    settings: ArcSwap<S::Settings>,
    /// An order to the whole policy holds for keys that come later too.
    order: Mutex<Option<Order>>,
}

impl<S: PerKey> Keys<S> {
    /// `setting` is the one to name when the table is full.
    pub(super) fn new(settings: S::Settings, max_keys: u32, setting: &'static str, reporter: &Reporter) -> Arc<Self> {
        let template = Arc::new(Template::<S> { settings: ArcSwap::from_pointee(settings), order: Mutex::new(None) });
        let make = {
            let template = Arc::clone(&template);
            let reporter = reporter.clone();
            move |key: &Key| {
                Ok(S::new(&template.settings.load(), *template.order.lock(), reporter.for_key(key.as_str())))
            }
        };
        let table = Table::new(max_keys, setting, reporter.clone(), make);
        Arc::new(Self { table, template, reporter: reporter.clone() })
    }

    /// Sets the settings of new keys, and those that `refresh` gives to the others.
    pub(super) fn stage(&self, settings: S::Settings) {
        self.template.settings.store(Arc::new(settings));
    }

    /// Brings every key, and through `apply_shared` whatever the keys share, in line with the latest settings.
    ///
    /// No lock is held, since applying settings can emit events. If two reloads race, the one that finishes last sees
    /// that the settings have changed under it, and goes round again.
    pub(super) fn refresh(&self, apply_shared: impl Fn(&S::Settings)) {
        loop {
            let settings = self.template.settings.load_full();
            apply_shared(&settings);
            for (_, state) in self.table.layers() {
                state.apply(&settings);
            }
            if Arc::ptr_eq(&settings, &self.template.settings.load()) {
                return;
            }
        }
    }

    /// Carries out an operator's order for every key, here and in the fleet.
    pub(super) fn control_all(&self, control: Control) {
        self.obey(control);
        self.reporter.tell_fleet(FleetUpdate::Ordered(control));
    }

    /// Carries out an operator's order for the key that `text` names, here and in the fleet.
    ///
    /// Text that can be read in several ways means the keys that are in use. If none is, it means all of them, so that
    /// the order is not lost, unless it is a plain word such as a tenant's name.
    pub(super) fn control_key(&self, text: &str, control: Control) -> Result<(), Error> {
        let mut keys = S::readings(text.trim());
        let in_use = |key: &Key| self.table.get(key).is_some();
        if keys.iter().any(in_use) {
            keys.retain(in_use);
        } else if !text.contains(['.', ':', '/']) {
            keys.truncate(1);
        }
        for key in keys {
            self.table.get_or_make(key.clone())?.layer.obey(control);
            self.reporter.for_key(key.as_str()).tell_fleet(FleetUpdate::Ordered(control));
        }
        Ok(())
    }

    /// Carries out an order for every key, in this process only.
    pub(super) fn obey(&self, control: Control) {
        if let Some(order) = control.for_breaker() {
            *self.template.order.lock() = Some(order).filter(|&order| order != Order::Reset);
        }
        for (_, state) in self.table.layers() {
            state.obey(control);
        }
    }
}
