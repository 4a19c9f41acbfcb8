use std::time::Duration;

use super::Status;

/// Picks records. A record must meet every condition that is given.
///
/// ```
/// use seawall::dead_letter::{Filter, Status};
///
/// let filter = Filter::new().queue("payments").tenant("acme").status(Status::Parked);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    pub(crate) ids: Vec<String>,
    pub(crate) queue: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) ordering_key: Option<String>,
    pub(crate) status: Option<Status>,
    pub(crate) older_than: Option<Duration>,
    pub(crate) newer_than: Option<Duration>,
}

impl Filter {
    /// Every record.
    pub fn new() -> Self {
        Self::default()
    }

    /// The record with this id. Give it several times for several records.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.ids.push(id.into());
        self
    }

    /// The records in this queue.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// The records of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// The records with this ordering key.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        Self { ordering_key: Some(key.into()), ..self }
    }

    /// The records with this status.
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// The records that were stored at least this long ago. If it is given twice, both must hold.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: self.older_than.max(Some(age)), ..self }
    }

    /// The records that were stored less than this long ago.
    pub fn newer_than(self, age: Duration) -> Self {
        Self { newer_than: Some(age), ..self }
    }
}
