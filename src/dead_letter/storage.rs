//! What dead letters need of a database.

use std::time::Duration;

use super::{Content, Filter, Letter, QueueStats};
use crate::context::journal::{History, Protocol};
use crate::lease::StoreFuture;

/// Each method is atomic, and what it writes is durable when it returns.
pub(crate) trait Letters: Send + Sync {
    /// Makes a record at revision 0, unless its id exists or the queue holds `max_records`. Returns whether it did.
    fn insert<'a>(&'a self, record: &'a NewRecord, state: &'a State) -> StoreFuture<'a, bool>;

    /// Ends the lease with `state`. Returns false if the lease was taken over or the record is gone.
    fn settle<'a>(&'a self, lease: &'a Lease, state: &'a State) -> StoreFuture<'a, bool>;

    fn renew<'a>(&'a self, lease: &'a Lease, length: Duration) -> StoreFuture<'a, ()>;

    fn remove<'a>(&'a self, id: &'a str) -> StoreFuture<'a, ()>;

    /// The oldest record that could be leased now.
    fn next_due<'a>(&'a self, due: &'a Due) -> StoreFuture<'a, Option<Letter>>;

    /// Leases `letter`, marks it "may have run" and counts a redrive, unless it has changed since it was read.
    fn lease<'a>(&'a self, letter: &'a Letter, length: Duration) -> StoreFuture<'a, Option<Lease>>;

    /// Up to `limit` records after `position`, oldest first.
    fn list<'a>(&'a self, filter: &'a Filter, position: i64, limit: u32) -> StoreFuture<'a, Vec<Letter>>;

    /// With `needing_force`, only those that may have run and are not repeatable.
    fn count<'a>(&'a self, filter: &'a Filter, needing_force: bool) -> StoreFuture<'a, u64>;

    /// Removes up to `limit` records that nobody has leased. Returns how many.
    fn purge<'a>(&'a self, filter: &'a Filter, limit: u32) -> StoreFuture<'a, u64>;

    /// One queue, or all that have records. It costs the same however deep they are.
    fn stats<'a>(&'a self, queue: Option<&'a str>) -> StoreFuture<'a, Vec<QueueStats>>;
}

pub(crate) struct NewRecord {
    pub(crate) id: String,
    pub(crate) queue: String,
    pub(crate) max_records: u32,
    pub(crate) content: Content,
}

impl NewRecord {
    pub(super) fn new(queue: &str, max_records: u32, content: Content) -> Self {
        Self { id: uuid::Uuid::now_v7().to_string(), queue: queue.to_owned(), max_records, content }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) id: String,
    pub(crate) revision: i64,
}

/// The part of a record that changes.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// Its call is running, and holds a lease of this length.
    pub(crate) in_flight: Option<Duration>,
    pub(crate) parked: bool,
    pub(crate) redrives: u32,
    pub(crate) history: History,
    /// What the peer asked for. No redrive comes sooner.
    pub(crate) wait: Duration,
    /// No background redrive comes sooner.
    pub(crate) backoff: Duration,
}

/// The records that a redrive is after.
#[derive(Clone, Debug)]
pub(crate) struct Due {
    pub(crate) filter: Filter,
    pub(crate) protocol: Protocol,
    pub(crate) after_position: i64,
    pub(crate) force: bool,
    pub(crate) in_background: bool,
    /// Nothing is removed, so a record counts as out of its successor's way if it could be sent.
    pub(crate) dry_run: bool,
    pub(crate) skipped_targets: Vec<String>,
}
