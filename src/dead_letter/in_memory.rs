//! What only a store in memory can offer, since no other process shares it: Tokio's clock, and word of every write.

use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::Attempt;
use crate::time::Time;

/// Changes with each write to the store.
pub(crate) type Writes = watch::Receiver<()>;

pub(crate) struct InMemory {
    made: Time,
    /// The same moment since the Unix epoch, in whole milliseconds so that every run rounds alike.
    made_since_epoch: Duration,
    writes: watch::Sender<()>,
}

impl InMemory {
    pub(crate) fn new() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let made_since_epoch = Duration::from_millis(since_epoch.as_millis() as u64);
        Self { made: Time::now(), made_since_epoch, writes: watch::Sender::new(()) }
    }

    /// The store's time since the Unix epoch. It starts at the system's, and moves with Tokio's clock.
    pub(crate) fn since_epoch(&self) -> Duration {
        self.made_since_epoch + Time::now().since(self.made)
    }

    pub(crate) fn announce_write(&self) {
        self.writes.send_replace(());
    }

    /// Tells of the writes from now on.
    pub(super) fn writes(&self) -> Writes {
        self.writes.subscribe()
    }

    /// Moves `attempts` from the system's clock to the store's. The last of them has just ended.
    pub(super) fn date(&self, attempts: &mut [Attempt]) {
        let Some(last_ended) = attempts.last().map(|attempt| attempt.at) else { return };
        let now = self.since_epoch();
        for attempt in attempts {
            let ago = last_ended.duration_since(attempt.at).unwrap_or_default();
            attempt.at = SystemTime::UNIX_EPOCH + now.saturating_sub(ago);
        }
    }
}
