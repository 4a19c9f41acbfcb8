//! Cutting text to a length.

/// The longest start of `text` that has at most `max_bytes`.
pub(crate) fn truncated(text: &str, max_bytes: usize) -> &str {
    // `str::floor_char_boundary` needs Rust 1.91.
    let end = (0..=max_bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}
