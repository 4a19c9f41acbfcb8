//! When a record is tried again, and how many are sent at once. The code's options come before the settings.

use std::time::Duration;

use super::Options;
use super::origins::Limits;
use crate::dead_letter::DeadLetterSettings;
use crate::settings::Section;
use crate::time::scale;
use crate::{Rate, random};

const FIRST_DELAY: Duration = Duration::from_secs(5);
/// Also caps a wait hint, so that an absurd one cannot bury a record.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Waits after failures that use up no redrive grow to this many times the first.
const MAX_SLOWDOWN: u32 = 12;

pub(super) struct Schedule {
    pub(super) limits: Limits,
    pub(super) rate: Option<Rate>,
    /// How often a background redrive looks for what other processes have stored.
    pub(super) poll_interval: Duration,
    first_delay: Duration,
    /// `None` if `first_delay` doubles.
    delays: Option<Vec<Duration>>,
}

impl Schedule {
    pub(super) fn new(options: &Options, settings: &DeadLetterSettings) -> Self {
        let resolved = settings.redrive.resolve();
        let concurrency = options.concurrency.unwrap_or(resolved.concurrency as usize);
        let per_origin = options.per_origin.or(options.concurrency).unwrap_or(resolved.per_origin as usize);
        let delays = resolved.delays.filter(|_| options.interval.is_none());
        let first_listed = delays.as_ref().and_then(|delays| delays.first().copied());
        Self {
            limits: Limits { concurrency, per_origin },
            rate: options.rate.or(resolved.rate),
            poll_interval: options.interval.unwrap_or(POLL_INTERVAL),
            first_delay: options.interval.or(first_listed).unwrap_or(FIRST_DELAY),
            delays,
        }
    }

    /// The wait after a failure that `earlier_failures` came before, with jitter.
    pub(super) fn backoff(&self, earlier_failures: u32) -> Duration {
        let listed = self.delays.as_ref().and_then(|delays| delays.get(earlier_failures as usize).or(delays.last()));
        let delay = match listed {
            Some(delay) => *delay,
            None => scale(self.first_delay, f64::from(earlier_failures).exp2()).min(LONGEST_DELAY),
        };
        random::stretch(delay, delay, Duration::MAX)
    }

    /// The least wait after a failure that uses up no redrive. It grows with the record's age instead.
    pub(super) fn uncounted_backoff(&self, age: Duration) -> Duration {
        (age / 4).min(self.first_hold() * MAX_SLOWDOWN)
    }

    /// How long to leave an origin alone that was refused or asked for `hint`, after `earlier_holds` in a row.
    pub(super) fn hold(&self, hint: Duration, earlier_holds: u32) -> Duration {
        let hold = scale(self.first_hold(), f64::from(earlier_holds).exp2());
        hold.max(hint).min(self.first_hold() * MAX_SLOWDOWN)
    }

    fn first_hold(&self) -> Duration {
        self.first_delay.min(FIRST_DELAY)
    }
}
