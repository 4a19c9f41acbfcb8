//! Settings that every clone of a layer shares, with hooks that belong to one value.

use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, Guard};

use crate::middleware::macros::opaque_debug;
use crate::sync::Mutex;

type Change<R> = Arc<dyn Fn(&mut R) + Send + Sync>;

/// Rules that a call loads with one atomic operation.
///
/// [`update`](Self::update) reaches every value that was made from the same [`new`](Self::new). [`with`](Self::with) makes
/// a value with a change of its own, which is applied again after each update.
pub(crate) struct Live<R>(Arc<Variant<R>>);

struct Variant<R> {
    rules: ArcSwap<R>,
    own_changes: Vec<Change<R>>,
    shared: Arc<Mutex<Shared<R>>>,
}

struct Shared<R> {
    base: R,
    variants: Vec<Weak<Variant<R>>>,
}

opaque_debug!(Live<R>);

impl<R> Clone for Live<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R: Clone> Live<R> {
    pub(crate) fn new(base: R) -> Self {
        Self::variant(&Arc::new(Mutex::new(Shared { base, variants: Vec::new() })), Vec::new())
    }

    #[inline]
    pub(crate) fn current(&self) -> Guard<Arc<R>> {
        self.0.rules.load()
    }

    /// The rules, to keep across an `await`.
    #[inline]
    pub(crate) fn load(&self) -> Arc<R> {
        self.0.rules.load_full()
    }

    /// Changes the rules of every value.
    pub(crate) fn update(&self, change: impl FnOnce(&mut R)) {
        let mut shared = self.0.shared.lock();
        change(&mut shared.base);
        for variant in shared.variants.iter().filter_map(Weak::upgrade) {
            variant.rules.store(apply(&shared.base, &variant.own_changes));
        }
    }

    /// A value like this one, with a `change` that no other gets.
    pub(crate) fn with(&self, change: impl Fn(&mut R) + Send + Sync + 'static) -> Self {
        let mut own_changes = self.0.own_changes.clone();
        own_changes.push(Arc::new(change));
        Self::variant(&self.0.shared, own_changes)
    }

    /// Gives every value the changes that `other` has of its own.
    #[cfg(feature = "config")]
    pub(crate) fn adopt(&self, other: &Self) {
        self.update(|base| other.0.own_changes.iter().for_each(|change| change(base)));
    }

    fn variant(shared: &Arc<Mutex<Shared<R>>>, own_changes: Vec<Change<R>>) -> Self {
        let mut locked = shared.lock();
        let rules = ArcSwap::new(apply(&locked.base, &own_changes));
        let variant = Arc::new(Variant { rules, own_changes, shared: Arc::clone(shared) });
        // A program may make a value for each tenant or request. Sweeping only a full list keeps that cheap.
        if locked.variants.len() == locked.variants.capacity() {
            locked.variants.retain(|variant| variant.strong_count() > 0);
        }
        locked.variants.push(Arc::downgrade(&variant));
        Self(variant)
    }
}

fn apply<R: Clone>(base: &R, changes: &[Change<R>]) -> Arc<R> {
    let mut rules = base.clone();
    changes.iter().for_each(|change| change(&mut rules));
    Arc::new(rules)
}
