//! The memory for the bodies of keyed requests, which are read before the bulkhead has admitted them.

use std::time::Duration;

use super::IdempotencySettings;
use crate::bulkhead::BulkheadSettings;
use crate::byte_budget::{ByteBudget, BytePermit};

/// For the requests that wait for the store or for a permit, beside those that have a permit.
const HEADROOM: usize = 32 << 20;
const WITHOUT_BULKHEAD: usize = 256 << 20;

pub(super) struct BodyMemory {
    budget: ByteBudget,
    size: usize,
    /// The wait for memory stands in for the wait in the bulkhead's queue, so it has the same limit.
    max_wait: Duration,
}

impl BodyMemory {
    pub(super) fn new(settings: &IdempotencySettings, bulkhead: Option<&BulkheadSettings>) -> Self {
        let bulkhead = bulkhead.filter(|bulkhead| bulkhead.enabled);
        let size = settings.max_buffered.unwrap_or(match bulkhead {
            Some(bulkhead) => {
                settings.max_body.saturating_mul(bulkhead.max_concurrent as usize).saturating_add(HEADROOM)
            }
            None => WITHOUT_BULKHEAD,
        });
        let max_wait = bulkhead.map_or(Duration::MAX, |bulkhead| bulkhead.max_wait);
        Self { budget: ByteBudget::new(size), size, max_wait }
    }

    pub(super) fn has_limits_of(&self, other: &Self) -> bool {
        self.size == other.size && self.max_wait == other.max_wait
    }

    /// `None` if no room comes in time.
    pub(super) async fn reserve(&self, bytes: usize, time_limit: Duration) -> Option<BytePermit> {
        tokio::time::timeout(self.max_wait.min(time_limit), self.budget.acquire(bytes)).await.ok()
    }
}
