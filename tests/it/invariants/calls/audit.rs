//! The invariants. It is told what callers and peers see, and notes each thing that should not have happened.

use std::ops::Range;
use std::time::Duration;

use http::{Method, StatusCode};
use seawall::policy::ClientSnapshot;
use tokio::time::Instant;

use super::network::{PEERS, origin};
use super::settings::{Limits, Scenario, TOTAL};
use crate::support::ms;

/// Chaos can hold a request this long between its admission and the wire.
const ADMISSION_LAG: Duration = ms(90);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Get,
    Put,
    Post,
    /// A POST with an idempotency key, which the peers do not share.
    KeyedPost,
}

impl Kind {
    pub fn method(self) -> Method {
        match self {
            Self::Get => Method::GET,
            Self::Put => Method::PUT,
            Self::Post | Self::KeyedPost => Method::POST,
        }
    }

    /// A POST is never copied, so each of its requests follows the end of the one before.
    fn is_post(self) -> bool {
        self.method() == Method::POST
    }
}

/// How much a run exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub successes: usize,
    pub batch_successes: usize,
    /// The throttled calls that snapshots showed in line.
    pub seen_in_line: usize,
    /// The requests that went to another peer than their call's previous one.
    pub failovers: usize,
}

struct Call {
    kind: Kind,
    /// Those in force when it started.
    limits: Limits,
    started: Instant,
    deadline: Option<Instant>,
    /// When its latest request ended, or else when it started.
    idle_since: Instant,
    sent_to: Vec<usize>,
    had_effect_at: Vec<usize>,
    /// The peer that asked it to wait in the latest answer, and until when.
    told_to_wait: Option<(usize, Instant)>,
}

/// The values that something has had, each with the time that it was set.
struct History<T>(Vec<(Instant, T)>);

impl<T> History<T> {
    fn set(&mut self, value: T) {
        self.0.push((Instant::now(), value));
    }

    fn current(&self) -> &T {
        &self.0.last().unwrap().1
    }

    /// Those that were in force at `time` or later.
    fn since(&self, time: Instant) -> impl Iterator<Item = &T> {
        let first = self.0.iter().rposition(|(set, _)| *set < time).unwrap_or(0);
        self.0[first..].iter().map(|(_, value)| value)
    }
}

#[derive(Default)]
struct Peer {
    requests: u32,
    posts: u32,
    handlers: u32,
    /// The times at which no request may arrive.
    pauses: Vec<Range<Instant>>,
}

pub struct Audit {
    has_endpoints: bool,
    limits: History<Limits>,
    listed: History<Vec<usize>>,
    calls: Vec<Call>,
    peers: [Peer; PEERS],
    violations: Vec<String>,
    tally: Tally,
}

impl Audit {
    pub fn new(scenario: Scenario, limits: Limits, listed: Vec<usize>) -> Self {
        Self {
            has_endpoints: scenario.has_endpoints,
            limits: History(vec![(Instant::now(), limits)]),
            listed: History(vec![(Instant::now(), listed)]),
            calls: Vec::new(),
            peers: Default::default(),
            violations: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub fn violations(&self) -> &[String] {
        &self.violations
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits.set(limits);
    }

    pub fn set_listed(&mut self, listed: Vec<usize>) {
        self.listed.set(listed);
    }

    pub fn lift_pauses(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.pauses.clear());
    }

    /// Returns the call's number. `asked_limit` is the one in its header, which holds in a batch too.
    pub fn call_started(&mut self, kind: Kind, asked_limit: Option<Duration>) -> usize {
        let now = Instant::now();
        let limits = *self.limits.current();
        let limit = asked_limit.or((!limits.is_batch).then_some(TOTAL));
        self.calls.push(Call {
            kind,
            limits,
            started: now,
            deadline: limit.map(|limit| now + limit),
            idle_since: now,
            sent_to: Vec::new(),
            had_effect_at: Vec::new(),
            told_to_wait: None,
        });
        self.calls.len() - 1
    }

    pub fn call_ended(&mut self, number: usize, succeeded: bool) {
        let call = &self.calls[number];
        self.tally.successes += usize::from(succeeded);
        self.tally.batch_successes += usize::from(succeeded && call.limits.is_batch);
        if call.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            self.violations.push(format!("call {number} outlasted its deadline"));
        }
    }

    pub fn request_sent(&mut self, number: usize, peer: usize) {
        let call = &mut self.calls[number];
        self.tally.failovers += usize::from(call.sent_to.last().is_some_and(|&last| last != peer));
        call.sent_to.push(peer);
        self.peers[peer].requests += 1;
        self.peers[peer].posts += u32::from(call.kind.is_post());

        let faults = self.faults_of_request(&self.calls[number], peer);
        self.violations.extend(faults.map(|fault| format!("call {number} was sent to peer {peer} {fault}")));
        self.calls[number].told_to_wait = None;
    }

    fn faults_of_request(&self, call: &Call, peer: usize) -> impl Iterator<Item = &'static str> + use<> {
        let now = Instant::now();
        let waits_since = if call.kind.is_post() { call.idle_since } else { call.started };
        // A batch takes its permit before it waits, and a rate limit spaces requests again once they have theirs.
        let is_spaced = self.limits.since(waits_since).any(|limits| limits.has_rate_limit);
        let has_permit_since = if call.limits.is_batch || is_spaced { waits_since } else { now - ADMISSION_LAG };

        let requests = self.peers[peer].requests;
        let is_over_limit = self.limits.since(has_permit_since).all(|limits| requests > limits.client_concurrency);
        let is_unlisted = !self.listed.since(now - ADMISSION_LAG).any(|listed| listed.contains(&peer));
        let is_early = call.told_to_wait.is_some_and(|(asker, until)| asker == peer && now < until);
        let is_paused = self.peers[peer].pauses.iter().any(|pause| pause.contains(&now));
        // A batch does not count the attempts that were throttled while nobody's were accepted.
        let counts_attempts = call.kind.is_post() && !call.limits.is_batch;
        let is_surplus = counts_attempts && call.sent_to.len() > call.limits.max_attempts;
        let faults = [
            (is_over_limit, "over the client's limit"),
            (is_unlisted, "though that was not listed"),
            (is_early, "before its wait had passed"),
            (is_paused, "during a pause"),
            (is_surplus, "with no attempt left"),
        ];
        faults.into_iter().filter_map(|(is_found, fault)| is_found.then_some(fault))
    }

    pub fn request_ended(&mut self, number: usize, peer: usize) {
        let call = &mut self.calls[number];
        call.idle_since = Instant::now();
        self.peers[peer].requests -= 1;
        self.peers[peer].posts -= u32::from(call.kind.is_post());
    }

    pub fn told_to_wait(&mut self, number: usize, peer: usize, status: StatusCode, wait: Duration) {
        let call = &mut self.calls[number];
        // A copy is no retry, and the client need not read the answer of a copy that lost.
        if call.kind == Kind::Get || (call.kind == Kind::Put && self.has_endpoints) {
            return;
        }
        let now = Instant::now();
        call.told_to_wait = Some((peer, now + wait));
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.peers[peer].pauses.push(now + ADMISSION_LAG + ms(1)..now + wait);
        }
    }

    pub fn handler_started(&mut self, peer: usize) {
        self.peers[peer].handlers += 1;
        let handlers = self.peers[peer].handlers;
        if self.limits.since(Instant::now()).all(|limits| handlers > limits.server_concurrency) {
            self.violations.push(format!("peer {peer} is over the server's limit"));
        }
    }

    pub fn handler_ended(&mut self, peer: usize) {
        self.peers[peer].handlers -= 1;
    }

    pub fn had_effect(&mut self, number: usize, peer: usize) {
        let call = &mut self.calls[number];
        if call.kind == Kind::Post && !call.had_effect_at.is_empty() {
            self.violations.push(format!("call {number}, a POST with no key, ran twice"));
        }
        if call.kind == Kind::KeyedPost && call.had_effect_at.iter().any(|&earlier| earlier != peer) {
            self.violations.push(format!("call {number}, a POST with a key, ran at two peers"));
        }
        call.had_effect_at.push(peer);
    }

    pub fn check_snapshot(&mut self, snapshot: &ClientSnapshot) {
        self.tally.seen_in_line += snapshot.origins.values().map(|origin| origin.throttled as usize).sum::<usize>();
        for (index, peer) in self.peers.iter().enumerate() {
            let endpoint = snapshot.endpoints.iter().find(|endpoint| endpoint.origin == origin(index));
            // Copies that go to one endpoint count as one, so only POSTs are compared.
            if endpoint.is_some_and(|endpoint| endpoint.in_flight < peer.posts) {
                self.violations.push(format!("peer {index} has more requests in flight than are counted"));
            }
        }
    }
}
