//! Which metric each event and level goes to.

use std::time::Duration;

use metrics::{Key, Label};

use super::labels::{labels_of, labels_with_route};
use super::{Gauge, catalog};
use crate::Cause;
use crate::event::{Event, EventKind, Reporter};

type Words<'a> = &'a [(&'static str, &'static str)];

/// Adds one to a gauge for as long as it lives.
#[derive(Debug)]
pub(crate) struct Level(metrics::Gauge);

impl Level {
    pub(crate) fn raise(gauge: Gauge, reporter: &Reporter) -> Self {
        let name = match gauge {
            Gauge::Queued => catalog::QUEUED,
            Gauge::OpenBreakers => catalog::BREAKERS_OPEN,
        };
        Self::raise_series(&series(name, reporter, &[]))
    }

    pub(super) fn raise_series(series: &Key) -> Self {
        let gauge = catalog::gauge(series);
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

pub(crate) fn record(event: &Event) {
    let count = |name, words: Words<'_>| catalog::counter(&series(name, &event.reporter, words)).increment(1);
    let overloaded = || catalog::gauge(&series(catalog::OVERLOADED, &event.reporter, &[]));
    let fleet_connected = || catalog::gauge(&Key::from_name(catalog::FLEET_CONNECTED));
    let reloads = |result| catalog::counter(&Key::from_parts(catalog::RELOADS, vec![Label::new("result", result)]));
    match *event.kind() {
        EventKind::Retrying { .. } => count(catalog::RETRIES, &[]),
        EventKind::GaveUp { reason, .. } => count(catalog::GAVE_UP, &[("reason", reason.as_str())]),
        EventKind::BreakerChanged { to, opening, .. } => {
            count(catalog::BREAKER_CHANGES, &[("to", to.as_str())]);
            if let Some(opening) = opening {
                let cause = opening.cause.map_or("none", Cause::as_str);
                count(catalog::BREAKER_OPENINGS, &[("trigger", opening.trigger.as_str()), ("cause", cause)]);
            }
        }
        EventKind::Refused { shadow: true, reason, .. } => {
            count(catalog::SHADOW_REFUSALS, &[("reason", reason.as_str())])
        }
        EventKind::TimedOut { shadow: true, .. } => count(catalog::SHADOW_TIMEOUTS, &[]),
        EventKind::ShadowDelayed {} => count(catalog::SHADOW_DELAYS, &[]),
        EventKind::Refused { reason, .. } => count(catalog::REFUSALS, &[("reason", reason.as_str())]),
        EventKind::TimedOut { .. } => count(catalog::TIMEOUTS, &[]),
        EventKind::Paused { .. } => count(catalog::PAUSES, &[]),
        EventKind::Hedged { .. } => count(catalog::HEDGES, &[]),
        EventKind::FallbackSkipped { .. } => count(catalog::FALLBACKS, &[("result", "skipped")]),
        EventKind::FellBack { answered: true } => count(catalog::FALLBACKS, &[("result", "answered")]),
        EventKind::FellBack { answered: false } => count(catalog::FALLBACKS, &[("result", "failed")]),
        EventKind::ChaosInjected { .. } => count(catalog::CHAOS_INJECTIONS, &[]),
        EventKind::Overloaded { .. } => overloaded().increment(1),
        EventKind::OverloadEnded { .. } => overloaded().decrement(1),
        EventKind::DrainOverrun { .. } => count(catalog::DRAIN_OVERRUNS, &[]),
        EventKind::EndpointFailing { .. } => count(catalog::ENDPOINT_CHANGES, &[("to", "failing")]),
        EventKind::EndpointRecovered {} => count(catalog::ENDPOINT_CHANGES, &[("to", "recovered")]),
        EventKind::CredentialRenewed {} => count(catalog::TOKEN_FETCHES, &[("result", "fetched")]),
        EventKind::CredentialFailed { .. } => count(catalog::TOKEN_FETCHES, &[("result", "failed")]),
        EventKind::DownloadResumed { .. } => count(catalog::DOWNLOAD_RESUMES, &[]),
        EventKind::DeadLettered { .. } => count(catalog::DEAD_LETTERED, &[]),
        EventKind::Reprocessed { .. } => count(catalog::REPROCESSED, &[]),
        EventKind::Parked { .. } => count(catalog::PARKED, &[]),
        EventKind::StaleKey { .. } => count(catalog::STALE_KEYS, &[]),
        EventKind::RedrivePanicked { .. } => {}
        EventKind::Replayed {} => count(catalog::REPLAYS, &[]),
        EventKind::StoreFailed { .. } => count(catalog::STORE_FAILURES, &[]),
        EventKind::FleetJoined {} => fleet_connected().set(1),
        EventKind::FleetLost { .. } => fleet_connected().set(0),
        EventKind::Reloaded { .. } => reloads("applied").increment(1),
        EventKind::ReloadFailed { .. } => reloads("failed").increment(1),
        EventKind::StoreRecovered {} | EventKind::PartlyFailing { .. } | EventKind::Recovered { .. } => {}
        EventKind::OrderGiven { .. } | EventKind::OrderExpired { .. } => {}
        // The refusal that follows is counted.
        EventKind::CallerUnknown { .. } => {}
        // `count_failure` has counted the one, and a `CallMeter` the other.
        EventKind::Failed { .. } | EventKind::Finished { .. } => {}
    }
}

/// Counts a failed attempt, whichever event reports it.
pub(crate) fn count_failure(reporter: &Reporter, cause: Cause) {
    catalog::counter(&series(catalog::FAILURES, reporter, &[("cause", cause.as_str())])).increment(1);
}

pub(crate) fn set_route_limit(reporter: &Reporter, limit: Option<u32>) {
    catalog::gauge(&Key::from_parts(catalog::ROUTE_LIMIT, labels_with_route(reporter))).set(limit.unwrap_or(0));
}

pub(crate) fn set_queue_gauges(reporter: &Reporter, pending: u64, parked: u64, oldest_age: Duration) {
    for (status, depth) in [("pending", pending), ("parked", parked)] {
        catalog::gauge(&series(catalog::DEAD_LETTERS, reporter, &[("status", status)])).set(depth as f64);
    }
    catalog::gauge(&series(catalog::OLDEST_DEAD_LETTER, reporter, &[])).set(oldest_age);
}

/// The series of metric `name` that has the labels of `reporter`, and then `words`.
fn series(name: &'static str, reporter: &Reporter, words: Words<'_>) -> Key {
    let mut labels = labels_of(reporter);
    labels.extend(words.iter().map(|&(label, word)| Label::new(label, word)));
    Key::from_parts(name, labels)
}
