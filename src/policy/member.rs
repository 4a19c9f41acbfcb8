//! A preset as a member of a fleet.

use std::sync::{Arc, Weak};

use super::control::{Blueprint, PerKey};
use crate::KeyedLayer;
use crate::fleet::{Member, Share};
use crate::http::key::Key;
use crate::rate_limit::RateLimitHandle;
use crate::time::Time;

/// It holds the policy weakly, so that the fleet's task ends when the policies are gone.
struct Keys<L: PerKey, U> {
    keys: U,
    blueprint: Weak<Blueprint<L>>,
    /// A limit for the whole policy.
    rate_limit: Option<Box<dyn Fn() -> Option<RateLimitHandle> + Send + Sync>>,
}

pub(super) fn member<L: PerKey + Send + Sync, F: Send + Sync + 'static>(
    keys: &KeyedLayer<Key, L, F>,
    blueprint: &Arc<Blueprint<L>>,
    rate_limit: Option<RateLimitHandle>,
) -> Box<dyn Member> {
    let rate_limit = rate_limit.map(|limit| Box::new(limit.downgrade()) as _);
    Box::new(Keys { keys: keys.downgrade(), blueprint: Arc::downgrade(blueprint), rate_limit })
}

impl<L, U, F> Keys<L, U>
where
    L: PerKey,
    U: Fn() -> Option<KeyedLayer<Key, L, F>>,
{
    fn at<R>(&self, key: &str, access: impl FnOnce(&L) -> R) -> Option<R> {
        (self.keys)()?.table().get_or_make(Key::new(key)).ok().map(|entry| access(&entry.layer))
    }

    fn rate_limit(&self, key: Option<&str>) -> Option<RateLimitHandle> {
        match key {
            Some(key) => self.at(key, L::rate_limit)?,
            None => self.rate_limit.as_ref()?(),
        }
    }
}

impl<L, U, F> Member for Keys<L, U>
where
    L: PerKey,
    U: Fn() -> Option<KeyedLayer<Key, L, F>> + Send + Sync,
{
    fn receive(&self, key: Option<&str>, share: Share<'_>) {
        match (key, share) {
            (_, Share::Used(calls)) => self.rate_limit(key).map(|limit| limit.charge(calls)),
            (Some(key), Share::Breaker(order)) => self.at(key, |layer| layer.breaker().obey(order)),
            (Some(key), Share::Paused { quota, length }) => {
                self.at(key, L::pause).flatten().map(|pause| pause.adopt(quota, length))
            }
            (Some(key), Share::Ordered(control)) => self.at(key, |layer| layer.obey(control)),
            (None, Share::Ordered(control)) => self
                .blueprint
                .upgrade()
                .zip((self.keys)())
                .map(|(blueprint, keys)| blueprint.obey(keys.table(), control)),
            (None, Share::Breaker(_) | Share::Paused { .. }) => None,
        };
    }

    fn hold_probes(&self, key: &str, until: Time) -> bool {
        self.at(key, |layer| layer.breaker().hold_probes(until)).unwrap_or(false)
    }

    fn take_usage(&self, key: Option<&str>) -> Vec<(u64, u32)> {
        self.rate_limit(key).map(|limit| limit.take_unshared()).unwrap_or_default()
    }
}
