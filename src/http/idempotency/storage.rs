//! What idempotency keys need of a database.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::drain::Drains;
use crate::lease::StoreFuture;
use crate::middleware::macros::opaque_debug;

/// The idempotency keys in a store. Made by `Store::idempotency_keys`.
#[derive(Clone)]
pub struct KeyStore(pub(crate) Arc<dyn Keys>);

opaque_debug!(KeyStore);

/// Each method is atomic, and what it writes is durable when it returns.
pub(crate) trait Keys: Drains + Send + Sync {
    /// A collision-resistant digest. Only digests of callers, keys and requests are stored.
    fn digest(&self, parts: &[&[u8]]) -> Vec<u8>;

    /// Takes the key if it is new or has expired, and otherwise returns what it holds.
    fn claim<'a>(&'a self, claim: &'a Claim, lease: Duration) -> StoreFuture<'a, Option<ExistingKey>>;

    /// This and the next two change nothing once the claim has passed to another owner.
    fn renew<'a>(&'a self, claim: &'a Claim, lease: Duration) -> StoreFuture<'a, ()>;

    fn finish<'a>(
        &'a self,
        claim: &'a Claim,
        response: Option<&'a StoredResponse>,
        ttl: Duration,
    ) -> StoreFuture<'a, ()>;

    fn free<'a>(&'a self, claim: &'a Claim) -> StoreFuture<'a, ()>;
}

#[derive(Clone)]
pub(crate) struct Claim {
    /// Of the caller, method, path and key.
    pub(crate) id: Vec<u8>,
    /// Of the query and body.
    pub(crate) fingerprint: Vec<u8>,
    /// The digests of the names of the host that the request is for.
    pub(crate) hosts: Vec<Vec<u8>>,
    pub(crate) owner: String,
}

/// What the store holds of the request that came first with a key.
pub(crate) struct ExistingKey {
    pub(crate) fingerprint: Vec<u8>,
    /// Empty if it was stored without them, and so matches any host.
    pub(crate) hosts: Vec<Vec<u8>>,
    pub(crate) is_done: bool,
    pub(crate) response: Option<StoredResponse>,
}

pub(crate) struct StoredResponse {
    pub(crate) head: Vec<u8>,
    pub(crate) body: Bytes,
}
