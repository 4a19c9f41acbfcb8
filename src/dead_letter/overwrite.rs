//! Keeps a stored PUT or DELETE from undoing a later one.
//!
//! Such requests *overwrite* a [`Resource`], and have an order: by when they were made, or for a delayed one by when it
//! is due. Two rules keep to that order, in any number of processes:
//!
//! - One that may have taken effect *supersedes* the earlier records of its resource, which parks them for good.
//! - Nothing is sent beside a redrive of the same resource. Each side takes its lease first and looks for the other
//!   afterwards, so at least one of them sees the other. A redrive then gives its record back, and a live call waits.
//!
//! A live call that has no record has no lease either, so it supersedes the earlier records before it is sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::queue::SharedQueue;
use super::storage::{Place, Rivals};
use super::{Attempt, SUPERSEDED};
use crate::context::journal::History;
use crate::drain::Work;
use crate::event::EventKind;
use crate::sync::Mutex;
use crate::time::Time;
use crate::{Error, ErrorKind, StoreError};

/// How often a live call looks whether a redrive of its resource has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often a store that has failed is asked again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A reading of the store's clock that takes longer than this is too vague to put a call in order.
const SLOWEST_CLOCK_READING: Duration = Duration::from_millis(500);
/// The most resources whose overwrites are remembered while the store is down.
const MAX_UNREPORTED: usize = 100_000;

/// What a PUT or DELETE overwrites, within one queue.
#[derive(Clone, PartialEq, Eq, Hash)]
#[expect(missing_debug_implementations, reason = "not nameable outside the crate")]
pub struct Resource {
    pub(crate) tenant: Option<String>,
    pub(crate) url: String,
}

/// What this process knows of its live overwrites, and the store does not.
#[derive(Default)]
pub(super) struct Overwrites(Mutex<Known>);

#[derive(Default)]
struct Known {
    started: u64,
    /// The number of each resource's latest call, while that call runs.
    latest: HashMap<Resource, u64>,
    /// The calls that went ahead although the store could not be told of them.
    unreported: HashMap<Resource, Unreported>,
    is_reporting: bool,
}

#[derive(Clone, PartialEq)]
struct Unreported {
    made_at: Time,
    /// The call's own record, which may yet be written.
    record_id: Option<String>,
}

impl Overwrites {
    /// Whether the records of `resource` are about to be superseded.
    pub(super) fn is_unreported(&self, resource: &Resource) -> bool {
        self.0.lock().unreported.contains_key(resource)
    }
}

/// One live PUT or DELETE.
pub(super) struct Overwrite {
    queue: Arc<SharedQueue>,
    resource: Resource,
    number: u64,
    /// It has earlier records to supersede, once it may have taken effect.
    has_earlier: bool,
}

impl Overwrite {
    pub(super) fn start(queue: Arc<SharedQueue>, resource: Resource) -> Self {
        let number = {
            let mut known = queue.overwrites.0.lock();
            known.started += 1;
            let number = known.started;
            known.latest.insert(resource.clone(), number);
            number
        };
        Self { queue, resource, number, has_earlier: false }
    }

    /// Whether this process has begun a later call to the same resource.
    pub(super) fn is_overtaken(&self) -> bool {
        self.queue.overwrites.0.lock().latest.get(&self.resource) != Some(&self.number)
    }

    /// The resource, if it may have earlier records that are not superseded yet.
    pub(super) fn left_to_supersede(&self) -> Option<Resource> {
        self.has_earlier.then(|| self.resource.clone())
    }

    /// Readies a call whose record `id` is written ahead. Fails if it must not be sent.
    pub(super) async fn prepare_recorded(&mut self, id: &str, deadline: Time) -> Result<(), Error> {
        match self.rivals(Place::Record(id), deadline).await {
            Ok(rivals) => {
                self.has_earlier = rivals.has_earlier;
                self.wait_for_redrive(rivals, deadline).await
            }
            Err(error) => {
                self.queue.report(error);
                self.has_earlier = true;
                Ok(())
            }
        }
    }

    /// Readies a call that has no record in the store, though `record_id` may get there. Fails if it must not be sent.
    pub(super) async fn prepare_unrecorded(&self, record_id: Option<&str>, deadline: Time) -> Result<(), Error> {
        let made_at = Time::now();
        match self.supersede_now(record_id, deadline).await {
            Ok(rivals) => self.wait_for_redrive(rivals, deadline).await,
            Err(_) => {
                self.report_later(Unreported { made_at, record_id: record_id.map(String::from) });
                Ok(())
            }
        }
    }

    async fn supersede_now(&self, record_id: Option<&str>, deadline: Time) -> Result<Rivals, StoreError> {
        let queue = &self.queue;
        let rivals = self.rivals(Place::Now, deadline).await?;
        if !rivals.has_earlier {
            return Ok(rivals);
        }
        let superseding = supersede(queue, &self.resource, Place::Time { at: rivals.read_at, record_id });
        queue.watchdog.wait(deadline.since(Time::now()), queue.store_timeout(), superseding).await??;
        self.rivals(Place::Now, deadline).await
    }

    async fn wait_for_redrive(&self, mut rivals: Rivals, deadline: Time) -> Result<(), Error> {
        let refuse =
            || self.queue.reporter.refuse(Error::refusal(ErrorKind::Backlog, "dead_letter.store_timeout", None));
        while rivals.is_being_redriven {
            sleep(POLL_INTERVAL).await;
            if Time::now() >= deadline {
                return Err(refuse());
            }
            rivals = self.rivals(Place::Now, deadline).await.map_err(|_| refuse())?;
        }
        Ok(())
    }

    async fn rivals(&self, place: Place<'_>, deadline: Time) -> Result<Rivals, StoreError> {
        self.queue.read(deadline, self.queue.letters.rivals(&self.queue.name, &self.resource, place)).await
    }

    fn report_later(&self, call: Unreported) {
        let mut known = self.queue.overwrites.0.lock();
        if known.unreported.len() < MAX_UNREPORTED || known.unreported.contains_key(&self.resource) {
            known.unreported.insert(self.resource.clone(), call);
        }
        let was_reporting = std::mem::replace(&mut known.is_reporting, true);
        drop(known);
        if !was_reporting {
            let work = self.queue.letters.drain().track(Work::DeadLetter, &self.queue.reporter);
            let queue = Arc::clone(&self.queue);
            tokio::spawn(async move {
                report_all(&queue).await;
                drop(work);
            });
        }
    }
}

impl Drop for Overwrite {
    fn drop(&mut self) {
        let mut known = self.queue.overwrites.0.lock();
        if known.latest.get(&self.resource) == Some(&self.number) {
            known.latest.remove(&self.resource);
        }
    }
}

/// Tells the store of the calls that it has missed, as soon as it is back.
async fn report_all(queue: &SharedQueue) {
    loop {
        let calls = {
            let mut known = queue.overwrites.0.lock();
            if known.unreported.is_empty() {
                known.is_reporting = false;
                return;
            }
            known.unreported.clone()
        };
        for (resource, call) in calls {
            while !report(queue, &resource, &call).await {
                sleep(RETRY_INTERVAL).await;
            }
            let mut known = queue.overwrites.0.lock();
            if known.unreported.get(&resource) == Some(&call) {
                known.unreported.remove(&resource);
            }
        }
    }
}

/// Returns whether it could.
async fn report(queue: &SharedQueue, resource: &Resource, call: &Unreported) -> bool {
    let asked_at = Time::now();
    let rivals = match queue.letters.rivals(&queue.name, resource, Place::Now).await {
        Ok(rivals) => rivals,
        Err(error) => {
            queue.report(error);
            return false;
        }
    };
    // A store that counts as stuck needs a write to show that it is back.
    if !rivals.has_earlier && !queue.watchdog.is_stuck() {
        return true;
    }
    if Time::now().since(asked_at) > SLOWEST_CLOCK_READING {
        return false;
    }
    let at = rivals.read_at - asked_at.since(call.made_at);
    let place = Place::Time { at, record_id: call.record_id.as_deref() };
    supersede(queue, resource, place).await.map_err(|error| queue.report(error)).is_ok()
}

/// Supersedes the records of `resource` that come before `place`, and reports those that are parked by it.
pub(super) async fn supersede(queue: &SharedQueue, resource: &Resource, place: Place<'_>) -> Result<(), StoreError> {
    for id in queue.watchdog.observe(queue.letters.supersede(&queue.name, resource, place)).await? {
        queue.reporter.emit(EventKind::Parked { id, status: None, outcome: SUPERSEDED.to_owned() });
    }
    Ok(())
}

/// Whether a resource may be as these attempts asked for.
pub(super) fn may_have_taken_effect(history: &History) -> bool {
    let may_have = |attempt: &Attempt| match attempt.status {
        // The caller of a DELETE takes these to mean that it has got its wish.
        Some(404 | 410) => true,
        // A 503 leaves its request stored, so even if it has run, it is sent again after the earlier ones.
        Some(400..=499 | 503) => false,
        _ => attempt.may_have_run,
    };
    history.attempts.iter().any(may_have)
}
