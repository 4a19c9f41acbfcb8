//! A call that may become a dead letter. The dead letter layer and the client preset both go through these steps.

use std::time::Duration;

use super::pack::Limits;
use super::pending::{Ending, PendingRecord};
use super::{DeadLetterLayer, Pack, Packing};
use crate::context::journal;
use crate::middleware::BoxFuture;
use crate::receipt::Stored;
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
        let packing = match self.pack.pack(request, limits) {
            Packing::Skipped(request) => return Start::Skipped(request),
            Packing::Started(packing) => packing,
        };
        let keeps_permanent = self.pack.keeps_permanent();
        let opening = PendingRecord::open(self.queue.clone(), settings, packing, time_limit);
        Start::Opening(Box::pin(async move {
            let (request, record) = opening.await;
            (request, RecordedCall { record, keeps_permanent })
        }))
    }
}

pub(crate) struct RecordedCall {
    record: PendingRecord,
    keeps_permanent: bool,
}

impl RecordedCall {
    /// Runs a step of the call itself.
    pub(crate) fn send<R>(&mut self, step: impl FnOnce() -> R) -> R {
        self.record.send(step)
    }

    /// Removes or completes the record. Yields what to tell the caller, if the call failed.
    pub(crate) fn close<Res>(
        self,
        result: &Result<Res, Error>,
        verdict: &Verdict,
    ) -> BoxFuture<'static, Option<Stored>> {
        self.record.journal.close(result, verdict);
        let ending = if verdict.is_success() || (verdict.is_permanent() && !self.keeps_permanent) {
            Ending::Answered
        } else {
            Ending::Failed { parked: verdict.is_permanent(), wait: verdict.wait().unwrap_or_default() }
        };
        Box::pin(self.record.close(ending))
    }
}
