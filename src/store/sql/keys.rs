//! Idempotency keys in SQL.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::{Binder, Engine, Row, Sql, Statement};
use crate::StoreError;
use crate::http::idempotency::storage::{Claim, ExistingKey, Keys, StoredResponse};
use crate::lease::StoreFuture;
use crate::time::Time;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_STEP: usize = 500;

impl<E: Engine> Keys for Sql<E> {
    /// Part of the stored format. Each part follows its length, so that no two lists run together alike.
    fn digest(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hash.finalize().to_vec()
    }

    fn claim<'a>(&'a self, claim: &'a Claim, lease: Duration) -> StoreFuture<'a, Option<ExistingKey>> {
        self.sweep_if_due();
        let take = move |bind: &Binder| {
            let id = bind.bytes(&claim.id);
            let fingerprint = bind.bytes(&claim.fingerprint);
            let owner = bind.label(&*owner_column(claim));
            let now = bind.now();
            let until = bind.after(lease);
            format!(
                "INSERT INTO seawall_keys (id, fingerprint, owner, expires_at) VALUES ({id}, {fingerprint}, {owner}, {until})
                 ON CONFLICT (id) DO UPDATE
                 SET fingerprint = {fingerprint}, owner = {owner}, expires_at = {until}, done = 0, head = NULL, body = NULL
                 WHERE seawall_keys.expires_at <= {now} RETURNING done"
            )
        };
        Box::pin(async move {
            if self.change(take).await? {
                return Ok(None);
            }
            let rows =
                self.read(|bind| format!("SELECT * FROM seawall_keys WHERE id = {}", bind.bytes(&claim.id))).await?;
            match rows.first() {
                Some(row) => existing_key(&**row).map(Some),
                // It was freed in between. The caller is told to try again, as it would have been a moment ago.
                None => Ok(Some(ExistingKey {
                    fingerprint: claim.fingerprint.clone(),
                    hosts: Vec::new(),
                    is_done: false,
                    response: None,
                })),
            }
        })
    }

    fn renew<'a>(&'a self, claim: &'a Claim, lease: Duration) -> StoreFuture<'a, ()> {
        self.execute(|bind| {
            format!("UPDATE seawall_keys SET expires_at = {} WHERE {}", bind.after(lease), owned(bind, claim))
        })
    }

    fn finish<'a>(
        &'a self,
        claim: &'a Claim,
        response: Option<&'a StoredResponse>,
        ttl: Duration,
    ) -> StoreFuture<'a, ()> {
        self.execute(|bind| {
            let head = bind.shared_bytes(response.map(|response| response.head.clone().into()));
            let body = bind.shared_bytes(response.map(|response| response.body.clone()));
            let until = bind.after(ttl);
            let owned = owned(bind, claim);
            format!(
                "UPDATE seawall_keys SET done = 1, head = {head}, body = {body}, expires_at = {until} WHERE {owned}"
            )
        })
    }

    fn free<'a>(&'a self, claim: &'a Claim) -> StoreFuture<'a, ()> {
        self.execute(|bind| format!("DELETE FROM seawall_keys WHERE {}", owned(bind, claim)))
    }
}

impl<E: Engine> Sql<E> {
    /// Removes expired keys in the background. They count as absent either way, so a failure can wait for next time.
    pub(super) fn sweep_if_due(&self) {
        let now = Time::now();
        if now < self.next_sweep.load() {
            return;
        }
        self.next_sweep.store(now.plus(SWEEP_INTERVAL));
        let sweep = |bind: &Binder| {
            let expired = format!("expires_at <= {}", bind.now());
            format!(
                "DELETE FROM seawall_keys
                 WHERE {expired} AND id IN (SELECT id FROM seawall_keys WHERE {expired} LIMIT {SWEEP_STEP}) RETURNING done"
            )
        };
        let engine = Arc::clone(&self.engine);
        tokio::spawn(async move {
            while engine.write(Statement::new(E::NOW, sweep)).await.is_ok_and(|rows| rows.len() == SWEEP_STEP) {}
        });
    }
}

/// Part of the stored format: the claim's owner, and then the digests of its hosts, with spaces between.
///
/// Releases that know nothing of hosts never read this column of another's claim, so they can share the store.
fn owner_column(claim: &Claim) -> String {
    let mut words = vec![claim.owner.clone()];
    words.extend(claim.hosts.iter().map(|host| BASE64_STANDARD.encode(host)));
    words.join(" ")
}

fn hosts_in(owner_column: &str) -> Vec<Vec<u8>> {
    // A damaged digest matches no host.
    owner_column.split(' ').skip(1).map(|host| BASE64_STANDARD.decode(host).unwrap_or_default()).collect()
}

fn owned(bind: &Binder, claim: &Claim) -> String {
    format!("id = {} AND owner = {} AND done = 0", bind.bytes(&claim.id), bind.label(&*owner_column(claim)))
}

fn existing_key(row: &(dyn Row + 'static)) -> Result<ExistingKey, StoreError> {
    let body = row.bytes("body")?.unwrap_or_default().into();
    Ok(ExistingKey {
        fingerprint: row.bytes("fingerprint")?.unwrap_or_default(),
        hosts: hosts_in(&row.text("owner")?.unwrap_or_default()),
        is_done: row.flag("done")?,
        response: row.bytes("head")?.map(|head| StoredResponse { head, body }),
    })
}
