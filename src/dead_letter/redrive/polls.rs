//! When a background redrive looks for records that nobody has told it of.
//!
//! A store in memory tells of every write, so a poll that could only find what the last one found is left out. Days on a
//! paused clock then take no queries. The other polls keep their times, so a record is found when it would be in a file.

use std::future::pending;
use std::time::Duration;

use crate::dead_letter::in_memory::Writes;
use crate::time::Time;

pub(super) struct Polls {
    next: Time,
    interval: Duration,
    /// The writes since the last poll began, if the store tells of them.
    writes: Option<Writes>,
    is_suspended: bool,
}

impl Polls {
    /// The first poll is due at once.
    pub(super) fn new() -> Self {
        Self { next: Time::PAST, interval: Duration::ZERO, writes: None, is_suspended: false }
    }

    pub(super) fn next(&self) -> Time {
        if self.is_suspended { Time::NEVER } else { self.next }
    }

    /// Notes a poll that ended at `now`. `writes` dates from before it began.
    pub(super) fn finish(&mut self, now: Time, interval: Duration, writes: Option<Writes>) {
        *self = Self { next: now.plus(interval), interval, writes, is_suspended: false };
    }

    pub(super) fn suspend_if_unchanged(&mut self) {
        self.is_suspended = self.writes.as_ref().is_some_and(|writes| matches!(writes.has_changed(), Ok(false)));
    }

    /// Never ends while polls go on.
    pub(super) async fn written_while_suspended(&self) {
        match &self.writes {
            // On a clone, so that the write still counts as new.
            Some(writes) if self.is_suspended => _ = writes.clone().changed().await,
            _ => pending().await,
        }
    }

    /// Goes on with the first poll that is not before `now`. Returns whether any were left out.
    pub(super) fn resume(&mut self, now: Time) -> bool {
        if !std::mem::take(&mut self.is_suspended) || now <= self.next {
            return false;
        }
        let interval = self.interval.as_nanos();
        let late = now.since(self.next).as_nanos();
        let wait = late.next_multiple_of(interval) - late;
        self.next = now.plus(Duration::from_nanos(wait as u64));
        true
    }
}
