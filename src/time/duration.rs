//! Reading a duration such as `1m30s`. The command compiles this file too.

use std::time::Duration;

use humantime::DurationError;

/// humantime reads one term at a time here, since its own sum can panic: `18446744073709551615s 1000ms`.
pub(crate) fn parse(text: &str) -> Result<Duration, DurationError> {
    let same_term = |before: &u8, after: &u8| !before.is_ascii_alphabetic() || after.is_ascii_alphabetic();
    let terms = text.trim().as_bytes().chunk_by(same_term);
    let terms = terms.map(|term| humantime::parse_duration(&String::from_utf8_lossy(term)));
    terms
        .reduce(|sum, term| sum?.checked_add(term?).ok_or(DurationError::NumberOverflow))
        .ok_or(DurationError::Empty)?
}
