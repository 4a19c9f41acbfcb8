//! Asks the store whether it takes writes: one probe at a time, however many checks are waiting.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout_at;

use crate::sync::Mutex;
use crate::time::Time;
use crate::{Store, StoreErrorKind};

/// How long checks wait, from the start of a probe. Kubernetes gives a check one second by default.
const WAIT: Duration = Duration::from_millis(800);
/// How long a result stands.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A probe that takes longer is given up, so that a dead connection does not hide a store that is back.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct StoreProbe {
    latest: Mutex<Option<Probe>>,
}

#[derive(Clone)]
struct Probe {
    started: Time,
    /// `None` while it runs.
    outcome: watch::Receiver<Option<Outcome>>,
}

#[derive(Clone, Copy)]
struct Outcome {
    result: Result<(), StoreErrorKind>,
    ended: Time,
}

impl StoreProbe {
    pub(super) async fn check(&self, store: Store) -> Result<(), StoreErrorKind> {
        let mut probe = self.current(store);
        let limit = probe.started.plus(WAIT).instant();
        _ = timeout_at(limit, probe.outcome.wait_for(Option::is_some)).await;
        probe.outcome.borrow().map_or(Err(StoreErrorKind::Timeout), |outcome| outcome.result)
    }

    fn current(&self, store: Store) -> Probe {
        let mut latest = self.latest.lock();
        latest.take_if(|probe| probe.is_stale());
        latest.get_or_insert_with(|| Probe::start(store)).clone()
    }
}

impl Probe {
    /// In a task of its own, so that a caller who leaves does not cancel it for the others.
    fn start(store: Store) -> Self {
        let (sender, outcome) = watch::channel(None);
        tokio::spawn(async move {
            let result = store.probe(GIVE_UP_AFTER).await.map_err(|error| error.kind());
            sender.send_replace(Some(Outcome { result, ended: Time::now() }));
        });
        Self { started: Time::now(), outcome }
    }

    fn is_stale(&self) -> bool {
        let has_ended = self.outcome.has_changed().is_err();
        match *self.outcome.borrow() {
            Some(outcome) => Time::now().since(outcome.ended) >= FRESH_FOR,
            // Its runtime has shut down.
            None => has_ended,
        }
    }
}
