//! Finds the line on which a setting is written.

use toml::de::{DeTable, DeValue};

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The line of the key at `path`. For one that is inherited or left out, the line of the nearest section around it.
pub(super) fn line_of(text: &str, path: &[String]) -> Option<usize> {
    let document = DeTable::parse(text).ok()?;
    let (mut table, mut offset) = (Some(document.get_ref()), None);
    for step in path {
        let Some((key, value)) = table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == step)) else {
            break;
        };
        (table, offset) = (DeValue::as_table(value.get_ref()), Some(key.span().start));
    }
    offset.map(|offset| line_at(text, offset))
}
