//! The figures of one run.

use std::time::Duration;

use serde::Serialize;

use super::record::{Call, Record, latency_ms, successes};
use super::replay::{Opening, Replayed};
use super::scenario::{Fault, Scenario};
use super::workload::Workload;
use crate::log::Log;
use crate::text::{Table, millis, percent, seconds};

const RECOVERED: f64 = 0.95;
/// Good seconds at the very end of a run are too few to show that success stays.
const MIN_GOOD_SECONDS: u64 = 5;

/// One entry of `--json`. `docs/tuning.md` explains the figures.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub policy: &'static str,
    pub success_rate: f64,
    pub amplification: f64,
    pub recovery_s: Option<f64>,
    pub calls: usize,
    pub upstream_requests: u64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub breaker_opens: usize,
    pub false_trips: usize,
    pub detect_s: Option<f64>,
    pub fault_success_rate: Option<f64>,
    pub fault_amplification: Option<f64>,
    pub fault_p99_ms: Option<f64>,
    pub unloaded_p99_ms: Option<f64>,
    pub capacity_used: Option<f64>,
    pub quota_used: Option<f64>,
    #[serde(flatten)]
    pub replay: Option<ReplayFigures>,
}

/// What only the replay of a log has. The figures that need the start or the end of a fault are then null.
#[derive(Clone, Debug, Serialize)]
pub struct ReplayFigures {
    successes: u64,
    skipped_lines: u64,
    /// The calls that were never sent, and whose lines are failures.
    pub failures_spared: u64,
    /// The calls that were never sent, and whose lines are successes.
    pub good_calls_refused: u64,
    /// Each time that a breaker was open or half-open, up to 10,000. One that refused more good calls than failures is
    /// a false trip.
    openings: Vec<OpeningFigures>,
}

#[derive(Clone, Debug, Serialize)]
struct OpeningFigures {
    breaker: String,
    from: String,
    until: Option<String>,
    reason: String,
    failures_spared: u64,
    good_calls_refused: u64,
}

impl OpeningFigures {
    fn of(opening: &Opening, log: &Log) -> Self {
        let clock = |time: Duration| log.clock_at(time.as_millis() as u64).strftime("%FT%T%.3f%:z").to_string();
        Self {
            breaker: opening.breaker.clone(),
            from: clock(opening.from),
            until: opening.until.map(clock),
            reason: opening.reason.clone(),
            failures_spared: opening.refused.failures,
            good_calls_refused: opening.refused.good_calls,
        }
    }
}

impl Summary {
    pub fn of(policy: &'static str, scenario: &Scenario, record: &Record) -> Self {
        let faults = &scenario.faults;
        let during = |fault: &Fault| record.calls_between(fault.from.0, fault.end());
        let in_fault: Vec<Call> = faults.iter().flat_map(during).copied().collect();
        let first_fault = faults.iter().map(|fault| fault.from.0).min();
        let requests: u64 = record.requests_by_second.iter().sum();
        let per_call = |count: f64, calls: &[Call]| ratio(count, calls.len() as f64);
        let quota = |fault: &Fault| {
            let windows = scenario.length_of(fault).div_duration_f64(fault.quota_window()).ceil();
            Some(f64::from(fault.quota?.0) * windows)
        };
        Self {
            policy,
            success_rate: per_call(successes(&record.calls) as f64, &record.calls).unwrap_or(0.0),
            amplification: per_call(requests as f64, &record.calls).unwrap_or(0.0),
            recovery_s: recovery(scenario, record),
            calls: record.calls.len(),
            upstream_requests: requests,
            p50_ms: latency_ms(&record.calls, 0.5),
            p99_ms: latency_ms(&record.calls, 0.99),
            breaker_opens: record.trips.len(),
            false_trips: record.trips.iter().filter(|trip| trip.is_false).count(),
            detect_s: detection(scenario, record),
            fault_success_rate: per_call(successes(&in_fault) as f64, &in_fault),
            fault_amplification: per_call(record.requests_in_fault as f64, &in_fault),
            fault_p99_ms: latency_ms(&in_fault, 0.99),
            unloaded_p99_ms: first_fault.and_then(|from| latency_ms(record.calls_between(Duration::ZERO, from), 0.99)),
            capacity_used: capacity_used(scenario, record),
            quota_used: ratio(record.requests_within_quota as f64, faults.iter().filter_map(quota).sum()),
            replay: None,
        }
    }

    /// A log does not say when its faults began or ended, so it has none of the figures that need those times.
    pub fn of_replay(policy: &'static str, log: &Log, Replayed { tally, refusals }: &Replayed) -> Self {
        let total = tally.total();
        Self {
            policy,
            success_rate: total.successes as f64 / total.calls as f64,
            amplification: total.requests as f64 / total.calls as f64,
            calls: total.calls as usize,
            upstream_requests: total.requests,
            p50_ms: total.latency_ms(0.5),
            p99_ms: total.latency_ms(0.99),
            breaker_opens: refusals.openings,
            false_trips: refusals.false_trips,
            replay: Some(ReplayFigures {
                successes: total.successes,
                skipped_lines: log.reading.skipped,
                failures_spared: refusals.all.failures,
                good_calls_refused: refusals.all.good_calls,
                openings: refusals.listed.iter().map(|opening| OpeningFigures::of(opening, log)).collect(),
            }),
            ..Self::default()
        }
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// The whole seconds from the end of the last fault until, in every second, nearly all calls that arrive succeed.
fn recovery(scenario: &Scenario, record: &Record) -> Option<f64> {
    let end = scenario.faults_end()?;
    let seconds = (scenario.duration.0 - end).as_secs_f64().ceil() as u64;
    let is_bad = |&second: &u64| {
        let from = end + Duration::from_secs(second);
        let calls = record.calls_between(from, from + Duration::from_secs(1));
        (successes(calls) as f64) < RECOVERED * calls.len() as f64
    };
    match (0..seconds).rfind(is_bad) {
        None => Some(0.0),
        Some(last_bad) => (last_bad + MIN_GOOD_SECONDS < seconds).then_some((last_bad + 1) as f64),
    }
}

/// The seconds to the first rightful trip, from the start of the fault that led to it.
fn detection(scenario: &Scenario, record: &Record) -> Option<f64> {
    let trip = record.trips.iter().find(|trip| !trip.is_false)?;
    let cause = scenario.faults.iter().map(|fault| fault.from.0).filter(|&from| from <= trip.at).max()?;
    Some((trip.at - cause).as_secs_f64())
}

/// Successes as a share of what the workers could do, while a fault puts demand above that.
fn capacity_used(scenario: &Scenario, record: &Record) -> Option<f64> {
    let mut answers = 0;
    let mut capacity = 0.0;
    for fault in &scenario.faults {
        let per_second = scenario.capacity_under(Some(fault));
        if scenario.rate_under(Some(fault)) > per_second {
            let during = fault.from.0..fault.from.0 + scenario.length_of(fault);
            let ends = record.calls.iter().filter_map(|call| Some(call.arrived + call.latency?));
            answers += ends.filter(|end| during.contains(end)).count();
            capacity += per_second * scenario.length_of(fault).as_secs_f64();
        }
    }
    ratio(answers as f64, capacity)
}

/// A warning, if fewer calls succeed with the user's policy than with no library.
pub fn loss(summaries: &[Summary]) -> Option<String> {
    let success_of = |policy| Some(summaries.iter().find(|summary| summary.policy == policy)?.success_rate);
    let own = success_of("seawall")?;
    let bare = success_of("none")?;
    let figures = format!("{} against {}", percent(own), percent(bare));
    (own < bare).then(|| format!("Fewer calls succeed with the policy than with no library: {figures}."))
}

/// A column for each contender, and a row for each figure that any of them has.
pub fn table(workload: &Workload, summaries: &[Summary]) -> Table {
    let mut table = Table::default();
    table.push("", summaries.iter().map(|summary| summary.policy));
    let mut row = |label: &str, cell: &dyn Fn(&Summary) -> Option<String>| {
        if summaries.iter().any(|summary| cell(summary).is_some()) {
            table.push(label, summaries.iter().map(|summary| cell(summary).unwrap_or("-".into())));
        }
    };
    let times = |factor: f64| format!("{factor:.3}");
    row("success", &|run| Some(percent(run.success_rate)));
    row("failed calls", &|run| Some((run.calls as u64 - run.replay.as_ref()?.successes).to_string()));
    row("amplification", &|run| Some(times(run.amplification)));
    row("recovery", &|run| workload.time_after_faults().map(|_| run.recovery_s.map_or("never".into(), seconds)));
    // In a log the failures are often the slow ones, and a reader could look for them here.
    let of_whom = if matches!(workload, Workload::Log { .. }) { " of successes" } else { "" };
    row(&format!("latency p50{of_whom}"), &|run| run.p50_ms.map(millis));
    row(&format!("latency p99{of_whom}"), &|run| run.p99_ms.map(millis));
    row("breaker trips", &|run| Some(run.breaker_opens.to_string()));
    row("false trips", &|run| Some(run.false_trips.to_string()));
    row("failures spared", &|run| Some(run.replay.as_ref()?.failures_spared.to_string()));
    row("good calls refused", &|run| Some(run.replay.as_ref()?.good_calls_refused.to_string()));
    row("time to detect", &|run| run.detect_s.map(seconds));
    row("before the fault: p99", &|run| run.unloaded_p99_ms.map(millis));
    row("in the fault: p99", &|run| run.fault_p99_ms.map(millis));
    row("in the fault: success", &|run| run.fault_success_rate.map(percent));
    row("in the fault: amplification", &|run| run.fault_amplification.map(times));
    row("in the fault: capacity used", &|run| run.capacity_used.map(percent));
    row("in the fault: quota used", &|run| run.quota_used.map(percent));
    table
}
