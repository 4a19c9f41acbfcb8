//! Whose turn it is. This does no I/O, and is handed the time.
//!
//! Origins with due records take turns, one record each, so a deep backlog delays nobody else. Two rules keep origins
//! that hang from using up the slots: an origin gets a second slot only once it has answered, and those whose last
//! request got no answer share half of all slots. Neither applies to an origin that is alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::dead_letter::storage::Candidate;
use crate::time::Time;

/// How long an idle origin is remembered as one that does not answer. It outlasts the usual back-offs.
const MEMORY: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) concurrency: usize,
    pub(super) per_origin: usize,
}

/// One delivery under way. Give it back with [`Origins::finish`].
pub(super) struct Slot {
    pub(super) origin: Arc<str>,
    was_silent: bool,
    position: i64,
}

#[derive(Default)]
pub(super) struct Origins {
    all: HashMap<Arc<str>, Origin>,
    /// The origins that wait for a turn, each with its number in the order of arrival.
    waiting: VecDeque<(u64, Arc<str>)>,
    /// The same for those whose last request got no answer.
    waiting_silent: VecDeque<(u64, Arc<str>)>,
    arrivals: u64,
    holds: BinaryHeap<Reverse<(Time, Arc<str>)>>,
    running: usize,
    running_silent: usize,
}

#[derive(Default)]
pub(super) struct Origin {
    /// Due records that have been read, by position.
    pub(super) candidates: BTreeMap<i64, Candidate>,
    /// The position after which the store may have more, if it may.
    pub(super) unread_after: Option<i64>,
    /// How often it has been held since a delivery last needed no hold.
    pub(super) holds_in_a_row: u32,
    /// `None` until its first delivery ends.
    answered: Option<bool>,
    last_delivery: Option<Time>,
    running: usize,
    /// The PUTs and DELETEs among its deliveries under way.
    overwrites: Vec<Candidate>,
    is_waiting: bool,
    is_held: bool,
}

impl Origin {
    fn wants_turn(&self) -> bool {
        !self.is_held && (!self.candidates.is_empty() || self.unread_after.is_some())
    }

    /// Whether its next record must wait for the delivery of another to the same resource.
    fn waits_for_overwrite(&self) -> bool {
        let Some((_, next)) = self.candidates.first_key_value() else { return false };
        self.overwrites.iter().any(|sent| sent.resource == next.resource && sent.position != next.position)
    }

    /// Its next record, if that may be sent now.
    pub(super) fn take_candidate(&mut self) -> Option<Candidate> {
        if self.waits_for_overwrite() {
            return None;
        }
        self.candidates.pop_first().map(|(_, candidate)| candidate)
    }

    fn is_silent(&self) -> bool {
        self.answered == Some(false)
    }
}

impl Origins {
    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn get(&mut self, name: &str) -> &mut Origin {
        if !self.all.contains_key(name) {
            self.all.insert(name.into(), Origin::default());
        }
        self.all.get_mut(name).expect("inserted above")
    }

    /// Notes that the store may have due records for `name`, at any position.
    pub(super) fn wake(&mut self, name: &str) {
        self.get(name).unread_after = Some(0);
        self.line_up(name);
    }

    /// Has `name` wait for a turn, if it wants one.
    pub(super) fn line_up(&mut self, name: &str) {
        let origin = self.get(name);
        if origin.is_waiting || !origin.wants_turn() {
            return;
        }
        origin.is_waiting = true;
        let line = if origin.is_silent() { &mut self.waiting_silent } else { &mut self.waiting };
        self.arrivals += 1;
        line.push_back((self.arrivals, name.into()));
    }

    /// The origin that may start a delivery now. It keeps its place until [`end_turn`](Self::end_turn).
    pub(super) fn next_turn(&mut self, limits: Limits) -> Option<Arc<str>> {
        while self.running < limits.concurrency {
            let is_silent_line = self.silent_line_goes_next(limits);
            let line = if is_silent_line { &self.waiting_silent } else { &self.waiting };
            let name = Arc::clone(&line.front()?.1);
            let origin = &self.all[&name];
            // A delivery has ended since it lined up, so it now belongs in the other line.
            if origin.is_silent() != is_silent_line {
                self.end_turn(&name);
                continue;
            }
            let is_alone = self.waiting.len() + self.waiting_silent.len() == 1 && origin.running == self.running;
            let limit = if origin.answered == Some(true) || is_alone { limits.per_origin } else { 1 };
            if origin.wants_turn() && origin.running < limit && !origin.waits_for_overwrite() {
                return Some(name);
            }
            // It lines up again when a delivery or its hold ends, or it is woken.
            self.leave_line(&name);
        }
        None
    }

    /// Whether the first silent origin has room, and has waited longer than the first of the others.
    fn silent_line_goes_next(&self, limits: Limits) -> bool {
        let Some((silent_number, silent)) = self.waiting_silent.front() else { return false };
        let origin = &self.all[silent];
        let is_alone = self.waiting.is_empty() && origin.running == self.running;
        let has_room = is_alone || !origin.is_silent() || self.running_silent < limits.concurrency.div_ceil(2);
        has_room && self.waiting.front().is_none_or(|(number, _)| silent_number < number)
    }

    /// Sends the origin whose turn it was to the back.
    pub(super) fn end_turn(&mut self, name: &str) {
        self.leave_line(name);
        self.line_up(name);
    }

    /// `name` is first in one of the lines.
    fn leave_line(&mut self, name: &str) {
        for line in [&mut self.waiting, &mut self.waiting_silent] {
            if line.front().is_some_and(|(_, first)| **first == *name) {
                line.pop_front();
            }
        }
        self.get(name).is_waiting = false;
    }

    pub(super) fn start(&mut self, name: &Arc<str>, candidate: &Candidate) -> Slot {
        let origin = self.get(name);
        if candidate.resource.is_some() {
            origin.overwrites.push(candidate.clone());
        }
        origin.running += 1;
        let was_silent = origin.is_silent();
        self.running += 1;
        self.running_silent += usize::from(was_silent);
        Slot { origin: Arc::clone(name), was_silent, position: candidate.position }
    }

    /// `answered` is `None` if nothing was sent.
    pub(super) fn finish(&mut self, slot: &Slot, answered: Option<bool>, now: Time) {
        self.running -= 1;
        self.running_silent -= usize::from(slot.was_silent);
        let origin = self.get(&slot.origin);
        origin.running -= 1;
        if let Some(index) = origin.overwrites.iter().position(|sent| sent.position == slot.position) {
            origin.overwrites.swap_remove(index);
        }
        origin.answered = answered.or(origin.answered);
        origin.last_delivery = Some(now);
        self.line_up(&slot.origin);
    }

    /// Gives `name` no turn before `until`.
    pub(super) fn hold(&mut self, name: &Arc<str>, until: Time) {
        let origin = self.get(name);
        if !origin.is_held {
            origin.is_held = true;
            origin.holds_in_a_row = origin.holds_in_a_row.saturating_add(1);
            self.holds.push(Reverse((until, Arc::clone(name))));
        }
    }

    /// Ends the holds that are over, and returns when the next one is.
    pub(super) fn end_holds(&mut self, now: Time) -> Time {
        while let Some(Reverse((until, name))) = self.holds.peek().cloned() {
            if until > now {
                return until;
            }
            self.holds.pop();
            self.get(&name).is_held = false;
            self.wake(&name);
        }
        Time::NEVER
    }

    /// Forgets the origins that have nothing to do and nothing worth remembering.
    pub(super) fn forget_idle(&mut self, now: Time) {
        self.all.retain(|_, origin| {
            let is_busy = origin.running > 0 || origin.is_waiting || origin.is_held || origin.wants_turn();
            let is_troubled = origin.is_silent() || origin.holds_in_a_row > 0;
            is_busy || (is_troubled && origin.last_delivery.is_some_and(|last| now.since(last) < MEMORY))
        });
    }
}
