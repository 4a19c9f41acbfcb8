use std::time::Duration;

use crate::settings::codec::{Codec, Count, Delay, Flag};
use crate::settings::{ConfigError, Value, schema, section};

section! {
    /// Settings for a [`HedgeLayer`](super::HedgeLayer).
    pub struct HedgeConfig => HedgeSettings {
        /// Whether to send copies at all. Default: true.
        enabled: bool as Flag = true,
        /// How long a call runs before a copy is sent: a time such as "200ms", or a percentile of recent calls. "p95"
        /// costs about 5% more requests. Default: p95.
        after: HedgeAfter as Trigger = HedgeAfter::Percentile(95.0),
        /// The most copies of one call. Each follows the one before by the same time. Default: 1.
        max_extra: u32 as Count<1, 10> = 1,
    }
}

/// How long a call runs before a copy is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum HedgeAfter {
    /// A fixed time.
    Delay(Duration),
    /// The time within which this percentage of recent calls were answered, from 50 to 99.9. No copy is sent until 50
    /// calls have been timed.
    Percentile(f64),
}

struct Trigger;

const EXPECTED: &str = r#"a time such as "200ms", or a percentile from "p50" to "p99.9""#;

impl Codec<HedgeAfter> for Trigger {
    fn parse(value: &Value) -> Result<HedgeAfter, ConfigError> {
        match value.word().unwrap_or_default().strip_prefix('p') {
            Some(percent) => percent.trim().parse().ok().map(HedgeAfter::Percentile),
            None => Delay::parse(value).ok().map(HedgeAfter::Delay),
        }
        .ok_or_else(|| value.unexpected(EXPECTED))
    }

    fn print(after: &HedgeAfter) -> Value {
        match after {
            HedgeAfter::Delay(delay) => Delay::print(delay),
            HedgeAfter::Percentile(percent) => Value::Text(format!("p{percent}")),
        }
    }

    fn schema() -> Value {
        schema::of_type("string")
    }

    fn check(after: &HedgeAfter) -> Result<(), ConfigError> {
        match after {
            HedgeAfter::Percentile(percent) if !(50.0..=99.9).contains(percent) => {
                Err(Self::print(after).unexpected(EXPECTED))
            }
            _ => Ok(()),
        }
    }
}
