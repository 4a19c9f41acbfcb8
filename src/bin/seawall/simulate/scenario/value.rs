//! The kinds of value in a scenario file, spelt as in a settings file. Each checks its range as it is read.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};
use toml::Value;

const MAX_SPAN: Duration = Duration::from_secs(24 * 60 * 60);

/// A time from `MIN_MILLIS` up to a day.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<const MIN_MILLIS: u64>(pub Duration);

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Count<const MIN: u32, const MAX: u32>(pub u32);

/// A number up to `MAX`, and not below zero.
#[derive(Clone, Copy, Debug)]
pub struct Number<const ZERO_ALLOWED: bool, const MAX: u32>(pub f64);

/// A share of the whole, written `"10%"` or `0.1`.
#[derive(Clone, Copy, Debug)]
pub struct Share(pub f64);

impl<const MIN: u32, const MAX: u32> Default for Count<MIN, MAX> {
    fn default() -> Self {
        Self(MIN)
    }
}

impl<'de, const MIN_MILLIS: u64> Deserialize<'de> for Span<MIN_MILLIS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = format!(r#"a time with its unit, from {MIN_MILLIS}ms to 24h, such as "30s" or "250ms""#);
        read(deserializer, &expected, |value| {
            // In lower case, so that "5M" is five minutes and not five months.
            let span = crate::duration::parse(&value.as_str()?.to_lowercase()).ok()?;
            (Duration::from_millis(MIN_MILLIS)..=MAX_SPAN).contains(&span).then_some(Self(span))
        })
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer, &format!("a whole number from {MIN} to {MAX}"), |value| {
            let fits = |count: &f64| count.fract() == 0.0 && (f64::from(MIN)..=f64::from(MAX)).contains(count);
            number(value).filter(fits).map(|count| Self(count as u32))
        })
    }
}

impl<'de, const ZERO_ALLOWED: bool, const MAX: u32> Deserialize<'de> for Number<ZERO_ALLOWED, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lowest = if ZERO_ALLOWED { "from 0" } else { "above 0," };
        read(deserializer, &format!("a number {lowest} up to {MAX}"), |value| {
            let fits = |&number: &f64| number <= f64::from(MAX) && (number > 0.0 || ZERO_ALLOWED && number == 0.0);
            number(value).filter(fits).map(Self)
        })
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer, r#"a rate from 0% to 100%, such as "10%" or 0.1"#, |value| {
            let share = match value.as_str().and_then(|text| text.trim().strip_suffix('%')) {
                Some(percent) => percent.trim().parse::<f64>().ok()? / 100.0,
                // A bare 1 could mean 1% or 100%.
                None => number(value).filter(|&share| share < 1.0 || value.is_float())?,
            };
            (0.0..=1.0).contains(&share).then_some(Self(share))
        })
    }
}

fn read<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    parse(&value).ok_or_else(|| D::Error::custom(format!("expected {expected}, found {value}")))
}

/// A number, in quotes or not.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Integer(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        _ => value.as_str()?.trim().parse().ok(),
    }
}
