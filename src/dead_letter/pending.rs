//! The record of one live call.
//!
//! A task of its own, the *keeper*, does all of a record's writes, one after another. So they go on when the call is
//! dropped or stops waiting, and a slow write cannot land after the removal that was meant to follow it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::queue::SharedQueue;
use super::storage::{Lease, NewRecord, State};
use super::{Attempt, Content, DeadLetterSettings, Filter, Packed, Status};
use crate::context::call;
use crate::context::journal::{History, Journal};
use crate::event::EventKind;
use crate::lease::{renew_until, retry_write, stopped, within};
use crate::middleware::BoxFuture;
use crate::receipt::{Stored, may_be_kept};
use crate::{Error, ErrorKind, Receipt, StoreError, StoreErrorKind};

pub(super) enum Ending {
    /// There is nothing to keep.
    Answered,
    Failed {
        parked: bool,
        wait: Duration,
    },
}

pub(super) struct PendingRecord {
    pub(super) journal: Arc<Journal>,
    desk: Arc<SharedQueue>,
    store_timeout: Duration,
    /// The line to the keeper, or why the request cannot be kept.
    line: Option<Result<Line, StoreError>>,
    /// Set once the record is known to have been written ahead.
    written: Option<Receipt>,
    sent: bool,
    /// The record would be redriven if the call were dropped now.
    outlives_call: bool,
}

struct Line {
    ending: oneshot::Sender<Ending>,
    stored: oneshot::Receiver<Option<Stored>>,
}

impl PendingRecord {
    /// Copies the request and writes it ahead. Yields a refusal in its place if it must wait behind other records.
    pub(super) async fn open<Req>(
        desk: Arc<SharedQueue>,
        settings: Arc<DeadLetterSettings>,
        packing: BoxFuture<'static, Packed<Req>>,
    ) -> (Result<Req, Error>, Self) {
        desk.watch_depth();
        let Packed { request, content, flaw } = packing.await;
        let journal = Journal::new(content.protocol, None, History::default());
        let ordering_key = content.ordering_key.clone().filter(|_| settings.ordered);
        let store_timeout = settings.store_timeout;
        let mut custody =
            Self { journal, desk, store_timeout, line: None, written: None, sent: false, outlives_call: false };

        let before_sending = async {
            let is_behind = has_backlog(&custody.desk, ordering_key).await;
            match flaw.clone() {
                Some(flaw) => custody.line = Some(Err(flaw)),
                None => {
                    custody.start_keeper(content.clone(), settings.clone(), settings.write_ahead && !is_behind).await
                }
            }
            is_behind
        };
        let is_behind = within(store_timeout, before_sending).await.map_err(|error| custody.desk.report(error));
        // The store was too slow to say whether there is a backlog, and may yet be quick enough to keep a failure.
        match flaw {
            _ if custody.line.is_some() => {}
            Some(flaw) => custody.line = Some(Err(flaw)),
            None => custody.start_keeper(content, settings, false).await,
        }
        let refusal = || custody.desk.reporter.refuse(Error::refusal(ErrorKind::Backlog, "dead_letter.ordered", None));
        (if matches!(is_behind, Ok(true)) { Err(refusal()) } else { Ok(request) }, custody)
    }

    async fn start_keeper(&mut self, content: Content, settings: Arc<DeadLetterSettings>, write_ahead: bool) {
        let (id, queue) = (uuid::Uuid::now_v7().to_string(), self.desk.queue.to_string());
        let record = NewRecord { id, queue, max_records: settings.max_records, content };
        self.outlives_call = settings.write_ahead;
        let keeper = Keeper { desk: Arc::clone(&self.desk), journal: Arc::clone(&self.journal), settings, record };
        let ((tell_written, written), (ending, ended), (tell_stored, stored)) =
            (oneshot::channel(), oneshot::channel(), oneshot::channel());
        self.line = Some(Ok(Line { ending, stored }));
        let tell_written = write_ahead.then_some(tell_written);
        call::spawn(async move { drop(tell_stored.send(keeper.run(tell_written, ended).await)) });
        self.written = written.await.ok();
        self.outlives_call &= !write_ahead || self.written.is_some();
    }

    /// Runs a step of the call itself.
    pub(super) fn send<R>(&mut self, step: impl FnOnce() -> R) -> R {
        self.sent = true;
        self.journal.enter(step)
    }

    /// Removes or completes the record. Yields what to tell the caller, if the call failed.
    pub(super) async fn close(mut self, ending: Ending) -> Option<Stored> {
        let failed = matches!(ending, Ending::Failed { .. });
        let line = match self.line.take()? {
            Ok(line) => line,
            Err(flaw) => return failed.then(|| Err(self.desk.report(flaw))),
        };
        self.outlives_call = failed;
        drop(line.ending.send(ending));
        // A success waits for the removal too: a process that ended first would leave the record to be sent again.
        if !failed && self.written.is_none() {
            return None;
        }
        let stored = match within(self.store_timeout, line.stored).await.and_then(|stored| stored.map_err(stopped)) {
            Ok(stored) => stored,
            Err(error) => Some(self.written.take().ok_or(self.desk.report(error))).filter(|_| failed),
        };
        self.outlives_call = stored.as_ref().is_some_and(may_be_kept);
        stored
    }
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        if self.line.is_some() {
            self.journal.push(Attempt::new("the caller dropped the call", self.sent));
        }
        // Here, because a handler that runs out of time is dropped before its call can return a receipt.
        if self.outlives_call {
            call::mark_dead_lettered();
        }
    }
}

/// If the store cannot say, the request goes ahead.
async fn has_backlog(desk: &SharedQueue, ordering_key: Option<String>) -> bool {
    let Some(key) = ordering_key else { return false };
    let filter = Filter::new().queue(&*desk.queue).ordering_key(key).status(Status::Pending);
    desk.letters.list(&filter, 0, 1).await.map_err(|error| desk.report(error)).is_ok_and(|first| !first.is_empty())
}

struct Keeper {
    desk: Arc<SharedQueue>,
    journal: Arc<Journal>,
    settings: Arc<DeadLetterSettings>,
    record: NewRecord,
}

impl Keeper {
    async fn run(
        self,
        write_ahead: Option<oneshot::Sender<Receipt>>,
        ended: oneshot::Receiver<Ending>,
    ) -> Option<Stored> {
        let (letters, length) = (&self.desk.letters, self.settings.lease);
        let lease = Lease { id: self.record.id.clone(), revision: 0 };
        let (tried, mut written) = (write_ahead.is_some(), false);
        if let Some(tell) = write_ahead {
            let history = History { attempts: Vec::new(), may_have_run: true };
            match letters.insert(&self.record, &State { in_flight: Some(length), history, ..State::default() }).await {
                Ok(true) => (written, _) = (true, tell.send(self.receipt(false))),
                failure => drop(self.desk.report(failure.err().unwrap_or_else(|| self.full()))),
            }
        }
        let ending =
            if written { renew_until(length, ended, || letters.renew(&lease, length)).await } else { ended.await.ok() };
        let (parked, wait) = match ending {
            Some(Ending::Failed { parked, wait }) => (parked, wait),
            None if self.settings.write_ahead => (false, Duration::ZERO),
            // A write that failed may have landed all the same.
            Some(Ending::Answered) if tried => {
                drop(retry_write(|| letters.remove(&lease.id)).await.map_err(|error| self.desk.report(error)));
                return None;
            }
            Some(Ending::Answered) | None => return None,
        };
        let state = State { parked, wait, history: self.journal.history(), ..State::default() };
        let stored = self.store(&lease, &state, written).await.map_err(|error| self.desk.report(error));
        // What was written ahead becomes pending by itself when its lease ends.
        let stored = stored.or_else(|error| match error.kind() {
            StoreErrorKind::Unavailable | StoreErrorKind::Timeout if written => Ok(self.receipt(false)),
            _ => Err(error),
        });
        stored.iter().for_each(|receipt| self.desk.reporter.emit(EventKind::DeadLettered { receipt: receipt.clone() }));
        Some(stored)
    }

    async fn store(&self, lease: &Lease, state: &State, written: bool) -> Stored {
        let letters = &self.desk.letters;
        if written && state.parked && self.desk.stats().await?.parked >= self.record.max_records.into() {
            return letters.remove(&lease.id).await.and(Err(self.full()));
        }
        let kept = if written {
            // If the lease ran out and a redrive has the record, its fate is in good hands.
            letters.settle(lease, state).await.map(|_| true)?
        } else {
            letters.insert(&self.record, state).await? || letters.settle(lease, state).await?
        };
        if kept { Ok(self.receipt(state.parked)) } else { Err(self.full()) }
    }

    fn receipt(&self, parked: bool) -> Receipt {
        Receipt { id: self.record.id.as_str().into(), parked }
    }

    fn full(&self) -> StoreError {
        let most = self.record.max_records;
        StoreError::new(StoreErrorKind::Full, format!("the queue is full: dead_letter.max_records is {most}"))
    }
}
