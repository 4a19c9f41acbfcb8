//! When an episode begins, and who waits, runs or is shed during one. It does no I/O, and is handed the time.

use std::collections::HashMap;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::OverloadSnapshot;
use super::episode::{End, Episode, Evidence, Start};
use crate::Priority;
use crate::bulkhead::queue::{Ticket, WaitQueue};
use crate::bulkhead::round::Ending;
use crate::event::EventKind;
use crate::time::Time;

/// A wasted request outweighs this many slow answers, so waste builds up only while it is over a quarter of them.
const WASTE_WEIGHT: u32 = 3;
/// Waste is evidence from this many requests on, or from one in `WASTED_ONE_IN` of those in flight if that is more.
const MIN_WASTED: u32 = 10;
const WASTED_ONE_IN: u32 = 8;
/// After a limit did not help, the next is tried no sooner than this, or than ten requests take one after another.
const MIN_REST: Duration = Duration::from_secs(10);
/// For this long after shedding, a climb in latency begins an episode before anything is wasted.
const WARY: Duration = Duration::from_secs(60);

/// A place under the limit of one episode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    episode: u32,
    start: Start,
}

impl Slot {
    pub(super) fn taken_at(self) -> Time {
        self.start.at
    }
}

/// What becomes of a request that waited.
#[derive(Clone, Copy, Debug)]
pub(super) enum Decision {
    /// With no slot, the limit has been lifted.
    Run(Option<Slot>),
    Shed,
}

#[derive(Debug)]
struct Waiter {
    since: Time,
    waker: Option<Waker>,
}

/// What the owner of a gate must do once it has released the lock.
#[derive(Debug, Default)]
pub(super) struct Effects {
    pub(super) wake: Vec<Waker>,
    pub(super) events: Vec<EventKind>,
}

#[derive(Debug)]
pub(super) struct Gate {
    episode: Option<Episode>,
    /// Counts the episodes, from 1.
    number: u32,
    /// Every ticket is in `waiting` or in `decided` until its owner has polled it or left.
    waiting: WaitQueue<Waiter>,
    decided: HashMap<Ticket, Decision>,
    /// The most requests that may wait.
    pub(super) max_waiting: usize,
    waste: u32,
    waste_expires: Time,
    /// Before these times no episode begins: on a climb in latency alone, and on waste.
    no_climb_before: Time,
    no_waste_before: Time,
    pub(super) wary_until: Time,
    has_announced: bool,
    pub(super) effects: Effects,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self {
            episode: None,
            number: 0,
            waiting: WaitQueue::new(),
            decided: HashMap::new(),
            max_waiting: 0,
            waste: 0,
            waste_expires: Time::PAST,
            no_climb_before: Time::PAST,
            no_waste_before: Time::PAST,
            wary_until: Time::PAST,
            has_announced: false,
            effects: Effects::default(),
        }
    }

    /// The number of the episode under way.
    pub(super) fn current(&self) -> Option<u32> {
        self.episode.is_some().then_some(self.number)
    }

    pub(super) fn has_waste(&self) -> bool {
        self.waste > 0
    }

    pub(super) fn snapshot(&self) -> Option<OverloadSnapshot> {
        let episode = self.episode.as_ref()?;
        Some(OverloadSnapshot {
            limit: episode.limit(),
            running: episode.running(),
            queued: self.waiting.len() as u32,
            shedding: episode.is_shedding(),
        })
    }

    /// A queue has wasted a request.
    pub(super) fn wasted(&mut self, evidence: Evidence, in_flight: u32, now: Time) {
        if self.add_waste(evidence.congested, in_flight, now) && now >= self.no_waste_before {
            self.begin(evidence, now).waste_seen(evidence.congested);
        }
    }

    /// A route's answers have slowed as a queue would slow them.
    pub(super) fn climbed(&mut self, evidence: Evidence, now: Time) {
        if now >= self.no_climb_before {
            self.begin(evidence, now);
        }
    }

    /// Whether other requests were being answered under the limit all the while that `slot` was held.
    pub(super) fn has_helped_others(&self, slot: Slot) -> bool {
        slot.episode == self.number
            && self.episode.as_ref().is_some_and(|episode| episode.has_answered_since(slot.start.at))
    }

    /// A caller has had its answer, though it had to wait.
    pub(super) fn served_late(&mut self) {
        self.waste = self.waste.saturating_sub(1);
    }

    pub(super) fn route_joined(&mut self, now: Time) {
        if let Some(episode) = &mut self.episode {
            episode.route_joined(now);
        }
    }

    /// Queues a request to a limited route. [`advance`](Self::advance) decides on it.
    pub(super) fn enter(&mut self, priority: Priority, now: Time) -> Ticket {
        if let Some(episode) = &mut self.episode {
            episode.arrived(priority);
        }
        self.waiting.push(priority, Waiter { since: now, waker: None })
    }

    pub(super) fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Poll<Decision> {
        if let Some(waiter) = self.waiting.get_mut(ticket) {
            waiter.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(self.decided.remove(&ticket).unwrap_or(Decision::Shed))
    }

    /// The owner of `ticket` has gone without learning the decision on it.
    pub(super) fn leave(&mut self, ticket: Ticket, in_flight: u32, now: Time) {
        if let Some(Decision::Run(Some(slot))) = self.decided.remove(&ticket) {
            self.release(slot, Ending::Error, now);
        }
        let Some(waiter) = self.waiting.remove(ticket) else { return };
        // It is dropped after the lock: it may be the last owner of a task that holds other tickets.
        self.effects.wake.extend(waiter.waker);
        self.lost_to_the_wait(ticket.priority(), now.since(waiter.since), in_flight, now);
    }

    /// A request that spent most of its time waiting for the limit has ended after `lasted`, with no answer.
    pub(super) fn lost_to_the_wait(&mut self, priority: Priority, lasted: Duration, in_flight: u32, now: Time) {
        let Some(episode) = &self.episode else { return };
        // A caller who leaves much sooner than the others are waiting was not failed by the server.
        let longest_wait = self.waiting.oldest(priority).map_or(Duration::ZERO, |oldest| now.since(oldest.since));
        let is_waste = lasted >= episode.evidence.congested.max(longest_wait) / 2;
        let is_enough = is_waste && self.add_waste(lasted, in_flight + self.waiting.len() as u32, now);
        let Some(episode) = &mut self.episode else { return };
        episode.turned_away(now);
        if is_enough {
            episode.waste_seen(lasted);
        }
    }

    pub(super) fn release(&mut self, slot: Slot, ending: Ending, now: Time) {
        if ending == Ending::Answer {
            self.served_late();
        }
        if let Some(episode) = self.episode.as_mut().filter(|_| slot.episode == self.number) {
            episode.ended(slot.start, ending, now);
        }
    }

    /// Makes every decision that is due. Call it after any change.
    pub(super) fn advance(&mut self, now: Time) {
        self.fill_slots(now);
        let is_backlogged = Priority::HIGHEST_FIRST.into_iter().any(|priority| self.is_overdue(priority, now));
        let Some(episode) = &mut self.episode else { return self.lift() };
        match episode.end(is_backlogged, now) {
            Some(end) => self.end(end, now),
            None => self.shed(now),
        }
    }

    /// Ends the episode, if there is one, and lets every waiting request run.
    pub(super) fn lift(&mut self) {
        self.episode = None;
        while let Some(next) = self.waiting.highest().and_then(|priority| self.waiting.pop_oldest(priority)) {
            self.decide(next, Decision::Run(None));
        }
        if std::mem::take(&mut self.has_announced) {
            self.effects.events.push(EventKind::OverloadEnded {});
        }
    }

    fn begin(&mut self, evidence: Evidence, now: Time) -> &mut Episode {
        // A guess gives way to evidence. It may be holding long polls, which would take every place under the limit.
        if !evidence.unloaded.is_zero() && self.episode.as_ref().is_some_and(Episode::is_a_guess) {
            self.lift();
        }
        self.episode.get_or_insert_with(|| {
            self.number = self.number.wrapping_add(1).max(1);
            Episode::new(evidence, now)
        })
    }

    fn end(&mut self, end: End, now: Time) {
        let Some(episode) = &self.episode else { return };
        if end == End::NoHelp {
            self.no_climb_before = now.plus(MIN_REST.max(episode.evidence.congested.saturating_mul(10)));
            if episode.is_wasteful() {
                self.no_waste_before = self.no_climb_before;
            }
        } else if episode.is_shedding() {
            self.wary_until = now.plus(WARY);
        }
        self.waste = 0;
        self.lift();
    }

    /// A route that is much quicker than the one which began the episode does not wait in the same queue.
    pub(super) fn shares_the_queue(&self, evidence: Evidence) -> bool {
        let Some(episode) = &self.episode else { return false };
        evidence.congested >= episode.evidence.congested / 4 && (evidence.unloaded.is_zero() || !episode.is_a_guess())
    }

    /// Returns whether there is now enough waste to act on.
    fn add_waste(&mut self, lasted: Duration, in_flight: u32, now: Time) -> bool {
        if now > self.waste_expires {
            self.waste = 0;
        }
        self.waste_expires = now.plus(lasted.saturating_mul(2));
        let enough = WASTE_WEIGHT * MIN_WASTED.max(in_flight / WASTED_ONE_IN);
        self.waste = enough.min(self.waste + WASTE_WEIGHT);
        self.waste == enough
    }

    /// While callers wait for their answers, the oldest goes first, so that none starves. Once they leave, the newest
    /// does, because its caller is the likeliest to be there for the answer.
    fn fill_slots(&mut self, now: Time) {
        let is_wasteful = self.episode.as_ref().is_some_and(Episode::is_wasteful);
        let pop = if is_wasteful { WaitQueue::pop_newest } else { WaitQueue::pop_oldest };
        while let Some(priority) = self.waiting.highest()
            && let Some(start) = self.episode.as_mut().and_then(|episode| episode.try_start(priority, now))
            && let Some(next) = pop(&mut self.waiting, priority)
        {
            self.decide(next, Decision::Run(Some(Slot { episode: self.number, start })));
        }
    }

    fn shed(&mut self, now: Time) {
        while self.waiting.len() > self.max_waiting
            && let Some(lowest) = self.waiting.lowest()
        {
            self.shed_oldest(lowest, now);
        }
        let Some(episode) = self.episode.as_ref().filter(|episode| episode.is_shedding()) else { return };
        if !std::mem::replace(&mut self.has_announced, true) {
            self.effects.events.push(EventKind::Overloaded { limit: episode.limit() });
        }
        for priority in Priority::HIGHEST_FIRST {
            while self.is_overdue(priority, now) {
                self.shed_oldest(priority, now);
            }
        }
    }

    fn shed_oldest(&mut self, priority: Priority, now: Time) {
        if let Some(oldest) = self.waiting.pop_oldest(priority) {
            self.decide(oldest, Decision::Shed);
        }
        if let Some(episode) = &mut self.episode {
            episode.turned_away(now);
        }
    }

    fn is_overdue(&self, priority: Priority, now: Time) -> bool {
        match (&self.episode, self.waiting.oldest(priority)) {
            (Some(episode), Some(oldest)) => now.since(oldest.since) >= episode.max_wait(priority),
            _ => false,
        }
    }

    fn decide(&mut self, (ticket, waiter): (Ticket, Waiter), decision: Decision) {
        self.decided.insert(ticket, decision);
        self.effects.wake.extend(waiter.waker);
    }
}
