//! Holding a row of the store for as long as a call runs.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::middleware::BoxFuture;
use crate::time::pretty;
use crate::{StoreError, StoreErrorKind};

pub(crate) type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Renews a lease of `length` until `ending` is sent or dropped. Two renewals may fail before it runs out.
pub(crate) async fn renew_until<'a, T>(
    length: Duration,
    mut ending: oneshot::Receiver<T>,
    renew: impl Fn() -> StoreFuture<'a, ()>,
) -> Option<T> {
    loop {
        match timeout(length / 4, &mut ending).await {
            Ok(ending) => return ending.ok(),
            // A renewal that fails is made up for by the next.
            Err(_) => _ = timeout(length / 4, renew()).await,
        }
    }
}

/// Tries a write for a few seconds. It is for those whose loss would let a request run again.
pub(crate) async fn retry_write<'a, T>(write: impl Fn() -> StoreFuture<'a, T>) -> Result<T, StoreError> {
    for millis in [100, 400, 1600, 3200] {
        match write().await {
            Ok(written) => return Ok(written),
            Err(_) => sleep(Duration::from_millis(millis)).await,
        }
    }
    write().await
}

/// Waits at most `limit` for the store's answer.
pub(crate) async fn within<T>(limit: Duration, answer: impl Future<Output = T>) -> Result<T, StoreError> {
    let late = |_| StoreError::new(StoreErrorKind::Timeout, format!("the store did not answer in {}", pretty(limit)));
    timeout(limit, answer).await.map_err(late)
}

/// The error for a task of the store's that ended without an answer.
pub(crate) fn stopped<E>(_: E) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, "the runtime that served the store has shut down")
}
