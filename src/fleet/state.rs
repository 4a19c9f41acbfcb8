//! What this process knows of its fleet, and what follows from it. It does no I/O, and is handed the time.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::facts::Facts;
use super::message::{Claim, Fact, Message, Subject};
use super::{Member, Share};
use crate::Control;
use crate::breaker::Order;
use crate::event::FleetUpdate;
use crate::time::{Time, ceil_millis};

/// A vote outlasts its breaker's open time by this, so that the next trial can renew it.
const VOTE_GRACE: Duration = Duration::from_secs(10);
/// If no process has probed for this long after the last open time, each decides for itself again.
const DOWN_GRACE: Duration = Duration::from_secs(60);
/// The time to live of an order, and the longest of any fact.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// So that a report stays below the size of message that other processes accept.
const MAX_CALLERS_IN_REPORT: usize = 1000;

pub(super) struct FleetState {
    process: u64,
    quorum: usize,
    members: HashMap<Arc<str>, Box<dyn Member>>,
    facts: Facts,
    /// The rate limits that have calls to report.
    unreported: HashSet<Subject>,
    /// What the other processes have yet to be told, in the order that they must hear it.
    outbox: Vec<Message>,
}

impl FleetState {
    pub(super) fn new(process: u64, quorum: u32) -> Self {
        Self {
            process,
            quorum: quorum as usize,
            members: HashMap::new(),
            facts: Facts::default(),
            unreported: HashSet::new(),
            outbox: Vec::new(),
        }
    }

    pub(super) fn member(&self, subject: &Subject) -> Option<&dyn Member> {
        self.members.get(&*subject.policy).map(|member| &**member)
    }

    /// A policy that a reload adds learns what stands already.
    pub(super) fn join(&mut self, policy: Arc<str>, member: Box<dyn Member>, now: Time) {
        self.members.insert(Arc::clone(&policy), member);
        let mut standing = self.facts.select(now, |subject, _| *subject.policy == *policy);
        standing.sort_by_key(|(fact, _)| orders_first(fact));
        for (fact, ttl) in standing {
            self.apply(&fact, ttl);
        }
    }

    /// Takes in what a layer of this process has seen, and already acted on.
    pub(super) fn on_update(&mut self, subject: Subject, update: FleetUpdate, now: Time) {
        match update {
            FleetUpdate::Used => {
                self.unreported.insert(subject);
            }
            FleetUpdate::Paused { quota, length } => self.assert(&subject, Claim::Paused { quota }, length, now),
            FleetUpdate::Opened(open_for) => {
                self.assert(&subject, self.own_vote(), open_for.saturating_add(VOTE_GRACE), now);
                if self.is_down(&subject, now) || self.has_quorum(&subject, now) {
                    self.assert(&subject, Claim::Down, open_for.saturating_add(DOWN_GRACE), now);
                }
            }
            FleetUpdate::Recovered if self.is_down(&subject, now) => {
                self.retract(&subject, now, Claim::is_about_health);
            }
            FleetUpdate::Recovered => {
                let own_vote = self.own_vote();
                self.retract(&subject, now, |claim| claim == own_vote);
            }
            FleetUpdate::Ordered(Control::Resume) => {
                self.retract(&subject, now, Claim::is_pause);
                self.outbox.push(Message::Resumed { subject });
            }
            FleetUpdate::Ordered(control) => {
                let order = Claim::Ordered { control, serial: self.next_serial(now) };
                self.assert(&subject, order, FOREVER, now);
                self.retract(&subject, now, |claim| claim != order && !claim.is_pause());
            }
        }
    }

    /// Takes in what another process has said.
    pub(super) fn on_message(&mut self, message: Message, now: Time) {
        match message {
            Message::Used { subject, calls } => self.deliver(&subject, Share::Used(&calls)),
            Message::Resumed { subject } => self.deliver(&subject, Share::Ordered(Control::Resume)),
            Message::Retract { fact } => {
                let was_known = self.facts.remove(&fact);
                if was_known && fact.claim == Claim::Down {
                    self.deliver(&fact.subject, Share::Breaker(Order::FleetClosed));
                }
            }
            Message::Assert { fact, ttl_ms } => self.on_assert(&fact, Duration::from_millis(ttl_ms), now),
        }
    }

    fn on_assert(&mut self, fact: &Fact, ttl: Duration, now: Time) {
        if self.is_overruled(fact, now) {
            return;
        }
        let is_new = self.facts.insert(fact, now.plus(ttl.min(FOREVER)), now);
        // A pause that is known already may have grown longer.
        if is_new || fact.claim.is_pause() {
            self.apply(fact, ttl);
        }
        // Two voters may each have voted before hearing the other, so each voter counts again.
        let subject = &fact.subject;
        let has_voted = self.facts.holds(subject, self.own_vote(), now);
        if has_voted && !self.is_down(subject, now) && self.has_quorum(subject, now) {
            self.assert(subject, Claim::Down, DOWN_GRACE, now);
        }
    }

    /// Takes in what Redis holds, and gives back what it may have lost.
    pub(super) fn resync(&mut self, mut stored: Vec<(Fact, u64)>, now: Time) {
        self.outbox.clear();
        // Others' votes, and what followed from them, may have been retracted unheard.
        let own_vote = self.own_vote();
        self.facts.retain(now, |claim| claim == own_vote || !claim.is_about_health());
        let known = self.facts.select(now, |_, _| true);

        stored.sort_by_key(|(fact, _)| orders_first(fact));
        for (fact, ttl_ms) in stored {
            self.on_assert(&fact, Duration::from_millis(ttl_ms), now);
        }
        for (fact, ttl) in known {
            if !self.is_overruled(&fact, now) {
                self.outbox.push(Message::Assert { fact, ttl_ms: ceil_millis(ttl) });
            }
        }
    }

    pub(super) fn collect_usage(&mut self) {
        for subject in mem::take(&mut self.unreported) {
            let Some(member) = self.member(&subject) else { continue };
            let calls = member.take_usage(subject.key.as_deref());
            for calls in calls.chunks(MAX_CALLERS_IN_REPORT) {
                self.outbox.push(Message::Used { subject: subject.clone(), calls: calls.to_vec() });
            }
        }
    }

    pub(super) fn take_outbox(&mut self) -> Vec<Message> {
        mem::take(&mut self.outbox)
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.facts.retain(now, |_| true);
    }

    /// The peers that the fleet holds to be down.
    pub(super) fn outages(&self, now: Time) -> impl Iterator<Item = &Subject> {
        self.facts.subjects_with(Claim::Down, now)
    }

    fn own_vote(&self) -> Claim {
        Claim::Vote { process: self.process }
    }

    fn is_down(&self, subject: &Subject, now: Time) -> bool {
        self.facts.holds(subject, Claim::Down, now)
    }

    fn has_quorum(&self, subject: &Subject, now: Time) -> bool {
        let votes = self.facts.claims(subject, now).filter(|claim| matches!(claim, Claim::Vote { .. }));
        votes.count() >= self.quorum
    }

    /// Above that of every order known here. The clock ranks the orders of processes that could not hear each other.
    fn next_serial(&self, now: Time) -> u64 {
        let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, ceil_millis);
        let orders = self.facts.select(now, |_, claim| claim.serial().is_some());
        let latest = orders.iter().filter_map(|(fact, _)| fact.claim.serial()).max().unwrap_or(0);
        clock.max(latest.saturating_add(1))
    }

    /// Whether it is an order, and a later one covers its subject.
    fn is_overruled(&self, fact: &Fact, now: Time) -> bool {
        let Some(serial) = fact.claim.serial() else { return false };
        let policy = Subject { policy: fact.subject.policy.clone(), key: None };
        let others = self.facts.claims(&fact.subject, now).chain(self.facts.claims(&policy, now));
        others.filter_map(Claim::serial).any(|other| other > serial)
    }

    /// Records a claim of this process, and tells the others.
    fn assert(&mut self, subject: &Subject, claim: Claim, ttl: Duration, now: Time) {
        let fact = Fact { subject: subject.clone(), claim };
        let ttl = ttl.min(FOREVER);
        self.facts.insert(&fact, now.plus(ttl), now);
        self.outbox.push(Message::Assert { fact, ttl_ms: ceil_millis(ttl) });
    }

    /// Removes the wanted claims on `scope` and on its keys, and tells the others.
    fn retract(&mut self, scope: &Subject, now: Time, wanted: impl Fn(Claim) -> bool) {
        let mut facts = self.facts.select(now, |subject, claim| wanted(claim) && scope.covers(subject));
        // The votes go first, or a voter would find its quorum again.
        facts.sort_by_key(|(fact, _)| fact.claim == Claim::Down);
        for (fact, _) in facts {
            self.facts.remove(&fact);
            self.outbox.push(Message::Retract { fact });
        }
    }

    fn apply(&self, fact: &Fact, ttl: Duration) {
        let share = match fact.claim {
            Claim::Paused { quota } => Share::Paused { quota, length: ttl },
            Claim::Down => Share::Breaker(Order::FleetOpened),
            Claim::Ordered { control, .. } => Share::Ordered(control),
            Claim::Vote { .. } => return,
        };
        self.deliver(&fact.subject, share);
    }

    fn deliver(&self, subject: &Subject, share: Share<'_>) {
        if let Some(member) = self.member(subject) {
            member.receive(subject.key.as_deref(), share);
        }
    }
}

/// A key to sort facts by. An order retracts the votes before it, so those that still stand came later.
fn orders_first(fact: &Fact) -> u64 {
    fact.claim.serial().unwrap_or(u64::MAX)
}
