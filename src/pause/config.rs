use std::time::Duration;

use crate::settings::codec::{Count, Delay, Flag};
use crate::settings::section;

section! {
    /// Settings for a [`RetryAfterLayer`](super::RetryAfterLayer).
    pub struct RetryAfterConfig => RetryAfterSettings {
        /// Whether one call's wait holds back the others. Default: true.
        enabled: bool as Flag = true,
        /// The longest pause, and the longest that a call waits for one. It keeps one absurd hint from shutting a
        /// client for a day. Default: 60s.
        max_wait: Duration as Delay = Duration::from_secs(60),
        /// The calls that may wait for one pause to end. Each holds its request in memory. Default: 1000000.
        max_waiting: u32 as Count<0> = 1_000_000,
    }
}
