//! The record of one live call, from before its first attempt until its caller has the result.
//!
//! This is the side that waits for the store, and never for long. [`RecordWriter`] does the writing.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::queue::SharedQueue;
use super::storage::{NewRecord, State};
use super::watchdog::stuck;
use super::writer::{Insert, LastWrite, RecordWriter, WriterHandle, no_room};
use super::{Attempt, DeadLetterSettings, Filter, Packed, Status};
use crate::context::call;
use crate::context::journal::{History, Journal};
use crate::lease::{stopped, within};
use crate::middleware::BoxFuture;
use crate::receipt::{Stored, may_be_kept};
use crate::time::Time;
use crate::{Error, ErrorKind, Receipt, StoreError};

/// How long a call waits to read from a store that is stuck. SQLite can be read while it is locked.
const READ_TIMEOUT_WHILE_STUCK: Duration = Duration::from_millis(100);

/// A time limit shorter than this does not shorten the wait for the store, which would cost such calls their records.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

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
    queue: Arc<SharedQueue>,
    settings: Arc<DeadLetterSettings>,
    /// How long the store may hold up a call that has not failed.
    max_wait: Duration,
    /// The copy of the request, or why it cannot be kept.
    record: Result<Arc<NewRecord>, StoreError>,
    /// Set from the first write until the last one is ordered.
    writer: Option<WriterHandle>,
    is_written_ahead: bool,
    is_sent: bool,
    /// `close` has dealt with the record, so `drop` need not.
    is_closed: bool,
    /// The record would be redriven if the call were dropped now.
    outlives_call: bool,
}

impl PendingRecord {
    /// Copies the request and writes it ahead. Yields a refusal in its place if it must wait behind other records.
    pub(super) async fn open<Req>(
        queue: Arc<SharedQueue>,
        settings: Arc<DeadLetterSettings>,
        packing: BoxFuture<'static, Packed<Req>>,
        time_limit: Duration,
    ) -> (Result<Req, Error>, Self) {
        queue.watch_depth();
        let Packed { request, content, flaw } = packing.await;
        let journal = Journal::new(content.protocol, None, History::default());
        let ordering_key = content.ordering_key.clone().filter(|_| settings.ordered);
        let record = match flaw {
            None => Ok(Arc::new(NewRecord::new(&queue.name, settings.max_records, content))),
            Some(flaw) => Err(flaw),
        };
        let max_wait = settings.store_timeout.min(time_limit.max(SHORTEST_WAIT));
        let deadline = Time::now().plus(max_wait);
        let is_behind = match ordering_key {
            Some(key) => has_backlog(&queue, key, deadline).await,
            None => false,
        };
        let mut pending = Self {
            journal,
            queue,
            settings,
            max_wait,
            record,
            writer: None,
            is_written_ahead: false,
            is_sent: false,
            is_closed: false,
            outlives_call: false,
        };
        if is_behind {
            let refusal = Error::refusal(ErrorKind::Backlog, "dead_letter.ordered", None);
            return (Err(pending.queue.reporter.refuse(refusal)), pending);
        }
        // Without its record, the call goes ahead all the same.
        if let Err(error) = pending.write_ahead(deadline).await {
            pending.queue.report(error);
        }
        (Ok(request), pending)
    }

    async fn write_ahead(&mut self, deadline: Time) -> Result<(), StoreError> {
        let record = match &self.record {
            Ok(record) if self.settings.write_ahead => Arc::clone(record),
            _ => return Ok(()),
        };
        if !self.queue.watchdog.allows_optional_write() {
            return Err(stuck());
        }
        let insert = self.reserve(&record, deadline).await?;
        let (written_sender, written) = oneshot::channel();
        self.writer = Some(self.new_writer(&record).spawn(Some((insert, written_sender))));
        // If the write fails, the writer reports why.
        self.is_written_ahead = self.wait(deadline, written).await?.is_ok();
        Ok(())
    }

    /// Runs a step of the call itself.
    pub(super) fn send<R>(&mut self, step: impl FnOnce() -> R) -> R {
        self.is_sent = true;
        self.journal.enter(step)
    }

    /// Removes or completes the record. Yields what to tell the caller, if the call failed.
    pub(super) async fn close(mut self, ending: Ending) -> Option<Stored> {
        match ending {
            Ending::Answered => {
                self.remove(Time::now().plus(self.max_wait)).await;
                None
            }
            Ending::Failed { parked, wait } => {
                let history = self.queue.history(&self.journal, &[]);
                let state = State { parked, wait, history, ..State::default() };
                let stored = self.keep(state, Time::now().plus(self.settings.store_timeout)).await;
                self.is_closed = true;
                self.outlives_call = may_be_kept(&stored);
                Some(stored)
            }
        }
    }

    async fn remove(&mut self, deadline: Time) {
        self.is_closed = true;
        let Some(writer) = self.writer.take() else { return };
        _ = writer.last_write.send(LastWrite::Remove);
        // A success waits for the removal: a process that ended first would leave the record to be sent again.
        if self.is_written_ahead
            && let Err(error) = self.wait(deadline, writer.stored).await
        {
            self.queue.report(error);
        }
    }

    async fn keep(&mut self, state: State, deadline: Time) -> Stored {
        let record = self.record.clone().map_err(|flaw| self.queue.report(flaw))?;
        let parked = state.parked;
        let insert = if self.is_written_ahead { None } else { self.reserve(&record, deadline).await.ok() };
        let stored = self.order_keep(&record, state, insert).ok_or_else(|| self.queue.report(no_room()))?;
        match self.wait(deadline, stored).await {
            Ok(stored) => stored.ok().flatten().unwrap_or_else(|| Err(stopped(()))),
            Err(late) => {
                self.queue.report(late.clone());
                // A record that is to be parked gets no receipt yet, since it is removed if there is no room for it.
                if self.is_written_ahead && !parked { Ok(Receipt::new(&record.id, false)) } else { Err(late) }
            }
        }
    }

    /// Has the record kept with `state`. Returns `None` if it certainly will not be.
    fn order_keep(
        &mut self,
        record: &NewRecord,
        state: State,
        insert: Option<Insert>,
    ) -> Option<oneshot::Receiver<Option<Stored>>> {
        self.is_closed = true;
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None if insert.is_some() => self.new_writer(record).spawn(None),
            None => return None,
        };
        self.outlives_call = true;
        _ = writer.last_write.send(LastWrite::Keep { state, insert });
        Some(writer.stored)
    }

    async fn reserve(&self, record: &Arc<NewRecord>, deadline: Time) -> Result<Insert, StoreError> {
        let size = record.content.size();
        let permit = match self.queue.waiting_bytes.try_acquire(size) {
            Some(permit) => permit,
            None => self.wait(deadline, self.queue.waiting_bytes.acquire(size)).await?,
        };
        Ok(Insert { record: Arc::clone(record), _permit: permit })
    }

    async fn wait<T>(&self, deadline: Time, answer: impl Future<Output = T>) -> Result<T, StoreError> {
        self.queue.watchdog.wait(deadline.since(Time::now()), self.settings.store_timeout, answer).await
    }

    fn new_writer(&self, record: &NewRecord) -> RecordWriter {
        RecordWriter::new(Arc::clone(&self.queue), Arc::clone(&self.settings), record.id.clone())
    }

    /// With `write_ahead`, a call that is dropped is kept like one that failed.
    fn keep_dropped_call(&mut self) {
        let Ok(record) = self.record.clone() else { return };
        if !self.settings.write_ahead || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        self.journal.push(Attempt::new("the caller dropped the call", self.is_sent));
        let state = State { history: self.queue.history(&self.journal, &[]), ..State::default() };
        let permit =
            if self.is_written_ahead { None } else { self.queue.waiting_bytes.try_acquire(record.content.size()) };
        let insert = permit.map(|permit| Insert { record: Arc::clone(&record), _permit: permit });
        if self.order_keep(&record, state, insert).is_none() {
            self.queue.report(no_room());
        }
    }
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        if !self.is_closed {
            self.keep_dropped_call();
        }
        // Here, because a handler that runs out of time is dropped before its call can return a receipt.
        if self.outlives_call {
            call::mark_dead_lettered();
        }
    }
}

/// If the store cannot say, the request goes ahead.
async fn has_backlog(queue: &SharedQueue, ordering_key: String, deadline: Time) -> bool {
    let filter = Filter::new().queue(&*queue.name).ordering_key(ordering_key).status(Status::Pending);
    let first = queue.letters.list(&filter, 0, 1);
    let limit = deadline.since(Time::now());
    let first = if queue.watchdog.is_stuck() {
        within(limit.min(READ_TIMEOUT_WHILE_STUCK), first).await
    } else {
        queue.watchdog.wait(limit, queue.settings.load_full().store_timeout, first).await
    };
    match first.and_then(|listed| listed) {
        Ok(first) => !first.is_empty(),
        Err(error) => {
            queue.report(error);
            false
        }
    }
}
