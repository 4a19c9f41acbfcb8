//! Events as `tracing` records: silent when all is well, and a few lines a minute when nothing is.

use std::mem;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tracing::Level;

use super::{BreakerState, Event, EventKind};
use crate::ErrorKind;
use crate::base::time::Time;

/// Each kind of trouble is logged at its level this often per policy and period. The rest goes to `DEBUG`.
const LINES_PER_PERIOD: u32 = 3;
const PERIOD: Duration = Duration::from_secs(30);

/// Kinds of event that can come by the thousand, each with an allowance of its own.
#[derive(Clone, Copy)]
enum Flood {
    GaveUp,
    Refused,
    TimedOut,
    Paused,
    Opened,
    Closed,
}

const FLOODS: usize = Flood::Closed as usize + 1;

#[inline]
fn level(kind: &EventKind) -> (Level, Option<Flood>) {
    match kind {
        EventKind::Finished { .. } => (Level::TRACE, None),
        // That the breaker opened, or the pause began, has been said once already.
        EventKind::Refused { reason: ErrorKind::BreakerOpen | ErrorKind::Paused, .. }
        | EventKind::BreakerChanged { to: BreakerState::HalfOpen, .. }
        | EventKind::Retrying { .. } => (Level::DEBUG, None),
        EventKind::BreakerChanged { to: BreakerState::Closed, .. } => (Level::INFO, Some(Flood::Closed)),
        EventKind::Paused { .. } => (Level::INFO, Some(Flood::Paused)),
        EventKind::Reloaded { .. } => (Level::INFO, None),
        EventKind::BreakerChanged { .. } => (Level::WARN, Some(Flood::Opened)),
        EventKind::GaveUp { .. } => (Level::WARN, Some(Flood::GaveUp)),
        EventKind::Refused { .. } => (Level::WARN, Some(Flood::Refused)),
        EventKind::TimedOut { .. } => (Level::WARN, Some(Flood::TimedOut)),
        EventKind::ReloadFailed { .. } => (Level::ERROR, None),
    }
}

/// Whether any subscriber could want this event.
#[inline]
pub(super) fn is_heard(kind: &EventKind) -> bool {
    level(kind).0 <= tracing::level_filters::LevelFilter::current()
}

pub(super) fn write(event: &Event, throttle: &Throttle) {
    if !is_heard(event.kind()) {
        return;
    }
    let (level, suppressed) = match level(event.kind()) {
        (level, None) => (level, 0),
        (level, Some(flood)) => throttle.admit(flood, Time::now()).map_or((Level::DEBUG, 0), |count| (level, count)),
    };
    // `tracing` needs the level as a constant.
    macro_rules! write_at {
        ($($level:ident),*) => {
            $(if level == Level::$level {
                tracing::event!(
                    target: "seawall",
                    Level::$level,
                    policy = event.policy(),
                    key = event.key(),
                    attempt = event.attempt(),
                    latency_ms = event.latency().map(|latency| latency.as_millis() as u64),
                    request_id = event.request_id(),
                    suppressed = (suppressed > 0).then_some(suppressed),
                    "{}",
                    event.kind(),
                );
            })*
        };
    }
    write_at!(TRACE, DEBUG, INFO, WARN, ERROR);
}

#[derive(Debug)]
pub(super) struct Throttle(Mutex<[Allowance; FLOODS]>);

#[derive(Clone, Copy, Debug)]
struct Allowance {
    renews: Time,
    used: u32,
    suppressed: u64,
}

impl Throttle {
    pub(super) const fn new() -> Self {
        Self(Mutex::new([Allowance { renews: Time::PAST, used: 0, suppressed: 0 }; FLOODS]))
    }

    /// If a line may be written, returns how many were held back since the last.
    fn admit(&self, flood: Flood, now: Time) -> Option<u64> {
        let allowance = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner)[flood as usize];
        if now >= allowance.renews {
            (allowance.renews, allowance.used) = (now.plus(PERIOD), 0);
        }
        if allowance.used == LINES_PER_PERIOD {
            allowance.suppressed += 1;
            return None;
        }
        allowance.used += 1;
        Some(mem::take(&mut allowance.suppressed))
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self::new()
    }
}
