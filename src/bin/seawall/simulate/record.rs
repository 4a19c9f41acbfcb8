//! What was seen in one run. Times count from its start.

use std::time::Duration;

#[derive(Debug, Default)]
pub struct Record {
    /// In order of arrival.
    pub calls: Vec<Call>,
    /// The requests sent to the upstream, in each second of the run and of the wait for its last calls.
    pub requests_by_second: Vec<u64>,
    /// Those of them that were sent during a fault.
    pub requests_in_fault: u64,
    /// The requests that a quota allowed.
    pub requests_within_quota: u64,
    pub trips: Vec<Trip>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub arrived: Duration,
    /// `None` unless it succeeded.
    pub latency: Option<Duration>,
}

/// A closed breaker opened.
#[derive(Clone, Copy, Debug)]
pub struct Trip {
    pub at: Duration,
    /// The upstream would have answered most requests in time.
    pub is_false: bool,
}

/// The state of the layers at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Duration,
    /// The share of breakers that are not closed.
    pub breakers_open: f64,
    /// The calls that hold a bulkhead's permit.
    pub running: u32,
}

impl Record {
    pub fn count_request(&mut self, now: Duration) {
        let second = now.as_secs() as usize;
        if self.requests_by_second.len() <= second {
            self.requests_by_second.resize(second + 1, 0);
        }
        self.requests_by_second[second] += 1;
    }

    /// The calls that arrived from `from`, and before `until`.
    pub fn calls_between(&self, from: Duration, until: Duration) -> &[Call] {
        let first_from = |time| self.calls.partition_point(|call| call.arrived < time);
        &self.calls[first_from(from)..first_from(until)]
    }
}

pub fn successes(calls: &[Call]) -> usize {
    calls.iter().filter(|call| call.latency.is_some()).count()
}

/// The latency, in milliseconds, that `share` of the successful calls stayed within.
pub fn latency_ms<'a>(calls: impl IntoIterator<Item = &'a Call>, share: f64) -> Option<f64> {
    let mut latencies: Vec<_> = calls.into_iter().filter_map(|call| call.latency).collect();
    let rank = ((latencies.len() as f64 * share).ceil() as usize).checked_sub(1)?;
    Some(latencies.select_nth_unstable(rank).1.as_micros() as f64 / 1e3)
}
