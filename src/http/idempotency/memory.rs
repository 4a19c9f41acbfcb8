//! The memory for the bodies of keyed requests, which are read before the bulkhead has admitted them.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::Semaphore;

use super::IdempotencySettings;
use super::layer::Shared;
use crate::bulkhead::BulkheadSettings;
use crate::byte_budget::{ByteBudget, BytePermit};
use crate::http::Body;
use crate::http::body::{Buffering, Shortfall};
use crate::http::server::SMALL_BODY;
use crate::{BoxError, Error, ErrorKind};

/// The wait for memory stands in for the wait in the bulkhead's queue, so it has the same limits.
pub(super) struct BodyMemory {
    budget: ByteBudget,
    queue_places: Semaphore,
    limits: Limits,
}

#[derive(PartialEq)]
struct Limits {
    size: usize,
    max_queue: usize,
    max_wait: Duration,
}

impl BodyMemory {
    pub(super) fn new(settings: &IdempotencySettings, bulkhead: Option<&BulkheadSettings>) -> Self {
        let bulkhead = bulkhead.filter(|bulkhead| bulkhead.enabled);
        let max_queue = bulkhead.map_or(usize::MAX, |bulkhead| bulkhead.max_queue as usize);
        let limits = Limits {
            size: settings.max_buffered,
            max_queue: max_queue.min(Semaphore::MAX_PERMITS),
            max_wait: bulkhead.map_or(Duration::MAX, |bulkhead| bulkhead.max_wait),
        };
        Self { budget: ByteBudget::new(limits.size), queue_places: Semaphore::new(limits.max_queue), limits }
    }

    pub(super) fn has_limits_of(&self, other: &Self) -> bool {
        self.limits == other.limits
    }

    /// `None` if no room comes in time, or too many are waiting for it.
    async fn reserve(&self, bytes: usize, time_limit: Duration) -> Option<BytePermit> {
        if let Some(permit) = self.budget.try_acquire(bytes) {
            return Some(permit);
        }
        let _place = self.queue_places.try_acquire().ok()?;
        tokio::time::timeout(self.limits.max_wait.min(time_limit), self.budget.acquire(bytes)).await.ok()
    }
}

/// Reads the whole body, once there is memory for it. Returns its bytes, and the body for the handler.
///
/// A request that waits holds no more than its connection does.
pub(super) async fn read_body(shared: &Shared, body: Body) -> Result<(Bytes, Body), Error> {
    let max_body = shared.settings.load().max_body;
    let too_large = || shared.reject(StatusCode::PAYLOAD_TOO_LARGE, "The body is too large for a request with a key.");
    let size = body.size_hint();
    if size.lower() > max_body as u64 {
        return Err(too_large());
    }
    let largest = size.upper().unwrap_or(u64::MAX).min(max_body as u64);
    // Slow uploads can use up the memory, and must not hold up the usual, small request.
    let permit = if largest > SMALL_BODY { Some(reserve(shared, largest as usize).await?) } else { None };
    let read = Buffering::new(body, max_body).within(shared.body_timeout()).await;
    match read.shortfall {
        None => {}
        Some(Shortfall::TooLarge) => return Err(too_large()),
        Some(Shortfall::TooSlow) => return Err(shared.reject(StatusCode::REQUEST_TIMEOUT, "The body took too long.")),
        Some(Shortfall::Failed(_)) => return Err(shared.reject(StatusCode::BAD_REQUEST, "The body could not be read.")),
    }
    let data = read.data.clone();
    let mut body = read.into_body();
    if let Some(mut permit) = permit {
        permit.shrink_to(data.len());
        body = Body::new(Counted { body, _permit: permit });
    }
    Ok((data, body))
}

async fn reserve(shared: &Shared, bytes: usize) -> Result<BytePermit, Error> {
    let permit = shared.memory.load_full().reserve(bytes, shared.body_timeout()).await;
    permit.ok_or_else(|| {
        shared.reporter().refuse(Error::refusal(ErrorKind::Idempotency, "idempotency.max_buffered", None))
    })
}

/// A body that counts against the budget until the handler is done with it. From then on the bulkhead bounds its bytes,
/// as it does those of a request with no key.
struct Counted {
    body: Body,
    _permit: BytePermit,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
