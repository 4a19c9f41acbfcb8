//! The claim on a key, for as long as its handler runs.
//!
//! A task of its own does all of a claim's writes, one after another. So a slow store does not stall the handler, and
//! a claim that lands after its request has given up is freed again.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::IdempotencySettings;
use super::layer::Shared;
use super::storage::{Claim, ExistingKey, StoredResponse};
use crate::StoreError;
use crate::context::call;
use crate::drain::WorkGuard;
use crate::lease::{renew_until, retry_write, stopped, within};

pub(super) enum ClaimOutcome {
    Granted(ClaimGuard),
    /// Another request came first.
    Taken(ExistingKey),
}

pub(super) enum Ending {
    /// The request may be sent again, and will run.
    Free,
    /// The request has run. Duplicates get this response, or 410 if there is none.
    Done(Option<StoredResponse>),
}

/// If the runtime stops and drops it, nobody knows how far the handler got, so the key stays claimed until the lease ends.
pub(super) struct ClaimGuard {
    ending: oneshot::Sender<Ending>,
    /// Closes when the claim's task has made its last write.
    task_ended: oneshot::Receiver<()>,
}

impl ClaimGuard {
    /// Waits for the write, so that a client which repeats the request at once finds the key as it was left.
    pub(super) async fn end(self, ending: Ending, shared: &Shared) {
        _ = self.ending.send(ending);
        let store_timeout = shared.settings.load().store_timeout;
        if let Err(error) = within(store_timeout, self.task_ended).await {
            shared.report(error);
        }
    }
}

/// Claims the key, or finds who has.
pub(super) async fn claim(shared: &Arc<Shared>, claim: Claim, work: WorkGuard) -> Result<ClaimOutcome, StoreError> {
    let settings = shared.settings.load_full();
    let store_timeout = settings.store_timeout;
    let (reply, outcome) = oneshot::channel();
    let writes = write_claim(Arc::clone(shared), settings, claim, reply);
    // This task outlasts the handler, so a drain that waits for it waits for both.
    call::spawn(async move {
        writes.await;
        drop(work);
    });
    within(store_timeout, outcome).await?.map_err(stopped)?
}

async fn write_claim(
    shared: Arc<Shared>,
    settings: Arc<IdempotencySettings>,
    claim: Claim,
    reply: oneshot::Sender<Result<ClaimOutcome, StoreError>>,
) {
    let keys = &shared.keys.0;
    match keys.claim(&claim, settings.lease).await {
        Ok(None) => {}
        Ok(Some(existing)) => {
            _ = reply.send(Ok(ClaimOutcome::Taken(existing)));
            return;
        }
        Err(error) => {
            _ = reply.send(Err(error));
            // The write may have landed all the same.
            _ = keys.free(&claim).await;
            return;
        }
    }

    let (ending, ended) = oneshot::channel();
    let (_task_runs, task_ended) = oneshot::channel();
    let ending = match reply.send(Ok(ClaimOutcome::Granted(ClaimGuard { ending, task_ended }))) {
        Ok(()) => renew_until(settings.lease, ended, || keys.renew(&claim, settings.lease)).await,
        // The request has given up, so its handler never ran.
        Err(_) => Some(Ending::Free),
    };
    let written = match &ending {
        Some(Ending::Free) => retry_write(|| keys.free(&claim)).await,
        Some(Ending::Done(response)) => retry_write(|| keys.finish(&claim, response.as_ref(), settings.ttl)).await,
        None => Ok(()),
    };
    if let Err(error) = written {
        shared.report(error);
    }
}
