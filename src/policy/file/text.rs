//! Turns the bytes of a TOML file into text. The command compiles this file too.

use std::fmt;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// The first place in a file whose bytes are not text.
#[derive(Debug)]
pub(crate) struct InvalidBytes {
    pub(crate) line: usize,
    column: usize,
    encoding: &'static Encoding,
}

impl fmt::Display for InvalidBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column {} is not valid {}; save the file as UTF-8", self.column, self.encoding.name())
    }
}

/// Follows a byte-order mark, so it reads the UTF-16 that Windows tools write too.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, InvalidBytes> {
    let mut decoder = UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len()).expect("the file's size is limited");
    let mut text = String::with_capacity(room);
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result == DecoderResult::InputEmpty {
        return Ok(with_plain_spaces(&text));
    }
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Err(InvalidBytes {
        line: 1 + text.matches('\n').count(),
        column: 1 + last_line.chars().count(),
        encoding: decoder.encoding(),
    })
}

/// Text copied from a web page has no-break spaces, which TOML allows only in quotes and comments. There they stay.
fn with_plain_spaces(text: &str) -> String {
    // Two spaces take as many bytes as one of those, so a token has the same place in both texts.
    let plain = text.replace('\u{a0}', "  ");
    let tokens = Source::new(&plain).lex().map(|token| {
        let from = if token.kind() == TokenKind::Whitespace { &plain } else { text };
        &from[token.span().start()..token.span().end()]
    });
    tokens.collect()
}
