//! Finds where in a file each setting is written.

use toml::de::{DeTable, DeValue};

use crate::settings::Value;

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The line of the key at `path`. For one that is inherited or left out, the line of the nearest section around it.
pub(super) fn line_of(text: &str, path: &[String]) -> Option<usize> {
    let document = DeTable::parse(text).ok()?;
    let root = DeValue::Table(document.into_inner());
    let mut value = &root;
    let mut offset = None;
    for step in path {
        let Some((start, inner)) = step_into(value, step) else { break };
        offset = Some(start);
        value = inner;
    }
    offset.map(|offset| line_at(text, offset))
}

/// The path of the key whose value is written at `offset`, in a text that need not be valid. It is empty if there is none.
pub(super) fn path_at(text: &str, offset: usize) -> Vec<String> {
    let (document, _) = DeTable::parse_recoverable(text);
    path_in(document.get_ref(), offset).unwrap_or_default()
}

fn path_in(table: &DeTable<'_>, offset: usize) -> Option<Vec<String>> {
    table.iter().find_map(|(key, value)| {
        let mut path = match value.get_ref().as_table() {
            Some(inner) => path_in(inner, offset)?,
            None if value.span().contains(&offset) => Vec::new(),
            None => return None,
        };
        path.insert(0, key.get_ref().to_string());
        Some(path)
    })
}

/// The key `step` of a table, or the item of a list with that number from 1, and where it starts.
fn step_into<'a>(value: &'a DeValue<'a>, step: &str) -> Option<(usize, &'a DeValue<'a>)> {
    if let Some(items) = value.as_array() {
        let item = items.get(step.parse::<usize>().ok()?.checked_sub(1)?)?;
        return Some((item.span().start, item.get_ref()));
    }
    let (key, inner) = value.as_table()?.get_key_value(step)?;
    Some((key.span().start, inner.get_ref()))
}

/// Puts the keys of `value`, which was read from `text`, in the file's order, so that its first mistake is found first.
///
/// The `toml` crate sorts them by name. Its feature `preserve_order` would change that for the user's own tables too.
pub(super) fn sort_as_written(value: &mut Value, text: &str) {
    if let Ok(document) = DeTable::parse(text) {
        sort_table(value, document.get_ref());
    }
}

fn sort_table(value: &mut Value, written: &DeTable<'_>) {
    let Value::Table(entries) = value else { return };
    entries.sort_by_cached_key(|(key, _)| written.get_key_value(key.as_str()).map(|(key, _)| key.span().start));
    for (key, value) in entries {
        if let Some(written) = written.get(key.as_str()).and_then(|written| written.get_ref().as_table()) {
            sort_table(value, written);
        }
    }
}
