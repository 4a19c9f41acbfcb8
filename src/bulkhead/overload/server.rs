//! What the routes of one server know of each other.

use std::time::Duration;

use super::signals::{Finding, Others, Standing};
use crate::Priority;
use crate::sync::{AtomicBool, AtomicU32, Ordering};
use crate::time::{AtomicTime, Time};

/// A priority counts for this long after its last request.
pub(super) const LATELY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Overload {
    is_enabled: AtomicBool,
    /// The requests that wait under any route's limit.
    pub(super) queued: AtomicU32,
    /// Indexed by `Priority::rank`.
    classes: [Class; 3],
}

/// The routes whose most important requests have one priority.
#[derive(Debug, Default)]
pub(super) struct Class {
    /// How many of them have each finding.
    surges: AtomicU32,
    queues: AtomicU32,
    pub(super) last_request: AtomicTime,
    pub(super) last_shortage: AtomicTime,
}

/// How a route is counted among the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counted {
    pub(super) priority: Priority,
    pub(super) finding: Finding,
}

impl Overload {
    /// Each route learns of it with its next request, or when it is refreshed.
    pub(crate) fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_enabled(&self) -> bool {
        self.is_enabled.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn queued(&self) -> u32 {
        self.queued.load(Ordering::Relaxed)
    }

    pub(super) fn class(&self, priority: Priority) -> &Class {
        &self.classes[priority.rank()]
    }

    fn standing(&self, priority: Priority, now: Time) -> Standing {
        let higher = &self.classes[..priority.rank()];
        let is_recent = |time: &AtomicTime| now.since(time.load()) < LATELY;
        if higher.iter().any(|class| is_recent(&class.last_shortage)) {
            Standing::GivingWay
        } else if higher.iter().any(|class| is_recent(&class.last_request)) {
            Standing::Lower
        } else {
            Standing::Highest
        }
    }

    /// As a route of `priority` sees them. `own` is how that route is itself [counted](Self::recount).
    pub(super) fn others(&self, priority: Priority, own: Counted, wait_for_its_thread: bool, now: Time) -> Others {
        let is_found = |finding| {
            let routes = self.class(priority).count_of(finding).map_or(0, |count| count.load(Ordering::Relaxed));
            routes > u32::from(own == Counted { priority, finding })
        };
        Others {
            standing: self.standing(priority, now),
            wait_for_its_thread,
            finding: [Finding::Queue, Finding::Surge]
                .into_iter()
                .find(|finding| is_found(*finding))
                .unwrap_or_default(),
        }
    }

    /// Moves a route from one count to another.
    pub(super) fn recount(&self, from: Counted, to: Counted) {
        if let Some(count) = self.class(from.priority).count_of(from.finding) {
            count.fetch_sub(1, Ordering::Relaxed);
        }
        if let Some(count) = self.class(to.priority).count_of(to.finding) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Class {
    fn count_of(&self, finding: Finding) -> Option<&AtomicU32> {
        match finding {
            Finding::Nothing => None,
            Finding::Surge => Some(&self.surges),
            Finding::Queue => Some(&self.queues),
        }
    }
}
