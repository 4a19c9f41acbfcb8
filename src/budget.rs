//! The token bucket that pays for extra attempts.

use crate::settings::codec::{Count, Flag, NonNegative, Ratio};
use crate::settings::section;
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::time::Time;

section! {
    /// Limits retries to a share of the traffic, so that they cannot bury a peer that is already struggling.
    pub struct BudgetConfig => BudgetSettings {
        /// Whether there is a budget at all. Without one, an outage multiplies the load by `max_attempts`.
        enabled: bool as Flag = true,
        /// The retries that each success earns. Default: 20%.
        ratio: f64 as Ratio = 0.2,
        /// The retries that the budget starts with, and the most it can hold. Default: 100.
        burst: u32 as Count<1> = 100,
        /// The retries that each second earns, so that a quiet client can always retry a little. Default: 1.
        min_per_second: f64 as NonNegative = 1.0,
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    /// The bucket is full nearly all the time, and then a success needs no lock.
    full: AtomicBool,
    bucket: Mutex<Bucket>,
}

#[derive(Debug)]
struct Bucket {
    settings: BudgetSettings,
    tokens: f64,
    refilled: Time,
}

/// Five deposits of 0.2 must pay for one retry, whatever the rounding.
const ROUNDING: f64 = 1e-9;

impl Bucket {
    fn refill(&mut self, now: Time) {
        self.tokens += now.since(self.refilled).as_secs_f64() * self.settings.min_per_second;
        self.tokens = self.tokens.min(self.settings.burst.into());
        self.refilled = self.refilled.max(now);
    }
}

impl Budget {
    pub(crate) fn new(settings: BudgetSettings) -> Self {
        let bucket = Bucket { tokens: settings.burst.into(), settings, refilled: Time::now() };
        Self { full: AtomicBool::new(true), bucket: Mutex::new(bucket) }
    }

    /// Keeps the tokens, as far as they fit the new `burst`.
    pub(crate) fn reconfigure(&self, settings: BudgetSettings, now: Time) {
        self.update(|bucket| {
            bucket.refill(now);
            bucket.settings = settings;
        });
    }

    /// Credits a success.
    #[inline]
    pub(crate) fn deposit(&self) {
        if !self.full.load(Ordering::Relaxed) {
            self.update(|bucket| bucket.tokens += bucket.settings.ratio);
        }
    }

    /// Takes one token, if there is one.
    pub(crate) fn withdraw(&self, now: Time) -> bool {
        self.update(|bucket| {
            bucket.refill(now);
            let affordable = bucket.tokens >= 1.0 - ROUNDING;
            if affordable && bucket.settings.enabled {
                bucket.tokens -= 1.0;
            }
            affordable || !bucket.settings.enabled
        })
    }

    /// Gives back a token that bought nothing.
    pub(crate) fn refund(&self) {
        self.update(|bucket| bucket.tokens += 1.0);
    }

    /// The whole tokens left, or `None` if there is no budget.
    pub(crate) fn balance(&self, now: Time) -> Option<u32> {
        self.update(|bucket| {
            bucket.refill(now);
            bucket.settings.enabled.then_some((bucket.tokens + ROUNDING) as u32)
        })
    }

    fn update<R>(&self, change: impl FnOnce(&mut Bucket) -> R) -> R {
        let mut bucket = self.bucket.lock();
        let result = change(&mut bucket);
        let burst = f64::from(bucket.settings.burst);
        bucket.tokens = bucket.tokens.min(burst);
        self.full.store(bucket.tokens >= burst, Ordering::Relaxed);
        result
    }
}
