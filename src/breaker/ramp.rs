//! Lets traffic back to a recovered peer a little at a time.

use std::time::Duration;

use crate::time::Time;

const FIRST_SHARE: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Ramp {
    started: Time,
    /// Each call adds the current share, and one is admitted for each whole unit. Unlike a draw, this is even.
    credit: f64,
}

impl Ramp {
    pub(super) fn new(now: Time) -> Self {
        Self { started: now, credit: 1.0 }
    }

    /// The share of calls to admit, or `None` once a ramp of `length` is over.
    pub(super) fn share(&self, length: Option<Duration>, now: Time) -> Option<f64> {
        let elapsed = now.since(self.started);
        let length = length.filter(|&length| elapsed < length && length != Duration::MAX)?;
        Some(FIRST_SHARE + (1.0 - FIRST_SHARE) * elapsed.div_duration_f64(length))
    }

    pub(super) fn admits(&mut self, length: Option<Duration>, now: Time) -> bool {
        self.credit += self.share(length, now).unwrap_or(1.0);
        let admitted = self.credit >= 1.0;
        self.credit -= f64::from(admitted);
        admitted
    }
}
