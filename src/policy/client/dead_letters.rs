//! Enqueueing and withdrawing through a client policy.

use http::Request;

use super::ClientLayer;
use crate::dead_letter::{Enqueue, Withdraw};
use crate::http::Target;
use crate::policy::config::NO_STORE;
use crate::{BoxError, StoreError, StoreErrorKind};

impl ClientLayer {
    /// Stores `request` in this policy's queue without sending it. A [redrive](Self::redrive) delivers it.
    ///
    /// ```
    /// # async fn example(webhooks: seawall::ClientLayer) -> Result<(), seawall::BoxError> {
    /// use std::time::Duration;
    /// use seawall::{Body, CallOptions};
    ///
    /// let request = http::Request::post("https://customer.example.com/hooks")
    ///     .extension(CallOptions::new().repeatable(true))
    ///     .body(Body::from(r#"{"event":"paid","invoice":42}"#))?;
    /// let enqueued = webhooks.enqueue(request).dedup_key("invoice-42-paid", Duration::from_secs(24 * 3600)).await?;
    /// println!("it will be sent as {}", enqueued.id());
    /// # Ok(()) }
    /// ```
    ///
    /// It needs a store, and works for any method and whether or not `dead_letter.enabled` is set. The request is stored
    /// without its credentials. One that is not [repeatable](crate::http#what-a-result-means) is parked after a failure
    /// in which it may have run. Convert a request of reqwest's with `http::Request::try_from`.
    pub fn enqueue<B>(&self, mut request: Request<B>) -> Enqueue
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        if let Some(rule) = self.router.linked.first_match(request.method(), Target::Uri(request.uri())) {
            rule.rules(self.policy.http.load()).mark_local_keys(&mut request);
        }
        match &self.policy.dead_letter {
            Some(dead_letter) => dead_letter.enqueue(request),
            None => Enqueue::failed(no_store()),
        }
    }

    /// Removes the record `id` from this policy's queue, if it has certainly never run.
    pub fn withdraw(&self, id: &str) -> Withdraw {
        match &self.policy.dead_letter {
            Some(dead_letter) => dead_letter.withdraw(id),
            None => Withdraw::failed(no_store()),
        }
    }
}

fn no_store() -> StoreError {
    StoreError::new(StoreErrorKind::BadUrl, format!("a queue {NO_STORE}"))
}
