//! Counts, factors and rates.

use super::Codec;
use crate::settings::{ConfigError, Value, schema};

/// A whole number from `MIN` to `MAX`.
pub(crate) struct Count<const MIN: u32, const MAX: u32 = { u32::MAX }>;

impl<const MIN: u32, const MAX: u32> Count<MIN, MAX> {
    fn out_of_range(value: &Value) -> ConfigError {
        match (MAX, value) {
            (u32::MAX, Value::Integer(..=0xffff_ffff) | Value::Text(_)) => {
                value.unexpected(&format!("a whole number, {MIN} or more"))
            }
            _ => value.unexpected(&format!("a whole number from {MIN} to {MAX}")),
        }
    }
}

impl<T: Copy + TryFrom<i64> + Into<i64>, const MIN: u32, const MAX: u32> Codec<T> for Count<MIN, MAX> {
    fn parse(value: &Value) -> Result<T, ConfigError> {
        let whole = number(value).filter(|number| number.fract() == 0.0);
        whole.and_then(|whole| T::try_from(whole as i64).ok()).ok_or_else(|| Self::out_of_range(value))
    }

    fn print(count: &T) -> Value {
        Value::Integer((*count).into())
    }

    fn schema() -> Value {
        let bound = |bound: u32| Value::Integer(bound.into());
        Value::table([("type", "integer".into()), ("minimum", bound(MIN)), ("maximum", bound(MAX))])
    }

    fn check(count: &T) -> Result<(), ConfigError> {
        let fits = (i64::from(MIN)..=i64::from(MAX)).contains(&(*count).into());
        if fits { Ok(()) } else { Err(Self::out_of_range(&Self::print(count))) }
    }
}

/// A finite number, `MIN` or more.
pub(crate) struct Real<const MIN: u8>;
pub(crate) type NonNegative = Real<0>;
pub(crate) type Factor = Real<1>;

impl<const MIN: u8> Codec<f64> for Real<MIN> {
    fn parse(value: &Value) -> Result<f64, ConfigError> {
        number(value).ok_or_else(|| value.unexpected("a number such as 2 or 1.5"))
    }

    fn print(number: &f64) -> Value {
        Value::Float(*number)
    }

    fn schema() -> Value {
        Value::table([("type", "number".into()), ("minimum", Value::Integer(MIN.into()))])
    }

    fn check(number: &f64) -> Result<(), ConfigError> {
        let fits = number.is_finite() && *number >= f64::from(MIN);
        if fits { Ok(()) } else { Err(Self::print(number).unexpected(&format!("a number, {MIN} or more"))) }
    }
}

/// A share of the whole, written `"50%"` or `0.5`.
pub(crate) struct Share<const ZERO_ALLOWED: bool>;
pub(crate) type Ratio = Share<true>;
pub(crate) type Threshold = Share<false>;

impl<const ZERO_ALLOWED: bool> Share<ZERO_ALLOWED> {
    fn out_of_range(value: &Value) -> ConfigError {
        let lowest = if ZERO_ALLOWED { "from 0%" } else { "above 0%" };
        value.unexpected(&format!(r#"a rate {lowest} up to 100%, such as "50%" or 0.5"#))
    }
}

impl<const ZERO_ALLOWED: bool> Codec<f64> for Share<ZERO_ALLOWED> {
    fn parse(value: &Value) -> Result<f64, ConfigError> {
        let word = value.word();
        if *value == Value::Integer(1) || word.as_deref() == Some("1") {
            return Err(ConfigError::new(r#"1 could mean "1%" or "100%"; write a rate as in "50%""#));
        }
        let share = match word.as_deref().and_then(|word| word.strip_suffix('%')) {
            Some(percent) => percent.trim().parse().ok().map(|percent: f64| percent / 100.0),
            None => number(value),
        };
        share.filter(|share| Self::check(share).is_ok()).ok_or_else(|| Self::out_of_range(value))
    }

    fn print(share: &f64) -> Value {
        Value::Text(format!("{}%", (share * 1e12).round() / 1e10))
    }

    fn schema() -> Value {
        let bounds = [("type", "number".into()), ("minimum", Value::Integer(0)), ("maximum", Value::Integer(1))];
        schema::any_of([Value::table([("type", "string".into()), ("pattern", r"%\s*$".into())]), Value::table(bounds)])
    }

    fn check(share: &f64) -> Result<(), ConfigError> {
        let fits = (0.0..=1.0).contains(share) && (ZERO_ALLOWED || *share > 0.0);
        if fits { Ok(()) } else { Err(Self::out_of_range(&Value::Float(*share))) }
    }
}

/// A number, in quotes or not.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Integer(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        _ => value.word()?.parse().ok(),
    }
}
