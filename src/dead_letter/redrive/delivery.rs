//! Sends one leased record, and writes down what came of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Fate, Redrive, Sent};
use crate::context::journal::Journal;
use crate::dead_letter::queue::SharedQueue;
use crate::dead_letter::storage::{Lease, State};
use crate::dead_letter::{Attempt, Letter, Status};
use crate::event::EventKind;
use crate::lease::{renew_until, retry_write, stopped};
use crate::random;
use crate::time::scale;
use crate::{Error, StoreError, Verdict};

/// How long servers commonly remember an idempotency key.
const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Also caps a wait hint, so that an absurd one cannot bury a record.
const MAX_BACKOFF: Duration = Duration::from_secs(3600);
const UNAUTHORIZED: u16 = 401;

pub(super) struct Delivered {
    pub(super) letter: Letter,
    pub(super) fate: Fate,
    /// Other records for the same peer would fare no better now.
    pub(super) holds_target: bool,
}

pub(super) fn is_stale(letter: &Letter) -> bool {
    letter.content.keyed && letter.may_have_run() && letter.age > KEY_LIFETIME
}

pub(super) async fn deliver<Req>(
    redrive: Arc<Redrive<Req>>,
    letter: Letter,
    lease: Lease,
) -> Result<Delivered, StoreError> {
    let desk = &redrive.desk;
    let journal = Journal::new(redrive.protocol, Some(Arc::clone(&desk.queue)), letter.history.clone());
    let (tell, ended) = oneshot::channel();
    let (was_parked, redrives) = (letter.status == Status::Parked, letter.redrives);
    let interval = redrive.options.interval;
    let keeper =
        Keeper { desk: Arc::clone(desk), journal: Arc::clone(&journal), lease, was_parked, redrives, interval };
    // In a task of its own, so that a run which is dropped gives its records back at once.
    let keeper = tokio::spawn(keeper.run(ended));

    if is_stale(&letter) {
        desk.reporter.emit(EventKind::StaleKey { id: letter.id.clone(), age: letter.age });
    }
    let sent = send(&redrive, &letter, journal).await;
    let holds_target = sent.refused || sent.verdict.wait().is_some();
    drop(tell.send(sent));
    Ok(Delivered { letter, fate: keeper.await.map_err(stopped)??, holds_target })
}

async fn send<Req>(redrive: &Redrive<Req>, letter: &Letter, journal: Arc<Journal>) -> Sent {
    let unsent = |outcome: String, verdict: Verdict| {
        journal.push(Attempt::new(&outcome, false));
        Sent { verdict, refused: !verdict.is_permanent() }
    };
    // A record that kills its process is never settled, and would otherwise be sent for ever.
    if letter.is_abandoned
        && letter.status != Status::Parked
        && letter.redrives >= redrive.desk.settings.load().max_redrives
    {
        return unsent("the process that last redrove it did not finish".into(), Verdict::permanent());
    }
    let mut request = match (redrive.unpack)(letter) {
        Ok(request) => request,
        Err(error) => return unsent(format!("the record cannot be read: {error}"), Verdict::permanent()),
    };
    for hook in &redrive.hooks {
        request = match hook(letter, request).await.map_err(|error| Error::from(error).summary()) {
            Ok(request) => request,
            Err(error) => return unsent(format!("no fresh credentials: {error}"), Verdict::deferred()),
        };
    }
    (redrive.send)(request, journal).await
}

struct Keeper {
    desk: Arc<SharedQueue>,
    journal: Arc<Journal>,
    lease: Lease,
    was_parked: bool,
    /// Those before this one.
    redrives: u32,
    interval: Duration,
}

impl Keeper {
    async fn run(self, ended: oneshot::Receiver<Sent>) -> Result<Fate, StoreError> {
        let (letters, settings, id) = (&self.desk.letters, self.desk.settings.load_full(), self.lease.id.clone());
        let sent = renew_until(settings.lease, ended, || letters.renew(&self.lease, settings.lease)).await;
        let Sent { verdict, refused } = sent.unwrap_or_else(|| {
            self.journal.push(Attempt::new("the redrive was cancelled", true));
            Sent { verdict: Verdict::deferred(), refused: false }
        });
        if verdict.is_success() {
            retry_write(|| letters.remove(&id)).await?;
            self.desk.reporter.emit(EventKind::Reprocessed { id });
            return Ok(Fate::Delivered);
        }
        // A wrong token says nothing about the record, and must not park a whole queue.
        let counts = !refused && verdict.status != Some(UNAUTHORIZED);
        let redrives = self.redrives.saturating_add(counts.into());
        let parks = counts && (verdict.is_permanent() || redrives >= settings.max_redrives);
        let backoff = scale(self.interval, f64::from(self.redrives).exp2()).min(MAX_BACKOFF);
        let state = State {
            in_flight: None,
            parked: parks || self.was_parked,
            redrives,
            history: self.journal.history(),
            wait: verdict.wait().unwrap_or_default().min(MAX_BACKOFF),
            backoff: random::stretch(backoff, backoff, Duration::MAX),
        };
        let parked_now = retry_write(|| letters.settle(&self.lease, &state)).await? && parks && !self.was_parked;
        if parked_now {
            self.desk.reporter.emit(EventKind::Parked { id });
        }
        Ok(match (parked_now, refused) {
            (true, _) => Fate::Parked,
            (false, true) => Fate::Refused,
            (false, false) => Fate::Failed,
        })
    }
}
