//! The calls that wait for a permit, by priority and by order of arrival.

use std::collections::BTreeMap;

use crate::Priority;

/// Finds a call in its queue. No two are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ticket {
    priority: Priority,
    number: u64,
}

impl Ticket {
    #[cfg(feature = "http")]
    pub(super) fn priority(self) -> Priority {
        self.priority
    }
}

#[derive(Debug)]
pub(super) struct WaitQueue<T> {
    /// Indexed by `Priority::rank`, and keyed by the number of the ticket.
    lanes: [BTreeMap<u64, T>; 3],
    arrivals: u64,
}

impl<T> WaitQueue<T> {
    pub(super) fn new() -> Self {
        Self { lanes: Default::default(), arrivals: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn push(&mut self, priority: Priority, waiter: T) -> Ticket {
        self.arrivals += 1;
        self.lanes[priority.rank()].insert(self.arrivals, waiter);
        Ticket { priority, number: self.arrivals }
    }

    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        self.lanes[ticket.priority.rank()].get_mut(&ticket.number)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.lanes[ticket.priority.rank()].remove(&ticket.number)
    }

    /// The highest priority that has a call waiting.
    pub(super) fn highest(&self) -> Option<Priority> {
        Priority::HIGHEST_FIRST.into_iter().find(|priority| !self.lanes[priority.rank()].is_empty())
    }

    /// The lowest priority that has a call waiting.
    pub(super) fn lowest(&self) -> Option<Priority> {
        Priority::HIGHEST_FIRST.into_iter().rfind(|priority| !self.lanes[priority.rank()].is_empty())
    }

    pub(super) fn oldest(&self, priority: Priority) -> Option<&T> {
        self.lanes[priority.rank()].values().next()
    }

    pub(super) fn pop_oldest(&mut self, priority: Priority) -> Option<(Ticket, T)> {
        let (number, waiter) = self.lanes[priority.rank()].pop_first()?;
        Some((Ticket { priority, number }, waiter))
    }

    pub(super) fn pop_newest(&mut self, priority: Priority) -> Option<(Ticket, T)> {
        let (number, waiter) = self.lanes[priority.rank()].pop_last()?;
        Some((Ticket { priority, number }, waiter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Priority::{Critical, Normal, Sheddable};

    #[test]
    fn each_priority_keeps_its_order_of_arrival_as_calls_leave() {
        let mut queue = WaitQueue::new();
        let calls = [(Normal, 'a'), (Sheddable, 'b'), (Normal, 'c'), (Critical, 'd'), (Normal, 'e')];
        let [a, b, c, d, e] = calls.map(|(priority, name)| queue.push(priority, name));
        assert_eq!((queue.len(), queue.highest(), queue.lowest()), (5, Some(Critical), Some(Sheddable)));
        assert_eq!([b, d, d].map(|ticket| queue.remove(ticket)), [Some('b'), Some('d'), None]);
        assert_eq!((queue.highest(), queue.lowest(), queue.oldest(Normal)), (Some(Normal), Some(Normal), Some(&'a')));
        assert_eq!([queue.pop_newest(Normal), queue.pop_oldest(Normal)], [Some((e, 'e')), Some((a, 'a'))]);
        assert!(!queue.is_empty());
        assert_eq!(queue.remove(c), Some('c'));
        assert!(queue.is_empty());
    }
}
