//! What the fleet knows, and what follows from it. It does no I/O, and is handed the time.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::message::{Claim, Fact, Message, Subject};
use super::{Member, Share};
use crate::Control;
use crate::breaker::Order;
use crate::event::FleetUpdate;
use crate::time::{Time, ceil_millis};

/// Peers choose origins and quotas, so what is remembered of them is bounded.
pub(super) const MAX_FACTS: usize = 10_000;
/// A vote outlasts its breaker's open time by this, so that the next trial can renew it.
const VOTE_GRACE: Duration = Duration::from_secs(10);
/// If no process has probed for this long after the last open time, each decides for itself again.
const DOWN_GRACE: Duration = Duration::from_secs(60);
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(super) struct Board {
    pub(super) process: u64,
    quorum: usize,
    members: HashMap<Arc<str>, Box<dyn Member>>,
    /// Each claim on each subject, until when.
    facts: HashMap<Subject, HashMap<Claim, Time>>,
    count: usize,
    /// The rate limits that have calls to report.
    used: HashSet<Subject>,
    outbox: Vec<Message>,
}

impl Board {
    pub(super) fn new(process: u64, quorum: u32) -> Self {
        let (members, facts, used) = Default::default();
        Self { process, quorum: quorum as usize, members, facts, count: 0, used, outbox: Vec::new() }
    }

    pub(super) fn member(&self, subject: &Subject) -> Option<&dyn Member> {
        self.members.get(&*subject.policy).map(|member| &**member)
    }

    /// A policy that a reload adds learns what stands already.
    pub(super) fn join(&mut self, policy: Arc<str>, member: Box<dyn Member>, now: Time) {
        self.members.insert(Arc::clone(&policy), member);
        let mut standing = self.standing(now, |fact| *fact.subject.policy == *policy);
        standing.sort_by_key(|(fact, _)| orders_first(fact));
        standing.iter().for_each(|(fact, ttl)| self.apply(fact, *ttl));
    }

    /// Takes in what a layer of this process has seen, and already acted on.
    pub(super) fn note(&mut self, subject: Subject, news: FleetUpdate, now: Time) {
        let fact = |claim| Fact { subject: subject.clone(), claim };
        match news {
            FleetUpdate::Used => drop(self.used.insert(subject)),
            FleetUpdate::Paused { quota, length } => self.assert(fact(Claim::Paused { quota }), length, now),
            FleetUpdate::Opened(open_for) => {
                self.assert(fact(Claim::Vote { process: self.process }), open_for.saturating_add(VOTE_GRACE), now);
                if self.is_down(&subject, now) || self.has_quorum(&subject, now) {
                    self.assert(fact(Claim::Down), open_for.saturating_add(DOWN_GRACE), now);
                }
            }
            FleetUpdate::Recovered if self.is_down(&subject, now) => self.retract(&subject, now, is_about_health),
            FleetUpdate::Recovered => {
                let own = Claim::Vote { process: self.process };
                self.retract(&subject, now, |claim| claim == own);
            }
            FleetUpdate::Ordered(Control::Resume) => {
                self.retract(&subject, now, |claim| matches!(claim, Claim::Paused { .. }));
                self.outbox.push(Message::Resumed { subject });
            }
            FleetUpdate::Ordered(control) => {
                // The clock orders the orders of processes that could not hear each other.
                let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, ceil_millis);
                let latest = self.standing(now, |_| true).iter().filter_map(|(fact, _)| serial(fact.claim)).max();
                let order = Claim::Ordered { control, serial: clock.max(latest.unwrap_or(0).saturating_add(1)) };
                self.assert(fact(order), FOREVER, now);
                self.retract(&subject, now, |claim| claim != order && !matches!(claim, Claim::Paused { .. }));
            }
        }
    }

    /// Takes in what another process has said.
    pub(super) fn hear(&mut self, message: Message, now: Time) {
        match message {
            Message::Used { subject, calls } => self.share(&subject, Share::Used(&calls)),
            Message::Resumed { subject } => self.share(&subject, Share::Ordered(Control::Resume)),
            Message::Retract { fact } => {
                if self.forget(&fact) && fact.claim == Claim::Down {
                    self.share(&fact.subject, Share::Breaker(Order::FleetClosed));
                }
            }
            Message::Assert { fact, .. } if self.is_overruled(&fact, now) => {}
            Message::Assert { fact, ttl_ms } => {
                let ttl = Duration::from_millis(ttl_ms);
                if self.remember(&fact, ttl, now) || matches!(fact.claim, Claim::Paused { .. }) {
                    self.apply(&fact, ttl);
                }
                // Two voters may each have voted before hearing the other, so each voter counts again.
                let has_voted = self.holds(&fact.subject, Claim::Vote { process: self.process }, now);
                if has_voted && !self.is_down(&fact.subject, now) && self.has_quorum(&fact.subject, now) {
                    self.assert(Fact { claim: Claim::Down, ..fact }, DOWN_GRACE, now);
                }
            }
        }
    }

    /// Takes in what Redis holds, and gives back what it may have lost.
    pub(super) fn resync(&mut self, mut stored: Vec<(Fact, u64)>, now: Time) {
        let own = Claim::Vote { process: self.process };
        self.outbox.clear();
        // Others' votes, and what followed from them, may have been retracted unheard.
        self.facts.values_mut().for_each(|claims| claims.retain(|&claim, _| claim == own || !is_about_health(claim)));
        self.expire(now);
        stored.sort_by_key(|(fact, _)| orders_first(fact));
        let known = self.standing(now, |_| true);
        stored.into_iter().for_each(|(fact, ttl_ms)| self.hear(Message::Assert { fact, ttl_ms }, now));
        for (fact, ttl) in known {
            if !self.is_overruled(&fact, now) {
                self.outbox.push(Message::Assert { fact, ttl_ms: ceil_millis(ttl) });
            }
        }
    }

    pub(super) fn collect_usage(&mut self) {
        for subject in mem::take(&mut self.used) {
            let calls =
                self.member(&subject).map(|member| member.take_usage(subject.key.as_deref())).unwrap_or_default();
            let report = |calls: &[_]| Message::Used { subject: subject.clone(), calls: calls.to_vec() };
            self.outbox.extend(calls.chunks(1000).map(report));
        }
    }

    pub(super) fn take_outbox(&mut self) -> Vec<Message> {
        mem::take(&mut self.outbox)
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.facts.retain(|_, claims| {
            claims.retain(|_, until| *until > now);
            !claims.is_empty()
        });
        self.count = self.facts.values().map(HashMap::len).sum();
    }

    pub(super) fn outages(&self, now: Time) -> impl Iterator<Item = &Subject> {
        self.facts.keys().filter(move |subject| self.is_down(subject, now))
    }

    fn is_down(&self, subject: &Subject, now: Time) -> bool {
        self.holds(subject, Claim::Down, now)
    }

    fn holds(&self, subject: &Subject, claim: Claim, now: Time) -> bool {
        self.facts.get(subject).and_then(|claims| claims.get(&claim)).is_some_and(|&until| until > now)
    }

    fn claims(&self, subject: &Subject, now: Time) -> impl Iterator<Item = Claim> {
        self.facts.get(subject).into_iter().flatten().filter(move |(_, until)| **until > now).map(|(&claim, _)| claim)
    }

    fn has_quorum(&self, subject: &Subject, now: Time) -> bool {
        self.claims(subject, now).filter(|claim| matches!(claim, Claim::Vote { .. })).count() >= self.quorum
    }

    /// Whether it is an order, and a later one covers its subject.
    fn is_overruled(&self, fact: &Fact, now: Time) -> bool {
        let whole = Subject { key: None, ..fact.subject.clone() };
        let mut others = self.claims(&fact.subject, now).chain(self.claims(&whole, now));
        serial(fact.claim).is_some() && others.any(|other| serial(other) > serial(fact.claim))
    }

    fn standing(&self, now: Time, wanted: impl Fn(&Fact) -> bool) -> Vec<(Fact, Duration)> {
        let all = self.facts.iter().flat_map(|(subject, claims)| {
            claims.iter().map(move |(&claim, until)| (Fact { subject: subject.clone(), claim }, until.since(now)))
        });
        all.filter(|(fact, ttl)| !ttl.is_zero() && wanted(fact)).collect()
    }

    /// Returns whether it is new.
    fn remember(&mut self, fact: &Fact, ttl: Duration, now: Time) -> bool {
        let is_new = !self.holds(&fact.subject, fact.claim, now);
        if !is_new || self.count < MAX_FACTS {
            self.count += usize::from(is_new);
            self.facts.entry(fact.subject.clone()).or_default().insert(fact.claim, now.plus(ttl.min(FOREVER)));
        }
        is_new
    }

    fn forget(&mut self, fact: &Fact) -> bool {
        self.facts.get_mut(&fact.subject).is_some_and(|claims| claims.remove(&fact.claim).is_some())
    }

    fn assert(&mut self, fact: Fact, ttl: Duration, now: Time) {
        self.remember(&fact, ttl, now);
        self.outbox.push(Message::Assert { fact, ttl_ms: ceil_millis(ttl.min(FOREVER)) });
    }

    fn retract(&mut self, subject: &Subject, now: Time, wanted: impl Fn(Claim) -> bool) {
        let mut facts = self.standing(now, |fact| subject.covers(&fact.subject) && wanted(fact.claim));
        // The votes go first, or a voter would find its quorum again.
        facts.sort_by_key(|(fact, _)| fact.claim == Claim::Down);
        for (fact, _) in facts {
            self.forget(&fact);
            self.outbox.push(Message::Retract { fact });
        }
    }

    fn apply(&self, Fact { subject, claim }: &Fact, ttl: Duration) {
        match *claim {
            Claim::Paused { quota } => self.share(subject, Share::Paused { quota, length: ttl }),
            Claim::Down => self.share(subject, Share::Breaker(Order::FleetOpened)),
            Claim::Ordered { control, .. } => self.share(subject, Share::Ordered(control)),
            Claim::Vote { .. } => {}
        }
    }

    fn share(&self, subject: &Subject, share: Share<'_>) {
        self.member(subject).into_iter().for_each(|member| member.receive(subject.key.as_deref(), share));
    }
}

fn serial(claim: Claim) -> Option<u64> {
    if let Claim::Ordered { serial, .. } = claim { Some(serial) } else { None }
}

/// An order retracts the votes before it, so those that still stand came later.
fn orders_first(fact: &Fact) -> u64 {
    serial(fact.claim).unwrap_or(u64::MAX)
}

fn is_about_health(claim: Claim) -> bool {
    matches!(claim, Claim::Vote { .. } | Claim::Down)
}
