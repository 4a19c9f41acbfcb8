//! The modelled upstream: workers behind one queue, and the scenario's faults.
//!
//! It works on a request whether or not the caller still waits. So each request's outcome is settled when it arrives,
//! and a backlog of any length costs no tasks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::StandardNormal;

use super::scenario::{Fault, Outage, Scenario, slowdown};

/// What becomes of a request.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    AnsweredAt(Duration),
    Status(u16),
    Throttled { retry_after_s: u64 },
    Down(Outage),
}

#[derive(Debug)]
pub struct Upstream {
    scenario: Scenario,
    random: Xoshiro256PlusPlus,
    /// When each worker is next free.
    workers: BinaryHeap<Reverse<Duration>>,
    /// When each queued request will start, if the queue is bounded.
    queue: VecDeque<Duration>,
    quota_window_end: Duration,
    /// The requests that the quota has allowed in this window.
    quota_used: u32,
}

impl Upstream {
    pub fn new(scenario: &Scenario, random: Xoshiro256PlusPlus) -> Self {
        let workers = (0..scenario.upstream.workers.0).map(|_| Reverse(Duration::ZERO)).collect();
        Self {
            scenario: scenario.clone(),
            random,
            workers,
            queue: VecDeque::new(),
            quota_window_end: Duration::ZERO,
            quota_used: 0,
        }
    }

    pub fn receive(&mut self, now: Duration) -> Outcome {
        if let Some(fault) = self.scenario.fault_at(now).cloned()
            && let Some(outcome) = self.fail(&fault, now)
        {
            return outcome;
        }
        if self.queue_is_full(now) {
            return Outcome::Status(503);
        }
        let start = self.next_start(now);
        if self.scenario.upstream.max_queue.is_some() {
            self.queue.push_back(start);
        }
        let end = start.saturating_add(self.draw_service_time(start));
        self.workers.pop();
        self.workers.push(Reverse(end));
        Outcome::AnsweredAt(end)
    }

    /// Whether most requests that came now would get no answer within `time_limit`.
    pub fn is_failing(&mut self, now: Duration, time_limit: Duration) -> bool {
        let fault = self.scenario.fault_at(now);
        let down = fault.is_some_and(Fault::fails_most_requests);
        let service_time = self.scenario.upstream.service_time.0.mul_f64(slowdown(fault));
        down || (self.next_start(now) - now).saturating_add(service_time) >= time_limit || self.queue_is_full(now)
    }

    fn fail(&mut self, fault: &Fault, now: Duration) -> Option<Outcome> {
        if let Some(outage) = fault.outage {
            return Some(Outcome::Down(outage));
        }
        if let Some(quota) = fault.quota {
            if now >= self.quota_window_end {
                let window = fault.quota_window();
                let passed = (now - fault.from.0).as_nanos() / window.as_nanos();
                self.quota_window_end = fault.end().min(fault.from.0 + window * (passed as u32 + 1));
                self.quota_used = 0;
            }
            if self.quota_used >= quota.0 {
                let retry_after_s = (self.quota_window_end - now).as_secs_f64().ceil() as u64;
                return Some(Outcome::Throttled { retry_after_s });
            }
            self.quota_used += 1;
        }
        let status = fault.status.map_or(503, |status| status.0 as u16);
        self.random.random_bool(fault.errors?.0).then_some(Outcome::Status(status))
    }

    fn next_start(&self, now: Duration) -> Duration {
        self.workers.peek().map_or(now, |free| free.0.max(now))
    }

    fn queue_is_full(&mut self, now: Duration) -> bool {
        while self.queue.front().is_some_and(|start| *start <= now) {
            self.queue.pop_front();
        }
        let full = self.scenario.upstream.max_queue.is_some_and(|max| self.queue.len() >= max.0 as usize);
        full && self.next_start(now) > now
    }

    fn draw_service_time(&mut self, start: Duration) -> Duration {
        let service = &self.scenario.upstream;
        let tail = service.tail.as_ref().filter(|tail| self.random.random_bool(tail.share.0));
        let mean = tail.map_or(service.service_time, |tail| tail.service_time).0;
        // Log-normal with a mean of 1.
        let sigma = service.sigma.0;
        let normal = self.random.sample::<f64, _>(StandardNormal);
        mean.mul_f64((sigma * normal - sigma * sigma / 2.0).exp() * slowdown(self.scenario.fault_at(start)))
    }
}
