//! Events and levels as metrics.
//!
//! Labels are the policy's name and words from closed sets. Keys are left out, since peers choose them.

use super::{Event, Reporter};

pub(super) const ENABLED: bool = cfg!(feature = "metrics");

/// A quantity that goes up and down.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Gauge {
    InFlight,
    Queued,
    OpenBreakers,
}

/// Adds one to a gauge for as long as it lives.
#[derive(Debug)]
pub(crate) struct Level {
    #[cfg(feature = "metrics")]
    gauge: metrics::Gauge,
}

#[cfg(not(feature = "metrics"))]
impl Level {
    pub(crate) fn raise(_: Gauge, _: &Reporter) -> Self {
        Self {}
    }
}

#[cfg(not(feature = "metrics"))]
pub(super) fn record(_: &Event) {}

#[cfg(feature = "metrics")]
impl Level {
    pub(crate) fn raise(gauge: Gauge, reporter: &Reporter) -> Self {
        let name = match gauge {
            Gauge::InFlight => "seawall_calls_in_flight",
            Gauge::Queued => "seawall_calls_queued",
            Gauge::OpenBreakers => "seawall_breakers_open",
        };
        let gauge = metrics::gauge!(name, vec![policy(reporter)]);
        gauge.increment(1);
        Self { gauge }
    }
}

#[cfg(feature = "metrics")]
impl Drop for Level {
    fn drop(&mut self) {
        self.gauge.decrement(1);
    }
}

#[cfg(feature = "metrics")]
fn policy(reporter: &Reporter) -> metrics::Label {
    metrics::Label::new("policy", reporter.name().unwrap_or("unnamed").to_owned())
}

#[cfg(feature = "metrics")]
pub(super) fn record(event: &Event) {
    use super::EventKind;

    let policy = || policy(&event.reporter);
    let count = |name: &'static str, label: Option<(&'static str, &'static str)>| {
        let labels = [policy()].into_iter().chain(label.map(|(key, value)| metrics::Label::new(key, value)));
        metrics::counter!(name, labels.collect::<Vec<_>>()).increment(1);
    };
    match *event.kind() {
        EventKind::Retrying { .. } => count("seawall_retries_total", None),
        EventKind::GaveUp { reason, .. } => count("seawall_gave_up_total", Some(("reason", reason.as_str()))),
        EventKind::BreakerChanged { to, .. } => count("seawall_breaker_changes_total", Some(("to", to.as_str()))),
        EventKind::Refused { shadow: true, .. } => count("seawall_shadow_refusals_total", None),
        EventKind::Refused { reason, .. } => count("seawall_refusals_total", Some(("reason", reason.as_str()))),
        EventKind::TimedOut { .. } => count("seawall_timeouts_total", None),
        EventKind::Paused { .. } => count("seawall_pauses_total", None),
        EventKind::Hedged { .. } => count("seawall_hedges_total", None),
        EventKind::FellBack { answered } => {
            count("seawall_fallbacks_total", Some(("result", if answered { "answered" } else { "failed" })));
        }
        EventKind::ChaosInjected { .. } => count("seawall_chaos_injections_total", None),
        EventKind::Overloaded { .. } => metrics::gauge!("seawall_overloaded", vec![policy()]).set(1),
        EventKind::OverloadEnded {} => metrics::gauge!("seawall_overloaded", vec![policy()]).set(0),
        EventKind::DrainOverrun { .. } => count("seawall_drain_overruns_total", None),
        EventKind::DeadLettered { .. } => count("seawall_dead_lettered_total", None),
        EventKind::Reprocessed { .. } => count("seawall_reprocessed_total", None),
        EventKind::Parked { .. } => count("seawall_parked_total", None),
        EventKind::StaleKey { .. } => count("seawall_stale_keys_total", None),
        EventKind::Replayed {} => count("seawall_replays_total", None),
        EventKind::StoreFailed { .. } => count("seawall_store_failures_total", None),
        EventKind::StoreRecovered {} => {}
        EventKind::SettingChanged { .. } | EventKind::Ordered { .. } | EventKind::OrderExpired { .. } => {}
        // The refusal that follows is counted.
        EventKind::CallerUnknown { .. } => {}
        EventKind::FleetJoined {} => metrics::gauge!("seawall_fleet_connected").set(1),
        EventKind::FleetLost { .. } => metrics::gauge!("seawall_fleet_connected").set(0),
        EventKind::Reloaded {} => metrics::counter!("seawall_reloads_total", "result" => "applied").increment(1),
        EventKind::ReloadFailed { .. } => metrics::counter!("seawall_reloads_total", "result" => "failed").increment(1),
        EventKind::Finished { status, error } => {
            let class = |status: u16| ["1xx", "2xx", "3xx", "4xx", "5xx"][usize::from(status / 100).clamp(1, 5) - 1];
            let outcome = error.map(crate::ErrorKind::as_str).or(status.map(class)).unwrap_or("unknown");
            count("seawall_calls_total", Some(("outcome", outcome)));
            metrics::histogram!("seawall_call_duration_seconds", vec![policy()])
                .record(event.latency().unwrap_or_default());
        }
    }
}

impl Reporter {
    /// Sets the gauges of a dead letter queue.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn set_queue_gauges(&self, pending: u64, parked: u64, oldest_age: std::time::Duration) {
        #[cfg(feature = "metrics")]
        {
            for (status, depth) in [("pending", pending), ("parked", parked)] {
                let labels = vec![policy(self), metrics::Label::new("status", status)];
                metrics::gauge!("seawall_dead_letters", labels).set(depth as f64);
            }
            metrics::gauge!("seawall_dead_letter_oldest_age_seconds", vec![policy(self)]).set(oldest_age);
        }
    }
}
