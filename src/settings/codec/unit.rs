//! Durations and sizes, which are never written without a unit.

use std::time::Duration;

use bytesize::ByteSize;

use super::Codec;
use crate::settings::{ConfigError, Value, schema};

/// A duration. `Duration::MAX` is written `"off"` or `"never"`.
pub(crate) struct Span<const ZERO_ALLOWED: bool>;
/// A wait, where zero means no wait.
pub(crate) type Delay = Span<true>;
/// A limit or window, where zero would let nothing through.
pub(crate) type TimeLimit = Span<false>;

impl<const ZERO_ALLOWED: bool> Codec<Duration> for Span<ZERO_ALLOWED> {
    fn parse(value: &Value) -> Result<Duration, ConfigError> {
        // In lower case, so that "5M" is five minutes and not five months.
        match value.word().as_deref() {
            Some("off" | "never") => Ok(Duration::MAX),
            word => word
                .and_then(|word| crate::time::duration::parse(word).ok())
                .ok_or_else(|| value.unexpected(r#"a time with its unit, such as "30s", "1.5s" or "250ms""#)),
        }
    }

    fn print(duration: &Duration) -> Value {
        match *duration {
            Duration::MAX => "off".into(),
            duration => Value::Text(humantime::format_duration(duration).to_string()),
        }
    }

    fn schema() -> Value {
        schema::of_type("string")
    }

    fn check(duration: &Duration) -> Result<(), ConfigError> {
        if duration.is_zero() && !ZERO_ALLOWED {
            return Err(ConfigError::new(r#"must be longer than zero, as in "30s"; "off" lifts a limit"#));
        }
        Ok(())
    }
}

/// A number of bytes.
pub(crate) struct Size;

impl Codec<usize> for Size {
    fn parse(value: &Value) -> Result<usize, ConfigError> {
        value
            .word()
            .filter(|word| word.ends_with(char::is_alphabetic))
            .and_then(|word| word.parse::<ByteSize>().ok())
            .and_then(|size| size.as_u64().try_into().ok())
            .ok_or_else(|| value.unexpected(r#"a size with its unit, such as "1MiB", "64KiB" or "0B""#))
    }

    /// In the largest unit that loses nothing.
    fn print(&bytes: &usize) -> Value {
        for (unit, size) in [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)] {
            if bytes > 0 && bytes % size == 0 {
                return Value::Text(format!("{}{unit}", bytes / size));
            }
        }
        Value::Text(format!("{bytes}B"))
    }

    fn schema() -> Value {
        schema::of_type("string")
    }
}
