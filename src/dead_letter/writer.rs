//! The task that writes the record of one live call.
//!
//! It does all of the record's writes, one after another. So they go on when the call is dropped or stops waiting, and
//! a slow write cannot land after the removal that was meant to follow it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::overwrite::{Overwrite, supersede};
use super::queue::SharedQueue;
use super::storage::{Lease, NewRecord, Place, Settled, State};
use super::{DeadLetterSettings, Resource};
use crate::byte_budget::BytePermit;
use crate::context::call;
use crate::context::journal::History;
use crate::drain::Work;
use crate::event::EventKind;
use crate::lease::{StoreFuture, renew_until, retry_write};
use crate::receipt::Stored;
use crate::{Receipt, StoreError, StoreErrorKind};

/// How often the record of a failure is offered to a store that is stuck or too busy to answer.
const TRIES: u32 = 10;

/// A record that waits for the store. The task holds a request's body only in one of these, so the bodies that outlive
/// their calls are bounded in bytes.
pub(super) struct Insert {
    pub(super) record: Arc<NewRecord>,
    pub(super) _permit: BytePermit,
}

pub(super) struct LastWrite {
    /// The resource whose earlier records are superseded first.
    pub(super) supersedes: Option<Resource>,
    pub(super) action: Action,
}

pub(super) enum Action {
    Remove,
    /// `insert` is for a record that may not have been written ahead.
    Keep {
        state: State,
        insert: Option<Insert>,
        /// Set if later calls to its resource cannot have seen the record.
        unseen: Option<Overwrite>,
    },
}

/// The call's end of the task.
pub(super) struct WriterHandle {
    pub(super) last_write: oneshot::Sender<LastWrite>,
    /// `None` after a removal.
    pub(super) stored: oneshot::Receiver<Option<Stored>>,
}

pub(super) struct RecordWriter {
    queue: Arc<SharedQueue>,
    settings: Arc<DeadLetterSettings>,
    lease: Lease,
}

impl RecordWriter {
    pub(super) fn new(queue: Arc<SharedQueue>, settings: Arc<DeadLetterSettings>, id: String) -> Self {
        Self { queue, settings, lease: Lease { id, revision: 0 } }
    }

    /// Starts the task. With `ahead`, it writes that record first, and says so if it could.
    pub(super) fn spawn(self, ahead: Option<(Insert, oneshot::Sender<()>)>) -> WriterHandle {
        let (last_write, last_write_receiver) = oneshot::channel();
        let (stored_sender, stored) = oneshot::channel();
        let work = self.queue.letters.drain().track(Work::DeadLetter, &self.queue.reporter);
        call::spawn(async move {
            let _work = work;
            let stored = self.run(ahead, last_write_receiver).await;
            _ = stored_sender.send(stored);
        });
        WriterHandle { last_write, stored }
    }

    async fn run(
        self,
        ahead: Option<(Insert, oneshot::Sender<()>)>,
        last_write: oneshot::Receiver<LastWrite>,
    ) -> Option<Stored> {
        let letters = &self.queue.letters;
        let is_written = match ahead {
            Some((insert, written)) => self.write_ahead(insert, written).await,
            None => false,
        };
        let last_write = if is_written {
            renew_until(self.settings.lease, last_write, || letters.renew(&self.lease, self.settings.lease)).await?
        } else {
            last_write.await.ok()?
        };
        if let Some(resource) = &last_write.supersedes
            && let Err(error) = self.supersede_earlier(resource).await
        {
            // The record stays as a crash would leave it, which also keeps the earlier ones from being sent.
            self.queue.report(error);
            return Some(Ok(Receipt::new(&self.lease.id, false)));
        }
        let Action::Keep { state, insert, unseen } = last_write.action else {
            // Also after a write that failed, since it may have landed all the same.
            if let Err(error) =
                self.queue.watchdog.observe(Box::pin(retry_write(|| letters.remove(&self.lease.id)))).await
            {
                self.queue.report(error);
            }
            return None;
        };
        let mut stored = if is_written { self.update(&state).await } else { self.insert(insert, &state).await };
        // A later call may have come and gone while the record waited for the store.
        if let Ok(receipt) = &mut stored
            && unseen.is_some_and(|overwrite| overwrite.is_overtaken())
        {
            match retry_write(|| letters.supersede_record(&self.lease.id)).await {
                Ok(()) => receipt.parked = true,
                Err(error) => _ = self.queue.report(error),
            }
        }
        match &stored {
            Ok(receipt) => self.queue.reporter.emit(EventKind::DeadLettered { receipt: receipt.clone() }),
            Err(error) => _ = self.queue.report(error.clone()),
        }
        Some(stored)
    }

    async fn write_ahead(&self, insert: Insert, written: oneshot::Sender<()>) -> bool {
        // If the process dies, nobody will know whether the request was sent.
        let history = History { attempts: Vec::new(), may_have_run: true };
        let state = State { in_flight: Some(self.settings.lease), history, ..State::default() };
        let error = match self.queue.watchdog.observe(self.queue.letters.insert(&insert.record, &state)).await {
            Ok(true) => {
                _ = written.send(());
                return true;
            }
            Ok(false) => StoreError::full(self.settings.max_records),
            Err(error) => error,
        };
        self.queue.report(error);
        false
    }

    async fn supersede_earlier(&self, resource: &Resource) -> Result<(), StoreError> {
        retry_write(|| Box::pin(supersede(&self.queue, resource, Place::Record(&self.lease.id)))).await
    }

    /// Completes a record that was written ahead.
    async fn update(&self, state: &State) -> Stored {
        let letters = &self.queue.letters;
        let max_records = self.settings.max_records;
        if state.parked && self.queue.stats().await.is_ok_and(|stats| stats.parked >= max_records.into()) {
            letters.remove(&self.lease.id).await?;
            return Err(StoreError::full(max_records));
        }
        match self.retry_while_stuck(|| Box::pin(self.queue.watchdog.observe(letters.settle(&self.lease, state)))).await
        {
            // If the lease had run out and nothing changed, a redrive has the record.
            Ok(settled) => Ok(self.receipt(state, settled)),
            // The record becomes pending by itself when its lease ends.
            Err(error) => {
                self.queue.report(error);
                Ok(Receipt::new(&self.lease.id, false))
            }
        }
    }

    async fn insert(&self, insert: Option<Insert>, state: &State) -> Stored {
        let insert = insert.ok_or_else(no_room)?;
        self.retry_while_stuck(|| Box::pin(self.insert_once(&insert.record, state))).await
    }

    async fn retry_while_stuck<'a, T>(&self, write: impl Fn() -> StoreFuture<'a, T>) -> Result<T, StoreError> {
        for _ in 1..TRIES {
            match write().await {
                Err(error) if error.kind() == StoreErrorKind::Timeout || self.queue.watchdog.is_stuck() => {}
                written => return written,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        write().await
    }

    async fn insert_once(&self, record: &NewRecord, state: &State) -> Stored {
        let letters = &self.queue.letters;
        let is_new = self.queue.watchdog.observe(letters.insert(record, state)).await?;
        // An earlier write that failed may have landed all the same.
        let settled = if is_new { Settled::AsAsked } else { letters.settle(&self.lease, state).await? };
        if settled == Settled::TooLate {
            return Err(StoreError::full(self.settings.max_records));
        }
        Ok(self.receipt(state, settled))
    }

    fn receipt(&self, state: &State, settled: Settled) -> Receipt {
        Receipt::new(&self.lease.id, state.parked || settled == Settled::Superseded)
    }
}

pub(super) fn no_room() -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, "too many bytes are waiting for the store already")
}
