//! The defaults that a client policy has and the standalone layers do not.
//!
//! Each gives way to what the user wrote. They are written into the config as ordinary settings, so that
//! `seawall check` shows them, and so that the settings in force can be saved and read back with the same effect.

use std::time::Duration;

use crate::BreakerConfig;
use crate::http::HttpRetryConfig;
use crate::policy::ClientConfig;
use crate::settings::Section;

/// As good as no limit. A waiting call holds its own request, so the caller has spent that memory already.
const LONG_QUEUE: u32 = 1_000_000;

/// RFC 9110 (421) and RFC 8470 (425) say that such a request was not processed and may be sent again.
const NOT_RUN: [u16; 2] = [421, 425];
/// Cloudflare's 520 to 524 say that it could not get an answer from the origin, and 529 is Anthropic's "overloaded".
const VENDOR_STATUSES: [u16; 6] = [520, 521, 522, 523, 524, 529];

impl ClientConfig {
    pub(in crate::policy) fn add_preset_defaults(&mut self) {
        let retry = self.retry.get_or_insert_default();
        let throttling = self.throttling.get_or_insert_default();
        throttling.max_attempts = throttling.max_attempts.or(retry.base.max_attempts);
        throttling.use_budget.get_or_insert(retry.base.budget.is_some());
        add_statuses(retry);

        // A threshold that was written was chosen for a breaker that counts every attempt and every 503.
        let breaker = self.breaker.get_or_insert_default();
        let has_threshold = has_threshold(&breaker.base);
        breaker.count_retries.get_or_insert(has_threshold);
        breaker.base.allow_for_chance.get_or_insert(!has_threshold);
        if has_threshold {
            throttling.statuses.get_or_insert_with(|| vec![429]);
        }
        add_probe_defaults(&mut breaker.base);

        if self.batch == Some(true) {
            self.add_batch_defaults();
        }

        // A client's own callers would rather wait than fail, and their deadline bounds the wait.
        let bulkhead = self.bulkhead.get_or_insert_default();
        bulkhead.base.max_queue.get_or_insert(LONG_QUEUE);
        bulkhead.base.max_wait.get_or_insert(Duration::MAX);
        if let Some(rate_limit) = &mut self.rate_limit {
            rate_limit.max_wait.get_or_insert(Duration::MAX);
        }

        let retry_after = self.retry_after.get_or_insert_default();
        retry_after.base.max_waiting.get_or_insert(LONG_QUEUE);
        retry_after.scoped.get_or_insert(true);
        retry_after.pause_when_spent.get_or_insert(true);
        let retry = self.retry.get_or_insert_default();
        retry.base.max_wait = retry.base.max_wait.or(retry_after.base.max_wait);
    }

    fn add_batch_defaults(&mut self) {
        // Enough attempts to last until the breaker opens, which then bounds the load in place of the budget.
        let retry = &mut self.retry.get_or_insert_default().base;
        retry.max_attempts.get_or_insert(10);
        retry.budget.get_or_insert_with(|| crate::retry::BudgetConfig::default().enabled(false));
        // Hourly quotas are common.
        self.retry_after.get_or_insert_default().base.max_wait.get_or_insert(Duration::from_secs(3600));
    }
}

fn add_statuses(retry: &mut HttpRetryConfig) {
    if retry.statuses.is_some() {
        return;
    }
    let mut statuses = [&retry.resolve().statuses[..], &NOT_RUN, &VENDOR_STATUSES].concat();
    statuses.sort_unstable();
    statuses.dedup();
    retry.statuses = Some(statuses);
    retry.not_run_statuses.get_or_insert_with(|| [&NOT_RUN[..], &[429]].concat());
}

fn has_threshold(breaker: &BreakerConfig) -> bool {
    breaker.failure_rate.is_some()
        || breaker.window.is_some()
        || breaker.min_calls.is_some()
        || breaker.consecutive_failures.is_some()
        || breaker.slow_call.is_some()
}

/// A probe costs the peer one request, and each second that it is put off refuses calls that would have worked.
fn add_probe_defaults(breaker: &mut BreakerConfig) {
    let has_open_time = breaker.open_for.is_some() || breaker.max_open_for.is_some();
    let has_probe_limits = breaker.probes.is_some() || breaker.probe_timeout.is_some();
    breaker.eager_probes.get_or_insert(!has_open_time && !has_probe_limits);
    if !has_open_time {
        breaker.open_for = Some(Duration::from_secs(1));
        breaker.max_open_for = Some(Duration::from_secs(2));
    }
}
