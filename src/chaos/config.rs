#![expect(clippy::should_implement_trait, reason = "the setter `add` is named after its key")]

use std::time::Duration;

use crate::settings::codec::{Count, Delay, Flag, Nested, Ratio, Word};
use crate::settings::{choice, section};

section! {
    /// Settings for a [`ChaosLayer`](super::ChaosLayer).
    pub struct ChaosConfig => ChaosSettings {
        /// Whether to inject anything. Default: true.
        enabled: bool as Flag = true,
        /// The share of calls that fail. Default: 0%.
        error_rate: f64 as Ratio = 0.0,
        /// Slows calls down. Unset: none is slowed.
        latency: ChaosLatencyConfig as Nested,
        /// Whether faults come before or after the real call. Default: before.
        stage: ChaosStage as Word = ChaosStage::Before,
        /// The same seed picks the same calls. Unset: other calls in each run.
        seed: u32 as Count<0>,
    }
}

section! {
    /// How many calls a [`ChaosLayer`](super::ChaosLayer) slows down, and by how much.
    pub struct ChaosLatencyConfig => ChaosLatencySettings {
        /// Whether to add latency. Default: true.
        enabled: bool as Flag = true,
        /// The time that is added. With "never" the call hangs. Default: 1s.
        add: Duration as Delay = Duration::from_secs(1),
        /// The share of calls that are slowed. Default: 100%.
        rate: f64 as Ratio = 1.0,
    }
}

choice! {
    /// When a [`ChaosLayer`](super::ChaosLayer) strikes.
    pub enum ChaosStage {
        /// A call that is to fail is never made.
        Before = "before",
        /// The call is made and its answer lost or held back, as when a server commits and the connection breaks.
        After = "after",
    }
}
