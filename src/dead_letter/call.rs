//! A call that may become a dead letter. The dead letter layer and the client preset both go through these steps.

use std::time::Duration;

use super::overwrite::Overwrite;
use super::pack::Limits;
use super::pending::{Ending, PendingRecord, max_wait};
use super::{DeadLetterLayer, Pack, Packing};
use crate::context::journal;
use crate::middleware::BoxFuture;
use crate::receipt::Stored;
use crate::time::Time;
use crate::{Error, Verdict};

/// Yields the request once its record is written ahead, or a refusal if it must wait behind other records.
pub(crate) type Opening<Req> = BoxFuture<'static, (Result<Req, Error>, RecordedCall)>;

/// What becomes of a request at first.
pub(crate) enum Start<Req> {
    /// It is not one to keep.
    Skipped(Req),
    Opening(Opening<Req>),
}

impl<P, C> DeadLetterLayer<P, C> {
    /// `time_limit` is the call's own, if the caller knows it. It shortens the wait for the store.
    pub(crate) fn start<Req>(&self, request: Req, time_limit: Duration) -> Start<P::Request>
    where
        P: Pack<Req>,
    {
        let settings = self.queue.settings.load_full();
        let is_own_redrive = journal::redriven_from(P::PROTOCOL).is_some_and(|queue| queue == self.queue.name);
        let limits = (settings.enabled && !is_own_redrive).then_some(Limits(&settings));
        let overwrite = self.pack.resource(&request).map(|resource| Overwrite::start(self.queue.clone(), resource));
        let keeps_permanent = self.pack.keeps_permanent();
        match (self.pack.pack(request, limits), overwrite) {
            (Packing::Skipped(request), None) => Start::Skipped(request),
            // It is not kept, but the records that it would be undone by must still give way to it.
            (Packing::Skipped(request), Some(overwrite)) => Start::Opening(Box::pin(async move {
                let deadline = Time::now().plus(max_wait(&settings, time_limit));
                let prepared = overwrite.prepare_unrecorded(None, deadline).await;
                (prepared.map(|()| request), RecordedCall { record: None, keeps_permanent })
            })),
            (Packing::Started(packing), overwrite) => {
                let opening = PendingRecord::open(self.queue.clone(), settings, packing, overwrite, time_limit);
                Start::Opening(Box::pin(async move {
                    let (request, record) = opening.await;
                    (request, RecordedCall { record: Some(record), keeps_permanent })
                }))
            }
        }
    }
}

pub(crate) struct RecordedCall {
    /// `None` for a PUT or DELETE that is not one to keep.
    record: Option<PendingRecord>,
    keeps_permanent: bool,
}

impl RecordedCall {
    /// Runs a step of the call itself.
    pub(crate) fn send<R>(&mut self, step: impl FnOnce() -> R) -> R {
        match &mut self.record {
            Some(record) => record.send(step),
            None => step(),
        }
    }

    /// Removes or completes the record. Yields what to tell the caller, if the call failed.
    pub(crate) fn close<Res>(
        self,
        result: &Result<Res, Error>,
        verdict: &Verdict,
    ) -> BoxFuture<'static, Option<Stored>> {
        let Some(record) = self.record else { return Box::pin(std::future::ready(None)) };
        record.journal.close(result, verdict);
        let ending = if verdict.is_success() {
            Ending::Succeeded
        } else if verdict.is_permanent() && !self.keeps_permanent {
            Ending::Rejected
        } else {
            Ending::Failed { parked: verdict.is_permanent(), wait: verdict.wait().unwrap_or_default() }
        };
        Box::pin(record.close(ending))
    }
}
