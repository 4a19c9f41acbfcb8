//! The claim on a key, for as long as its handler runs.
//!
//! A task of its own does all of a claim's writes, one after another. So a slow store does not stall the handler, and
//! a claim that lands after its request has given up is freed again.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::layer::Shared;
use super::storage::{Claim, Holder, StoredResponse};
use crate::StoreError;
use crate::context::call;
use crate::lease::{hold, insist, stopped, within};

pub(super) enum Ending {
    /// The request may be sent again, and will run.
    Free,
    Done(Option<StoredResponse>),
}

/// If it is dropped, nobody knows how far the handler got, so the key stays claimed until the lease ends.
pub(super) struct Claimed {
    ending: oneshot::Sender<Ending>,
    written: oneshot::Receiver<()>,
}

impl Claimed {
    pub(super) async fn end(self, ending: Ending, shared: &Shared) {
        drop(self.ending.send(ending));
        drop(within(shared.settings.load().store_timeout, self.written).await.map_err(|error| shared.report(error)));
    }
}

/// Claims the key, or finds who has.
pub(super) async fn claim(shared: &Arc<Shared>, claim: Claim) -> Result<Result<Claimed, Holder>, StoreError> {
    let (keeper, settings, (tell, told)) = (Arc::clone(shared), shared.settings.load_full(), oneshot::channel());
    let store_timeout = settings.store_timeout;
    call::spawn(async move {
        let keys = &keeper.keys.0;
        let ((ending, ended), (_tell_written, written)) = (oneshot::channel(), oneshot::channel());
        let outcome = keys.claim(&claim, settings.lease).await;
        let ending = match outcome {
            Ok(Some(holder)) => return drop(tell.send(Ok(Err(holder)))),
            // The write may have landed all the same.
            Err(error) => return drop((tell.send(Err(error)), keys.free(&claim).await)),
            Ok(None) if tell.send(Ok(Ok(Claimed { ending, written }))).is_err() => Some(Ending::Free),
            Ok(None) => hold(settings.lease, ended, || keys.renew(&claim, settings.lease)).await,
        };
        let outcome = match &ending {
            Some(Ending::Free) => insist(|| keys.free(&claim)).await,
            Some(Ending::Done(response)) => insist(|| keys.finish(&claim, response.as_ref(), settings.ttl)).await,
            None => Ok(()),
        };
        drop(outcome.map_err(|error| keeper.report(error)));
    });
    within(store_timeout, told).await?.map_err(stopped)?
}
