//! The routes whose failures may be another host's.
//!
//! When a request fails or times out, a client that we did not build does not say whether it was following a redirect. So
//! while such errors on a few routes are all that has opened an origin's breaker, the breaker refuses only those routes.

use std::time::Duration;

use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::time::Time;

/// Failures on more routes than this are the origin's own.
const MAX_ROUTES: usize = 8;
/// Longer than a breaker remembers failures, or stays open between two probes.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Suspects {
    /// Whether `routes` holds any. While it is empty, a call needs neither the lock nor its route.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Each with the time at which it is forgotten.
    routes: Vec<(u64, Time)>,
    /// Until then, the origin itself is known to be failing.
    origin_until: Time,
}

impl Suspects {
    pub(super) fn new() -> Self {
        Self { any: AtomicBool::new(false), state: Mutex::new(State { routes: Vec::new(), origin_until: Time::PAST }) }
    }

    #[inline]
    pub(super) fn exist(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Notes a failure on `route` that may have come after a redirect.
    pub(super) fn add(&self, route: u64, now: Time) {
        let mut state = self.state.lock();
        state.routes.retain(|&(known, until)| known != route && now < until);
        if state.routes.len() < MAX_ROUTES {
            state.routes.push((route, now.plus(REMEMBERED_FOR)));
        } else {
            state.origin_until = now.plus(REMEMBERED_FOR);
        }
        self.any.store(true, Ordering::Release);
    }

    /// Notes a failure that is certainly the origin's own.
    pub(super) fn blame_origin(&self, now: Time) {
        self.state.lock().origin_until = now.plus(REMEMBERED_FOR);
    }

    /// Whether all recent failures were on other routes, and may have been another host's.
    pub(super) fn exclude(&self, route: u64, now: Time) -> bool {
        let mut state = self.state.lock();
        state.routes.retain(|&(_, until)| now < until);
        self.any.store(!state.routes.is_empty(), Ordering::Release);
        let is_suspect = state.routes.iter().any(|&(known, _)| known == route);
        !state.routes.is_empty() && !is_suspect && now >= state.origin_until
    }
}
