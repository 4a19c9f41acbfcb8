//! The entries of a table, and the order in which they are evicted.
//!
//! What an entry is worth changes without notice: a call ends, or a pause runs out. So each entry is filed under the
//! rank that it had when it was last looked at, and an eviction looks at a fixed number of them again. No call pays for
//! a scan. Nor does one pay for a rehash, which is why both maps are B-trees.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use crate::eviction::{Kept, Retention};
use crate::sync::{AtomicU64, Ordering};
use crate::time::Time;

/// How many entries an eviction looks at in turn, and how many from the lowest ranks. In a table of no more keys than
/// this, the order is exact.
const LOOKS: usize = 32;

/// A call in flight holds a clone of the `Arc` around this.
pub(crate) struct Entry<L> {
    pub(crate) layer: Arc<L>,
    last_used: AtomicU64,
    state: Kept,
}

pub(super) struct Entries<K, L> {
    /// A list holds more than one slot only if two keys have the same hash.
    by_hash: BTreeMap<u64, Vec<Slot<K, L>>>,
    /// Exactly the `rank` of every slot.
    ranks: BTreeSet<Rank>,
    /// Stands in for a clock: recency matters only as new keys come.
    clock: u64,
    newest: Option<Id>,
    /// The hash that was last looked at in turn.
    cursor: u64,
}

struct Slot<K, L> {
    key: K,
    entry: Arc<Entry<L>>,
    rank: Rank,
}

/// The lowest is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    retention: Retention,
    last_used: u64,
    id: Id,
}

/// Finds a slot without its key, which need not be `Clone`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    inserted: u64,
    hash: u64,
}

impl<K, L> Entries<K, L> {
    pub(super) fn new() -> Self {
        Self { by_hash: BTreeMap::new(), ranks: BTreeSet::new(), clock: 0, newest: None, cursor: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &Entry<L>)> {
        self.by_hash.values().flatten().map(|slot| (&slot.key, &*slot.entry))
    }

    /// Also marks the entry as used.
    #[inline]
    pub(super) fn get(&self, hash: u64, key: &K) -> Option<Arc<Entry<L>>>
    where
        K: Eq,
    {
        let entry = &self.by_hash.get(&hash)?.iter().find(|slot| slot.key == *key)?.entry;
        // Reading first keeps the cache line shared among threads while no new key comes.
        if entry.last_used.load(Ordering::Relaxed) != self.clock {
            entry.last_used.store(self.clock, Ordering::Relaxed);
        }
        Some(Arc::clone(entry))
    }

    pub(super) fn insert(&mut self, hash: u64, key: K, layer: L, state: Kept) -> Arc<Entry<L>> {
        // The clock takes two steps, so that a key used after this one came ranks above it.
        let inserted = self.clock + 1;
        self.clock += 2;
        let entry = Arc::new(Entry { layer: Arc::new(layer), last_used: AtomicU64::new(inserted), state });
        let rank = Rank { retention: Retention::Idle, last_used: inserted, id: Id { inserted, hash } };
        let slots = self.by_hash.entry(hash).or_insert_with(|| Vec::with_capacity(1));
        slots.push(Slot { key, entry: Arc::clone(&entry), rank });
        self.ranks.insert(rank);
        self.newest = Some(rank.id);
        entry
    }

    /// Returns whether there is room for one more.
    pub(super) fn make_room(&mut self, max_keys: usize, now: Time) -> bool {
        // Keys that were in use when the bound was lowered leave the table above it. It shrinks by one for each new key.
        if self.len() > max_keys {
            self.evict_one(now);
        }
        self.len() < max_keys || self.evict_one(now)
    }

    /// Evicts the lowest of the entries that it looks at. Returns false if all of those are in use.
    pub(super) fn evict_one(&mut self, now: Time) -> bool {
        // In a stream of new keys, the last of them is idle even if nearly every other is worth keeping.
        let newest = self.newest.and_then(|id| self.refile(id, now));
        let in_turn = self.lowest_in_turn(now);
        let filed_lowest = self.lowest_as_filed(now);
        let lowest = [newest, in_turn, filed_lowest].into_iter().flatten().min();
        let Some(rank) = lowest.filter(|rank| rank.retention != Retention::InUse) else { return false };
        self.remove(rank.id);
        true
    }

    /// Goes round the whole table over many evictions, which finds the entries that have lost their worth.
    fn lowest_in_turn(&mut self, now: Time) -> Option<Rank> {
        let ahead = self.by_hash.range((Excluded(self.cursor), Unbounded));
        let behind = self.by_hash.range(..=self.cursor);
        let slots = ahead.chain(behind).take(LOOKS).flat_map(|(_, slots)| slots);
        let ids: Vec<Id> = slots.map(|slot| slot.rank.id).collect();
        self.cursor = ids.last()?.hash;
        ids.into_iter().filter_map(|id| self.refile(id, now)).min()
    }

    /// Moves up the lowest entries that have gained worth or been used, until one belongs where it is filed.
    fn lowest_as_filed(&mut self, now: Time) -> Option<Rank> {
        let mut lowest: Option<Rank> = None;
        for _ in 0..LOOKS {
            let filed = *self.ranks.first()?;
            let actual = self.refile(filed.id, now)?;
            lowest = Some(lowest.map_or(actual, |lowest| lowest.min(actual)));
            if actual <= filed {
                break;
            }
        }
        lowest
    }

    /// Files an entry under the rank that it has now, and returns that. `None` if it has been evicted.
    fn refile(&mut self, id: Id, now: Time) -> Option<Rank> {
        let slot = self.by_hash.get_mut(&id.hash)?.iter_mut().find(|slot| slot.rank.id == id)?;
        let rank = Rank {
            retention: retention(&slot.entry, now),
            last_used: slot.entry.last_used.load(Ordering::Relaxed),
            id,
        };
        if rank != slot.rank {
            self.ranks.remove(&slot.rank);
            self.ranks.insert(rank);
            slot.rank = rank;
        }
        Some(rank)
    }

    fn remove(&mut self, id: Id) {
        let Some(slots) = self.by_hash.get_mut(&id.hash) else { return };
        for slot in slots.extract_if(.., |slot| slot.rank.id == id) {
            self.ranks.remove(&slot.rank);
        }
        if slots.is_empty() {
            self.by_hash.remove(&id.hash);
        }
    }
}

fn retention<L>(entry: &Arc<Entry<L>>, now: Time) -> Retention {
    if Arc::strong_count(entry) > 1 {
        return Retention::InUse;
    }
    entry.state.iter().filter_map(|state| Some(state.upgrade()?.retention(now))).max().unwrap_or(Retention::Idle)
}
