//! A bounded table of per-key layers.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crate::event::Reporter;
use crate::eviction::{self, Kept, Retention};
use crate::sync::{AtomicU32, AtomicU64, Ordering};
use crate::time::Time;
use crate::{ConfigError, Error, ErrorKind};

/// A full table frees this fraction of itself at once, so that the scan is paid for by many insertions.
const EVICT_ONE_IN: usize = 8;

type Make<K, L> = dyn Fn(&K) -> Result<L, ConfigError> + Send + Sync;

pub(crate) struct Table<K, L> {
    entries: RwLock<Entries<K, L>>,
    max_keys: AtomicU32,
    /// Runs with the table locked for writing, so an entry made during a reload is either new enough or reloaded.
    make: Box<Make<K, L>>,
    /// The setting to name when it is full.
    setting: &'static str,
    pub(super) reporter: Reporter,
}

struct Entries<K, L> {
    by_key: HashMap<K, Arc<Entry<L>>>,
    /// Stands in for a clock: recency matters only as new keys come.
    insertions: u64,
}

/// A call in flight holds a clone of the `Arc` around this.
pub(crate) struct Entry<L> {
    pub(crate) layer: Arc<L>,
    last_used: AtomicU64,
    state: Kept,
}

impl<K, L> Table<K, L> {
    pub(crate) fn new(
        max_keys: u32,
        setting: &'static str,
        reporter: Reporter,
        make: impl Fn(&K) -> Result<L, ConfigError> + Send + Sync + 'static,
    ) -> Self {
        let entries = RwLock::new(Entries { by_key: HashMap::new(), insertions: 0 });
        Self { entries, max_keys: AtomicU32::new(max_keys), make: Box::new(make), setting, reporter }
    }

    /// A table above a lowered bound shrinks as new keys come.
    pub(crate) fn set_max_keys(&self, max_keys: u32) {
        self.max_keys.store(max_keys, Ordering::Relaxed);
    }

    /// Every layer, copied out so that no lock is held while they are used, and none passes for having a call in flight.
    pub(crate) fn layers(&self) -> Vec<(K, Arc<L>)>
    where
        K: Clone,
    {
        self.read().by_key.iter().map(|(key, entry)| (key.clone(), Arc::clone(&entry.layer))).collect()
    }

    fn read(&self) -> RwLockReadGuard<'_, Entries<K, L>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Hash + Eq, L> Table<K, L> {
    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<Arc<Entry<L>>> {
        let entries = self.read();
        let entry = entries.by_key.get(key)?;
        if entry.last_used.load(Ordering::Relaxed) != entries.insertions {
            entry.last_used.store(entries.insertions, Ordering::Relaxed);
        }
        Some(Arc::clone(entry))
    }

    #[inline]
    pub(crate) fn get_or_make(&self, key: K) -> Result<Arc<Entry<L>>, Error> {
        self.get(&key).map_or_else(|| self.insert(key), Ok)
    }

    fn insert(&self, key: K) -> Result<Arc<Entry<L>>, Error> {
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(raced) = entries.by_key.get(&key) {
            return Ok(Arc::clone(raced));
        }
        if !entries.make_room(self.max_keys.load(Ordering::Relaxed) as usize, Time::now()) {
            drop(entries);
            return Err(self.reporter.refuse(Error::refusal(ErrorKind::TooManyKeys, self.setting, None)));
        }
        let (layer, state) = eviction::collect(|| (self.make)(&key));
        let layer = Arc::new(layer.map_err(|error| Error::new(error).unsent())?);
        // Two steps, so that a key used after this one came ranks above it.
        let entry = Arc::new(Entry { layer, last_used: AtomicU64::new(entries.insertions + 1), state });
        entries.insertions += 2;
        entries.by_key.insert(key, Arc::clone(&entry));
        Ok(entry)
    }
}

impl<K, L> Entries<K, L> {
    /// Returns whether there is room for one more.
    fn make_room(&mut self, max_keys: usize, now: Time) -> bool {
        let Some(needed) = (self.by_key.len() + 1).checked_sub(max_keys).filter(|&needed| needed > 0) else {
            return true;
        };
        // The address breaks ties, and finds the entry again.
        let mut ranks: Vec<_> = (self.by_key.values())
            .map(|entry| (worth(entry, now), entry.last_used.load(Ordering::Relaxed), Arc::as_ptr(entry)))
            .filter(|(worth, ..)| *worth != Retention::InUse)
            .collect();
        ranks.sort_unstable();
        // Filling the batch is no reason to drop anything worth more than what has to go.
        let dearest = ranks.get(needed - 1).map_or(Retention::InUse, |(worth, ..)| *worth);
        ranks.truncate(ranks.partition_point(|(worth, ..)| *worth <= dearest).min(needed + max_keys / EVICT_ONE_IN));
        let evicted: HashSet<_> = ranks.into_iter().map(|(.., address)| address).collect();
        self.by_key.retain(|_, entry| !evicted.contains(&Arc::as_ptr(entry)));
        evicted.len() >= needed
    }
}

fn worth<L>(entry: &Arc<Entry<L>>, now: Time) -> Retention {
    if Arc::strong_count(entry) > 1 {
        return Retention::InUse;
    }
    entry.state.iter().filter_map(|state| Some(state.upgrade()?.worth(now))).max().unwrap_or(Retention::Idle)
}
