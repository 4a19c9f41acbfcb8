//! What a scheduler hears of: its own deliveries, records that this process enqueues, and the order to stop.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, WeakUnboundedSender};

use super::delivery::Delivery;
use super::origins::Slot;
use crate::StoreError;

pub(super) enum Message {
    /// `None` if another process had been quicker.
    Finished(Slot, Result<Option<Box<Delivery>>, StoreError>),
    /// A record for this target is due.
    Due(String),
    /// A record has a new timer.
    TimerSet,
    Stop {
        grace: Duration,
    },
}

/// The background redrives of this process, by the name of their queue. It goes by name alone so that it also works
/// across two `Store`s of one database. A redrive that is woken for another database's queue only finds nothing.
static REDRIVES: Mutex<Vec<(Arc<str>, WeakUnboundedSender<Message>)>> = Mutex::new(Vec::new());

pub(super) fn subscribe(queue: &Arc<str>, inbox: &UnboundedSender<Message>) {
    let mut redrives = REDRIVES.lock().unwrap_or_else(PoisonError::into_inner);
    redrives.retain(|(_, inbox)| inbox.strong_count() > 0);
    redrives.push((Arc::clone(queue), inbox.downgrade()));
}

/// Tells of a new record in `queue`: one that is due for `due_target`, or else one that has a timer.
pub(in crate::dead_letter) fn wake_redrives(queue: &str, due_target: Option<&str>) {
    let redrives = REDRIVES.lock().unwrap_or_else(PoisonError::into_inner);
    let inboxes = redrives.iter().filter(|(name, _)| **name == *queue).filter_map(|(_, inbox)| inbox.upgrade());
    for inbox in inboxes {
        _ = inbox.send(due_target.map_or(Message::TimerSet, |target| Message::Due(target.to_owned())));
    }
}
