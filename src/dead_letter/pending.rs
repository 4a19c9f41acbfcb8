//! The record of one live call, from before its first attempt until its caller has the result.
//!
//! This is the side that waits for the store, and never for long. [`RecordWriter`] does the writing.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::overwrite::{Overwrite, may_have_taken_effect};
use super::queue::SharedQueue;
use super::storage::{NewRecord, State};
use super::watchdog::stuck;
use super::writer::{Action, Insert, LastWrite, RecordWriter, WriterHandle, no_room};
use super::{Attempt, DeadLetterSettings, Filter, Packed, Resource, Status};
use crate::context::call;
use crate::context::journal::{History, Journal};
use crate::lease::stopped;
use crate::middleware::BoxFuture;
use crate::receipt::{Stored, may_be_kept};
use crate::time::Time;
use crate::{Error, ErrorKind, Receipt, StoreError};

/// A time limit shorter than this does not shorten the wait for the store, which would cost such calls their records.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

pub(super) enum Ending {
    Succeeded,
    /// It failed for good, and is not kept.
    Rejected,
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
    /// Set for a PUT or DELETE.
    overwrite: Option<Overwrite>,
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
        overwrite: Option<Overwrite>,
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
        let max_wait = max_wait(&settings, time_limit);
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
            overwrite,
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
        let prepared = pending.prepare_overwrite().await;
        (prepared.map(|()| request), pending)
    }

    async fn prepare_overwrite(&mut self) -> Result<(), Error> {
        let Some(overwrite) = &mut self.overwrite else { return Ok(()) };
        let deadline = Time::now().plus(self.max_wait);
        match self.record.as_ref().ok().map(|record| record.id.as_str()) {
            Some(id) if self.is_written_ahead => overwrite.prepare_recorded(id, deadline).await,
            id => overwrite.prepare_unrecorded(id, deadline).await,
        }
    }

    /// The resource whose earlier records this call supersedes, if it has not succeeded.
    fn superseded_by_failure(&self) -> Option<Resource> {
        let resource = self.overwrite.as_ref()?.left_to_supersede()?;
        may_have_taken_effect(&self.journal.history()).then_some(resource)
    }

    /// The state in which the call's record is kept.
    fn final_state(&self, parked: bool, wait: Duration) -> State {
        // A later call cannot have superseded a record that was not in the store.
        let superseded = !self.is_written_ahead && self.overwrite.as_ref().is_some_and(Overwrite::is_overtaken);
        let history = self.queue.history(&self.journal, &[]);
        State { parked: parked || superseded, superseded, wait, history, ..State::default() }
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
            Ending::Succeeded => {
                self.remove(self.overwrite.as_ref().and_then(Overwrite::left_to_supersede)).await;
                None
            }
            Ending::Rejected => {
                self.remove(self.superseded_by_failure()).await;
                None
            }
            Ending::Failed { parked, wait } => {
                let state = self.final_state(parked, wait);
                let stored = self.keep(state, Time::now().plus(self.settings.store_timeout)).await;
                self.is_closed = true;
                self.outlives_call = may_be_kept(&stored);
                Some(stored)
            }
        }
    }

    async fn remove(&mut self, supersedes: Option<Resource>) {
        let deadline = Time::now().plus(self.max_wait);
        self.is_closed = true;
        let Some(writer) = self.writer.take() else { return };
        _ = writer.last_write.send(LastWrite { supersedes, action: Action::Remove });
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
        let supersedes = self.superseded_by_failure();
        let unseen = if self.is_written_ahead { None } else { self.overwrite.take() };
        _ = writer.last_write.send(LastWrite { supersedes, action: Action::Keep { state, insert, unseen } });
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
        let state = self.final_state(false, Duration::ZERO);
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

/// How long the store may hold up a call that has `time_limit`, and has not failed.
pub(super) fn max_wait(settings: &DeadLetterSettings, time_limit: Duration) -> Duration {
    settings.store_timeout.min(time_limit.max(SHORTEST_WAIT))
}

/// If the store cannot say, the request goes ahead.
async fn has_backlog(queue: &SharedQueue, ordering_key: String, deadline: Time) -> bool {
    let filter = Filter::new().queue(&*queue.name).ordering_key(ordering_key).status(Status::Pending);
    match queue.read(deadline, queue.letters.list(&filter, 0, 1)).await {
        Ok(first) => !first.is_empty(),
        Err(error) => {
            queue.report(error);
            false
        }
    }
}
