//! What is known of each route, found without a lock.

use std::sync::OnceLock;

use super::arrivals::Arrivals;
use super::profile::Profile;
use crate::sync::AtomicU32;
use crate::time::AtomicTime;

const SLOTS: usize = 512;
/// A route that finds this many slots taken by others shares its state with all the routes that are left over.
const PROBES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Route {
    pub(super) profile: Profile,
    pub(super) arrivals: Arrivals,
    pub(super) in_flight: AtomicU32,
    /// The number of the last episode that limited it.
    pub(super) limited_in: AtomicU32,
    /// The number of the last episode that let it go again, because the limit helped the other routes and not this one.
    pub(super) let_go_in: AtomicU32,
    /// When it last answered a request that had a place under a limit.
    pub(super) answered_under_limit: AtomicTime,
}

/// A route and its hash, once the slot is taken.
type Slot = OnceLock<Box<(u64, Route)>>;

/// The number of a route's slot, unless it is one of those that are left over.
#[derive(Clone, Copy, Debug)]
pub(super) struct RouteId(Option<usize>);

/// A hash table that only grows, to a fixed size. A route allocates once, with its first request.
#[derive(Debug)]
pub(super) struct Routes {
    slots: Box<[Slot]>,
    left_over: Route,
}

impl Routes {
    pub(super) fn new() -> Self {
        Self { slots: (0..SLOTS).map(|_| OnceLock::new()).collect(), left_over: Route::default() }
    }

    #[inline]
    pub(super) fn find(&self, hash: u64) -> RouteId {
        let is_own = |&index: &usize| self.slots[index].get_or_init(|| Box::new((hash, Route::default()))).0 == hash;
        RouteId((0..PROBES).map(|step| (hash as usize).wrapping_add(step) % SLOTS).find(is_own))
    }

    #[inline]
    pub(super) fn get(&self, RouteId(index): RouteId) -> &Route {
        index.and_then(|index| self.slots[index].get()).map_or(&self.left_over, |slot| &slot.1)
    }
}
