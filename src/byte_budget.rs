//! A limit on the bytes that requests hold in memory together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes are counted in blocks, so that a request with no body still counts for what surrounds it.
const BLOCK: usize = 4096;
/// Fits both a `u32` and a semaphore on any platform.
const MAX_BLOCKS: usize = 1 << 28;

/// Requests get their bytes in the order in which they ask.
pub(crate) struct ByteBudget {
    blocks: Arc<Semaphore>,
    capacity: usize,
}

/// Gives its bytes back when it is dropped.
pub(crate) struct BytePermit(OwnedSemaphorePermit);

impl ByteBudget {
    pub(crate) fn new(bytes: usize) -> Self {
        let capacity = blocks(bytes);
        Self { blocks: Arc::new(Semaphore::new(capacity)), capacity }
    }

    pub(crate) async fn acquire(&self, bytes: usize) -> BytePermit {
        let permit = Arc::clone(&self.blocks).acquire_many_owned(self.share(bytes)).await;
        BytePermit(permit.expect("the semaphore is never closed"))
    }

    pub(crate) fn try_acquire(&self, bytes: usize) -> Option<BytePermit> {
        Arc::clone(&self.blocks).try_acquire_many_owned(self.share(bytes)).ok().map(BytePermit)
    }

    /// A request that is larger than the whole budget takes all of it, so that it can still run alone.
    fn share(&self, bytes: usize) -> u32 {
        blocks(bytes).min(self.capacity) as u32
    }
}

impl BytePermit {
    /// Gives back all but `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let spare = self.0.num_permits().saturating_sub(blocks(bytes));
        drop(self.0.split(spare));
    }
}

fn blocks(bytes: usize) -> usize {
    bytes.div_ceil(BLOCK).clamp(1, MAX_BLOCKS)
}
