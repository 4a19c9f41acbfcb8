//! This process's copy of the facts that stand in its fleet.

use std::collections::HashMap;
use std::time::Duration;

use super::message::{Claim, Fact, Subject};
use crate::time::Time;

/// Peers choose origins and quotas, so what is remembered of them is bounded.
pub(super) const MAX_FACTS: usize = 10_000;

/// A fact that has expired stays in the table until `retain`, and no reader sees it meanwhile.
#[derive(Default)]
pub(super) struct Facts {
    expiries: HashMap<Subject, HashMap<Claim, Time>>,
    /// Never below the number of facts in the table, and exact after `retain`.
    count: usize,
}

impl Facts {
    /// Returns whether the fact is new. A new one is not kept if the table is full.
    pub(super) fn insert(&mut self, fact: &Fact, expiry: Time, now: Time) -> bool {
        let is_new = !self.holds(&fact.subject, fact.claim, now);
        if is_new {
            if self.count >= MAX_FACTS {
                return true;
            }
            self.count += 1;
        }
        self.expiries.entry(fact.subject.clone()).or_default().insert(fact.claim, expiry);
        is_new
    }

    /// Returns whether it was in the table.
    pub(super) fn remove(&mut self, fact: &Fact) -> bool {
        self.expiries.get_mut(&fact.subject).is_some_and(|claims| claims.remove(&fact.claim).is_some())
    }

    /// Keeps the facts that still stand and are wanted.
    pub(super) fn retain(&mut self, now: Time, wanted: impl Fn(Claim) -> bool) {
        self.expiries.retain(|_, claims| {
            claims.retain(|&claim, expiry| *expiry > now && wanted(claim));
            !claims.is_empty()
        });
        self.count = self.expiries.values().map(HashMap::len).sum();
    }

    pub(super) fn holds(&self, subject: &Subject, claim: Claim, now: Time) -> bool {
        self.expiries.get(subject).is_some_and(|claims| stands(claims, claim, now))
    }

    pub(super) fn claims(&self, subject: &Subject, now: Time) -> impl Iterator<Item = Claim> {
        let claims = self.expiries.get(subject).into_iter().flatten();
        claims.filter(move |(_, expiry)| **expiry > now).map(|(&claim, _)| claim)
    }

    pub(super) fn subjects_with(&self, claim: Claim, now: Time) -> impl Iterator<Item = &Subject> {
        self.expiries.iter().filter(move |(_, claims)| stands(claims, claim, now)).map(|(subject, _)| subject)
    }

    /// Copies of the wanted facts, each with its time left.
    pub(super) fn select(&self, now: Time, wanted: impl Fn(&Subject, Claim) -> bool) -> Vec<(Fact, Duration)> {
        let mut selected = Vec::new();
        for (subject, claims) in &self.expiries {
            for (&claim, &expiry) in claims {
                if expiry > now && wanted(subject, claim) {
                    selected.push((Fact { subject: subject.clone(), claim }, expiry.since(now)));
                }
            }
        }
        selected
    }
}

fn stands(claims: &HashMap<Claim, Time>, claim: Claim, now: Time) -> bool {
    claims.get(&claim).is_some_and(|&expiry| expiry > now)
}
