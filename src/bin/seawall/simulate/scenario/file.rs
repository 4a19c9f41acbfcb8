//! Reads a scenario, and says where a mistake in it is.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;

use anyhow::{Error, Result, anyhow, bail};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Scenario, limits};
use crate::text::plain;
use crate::toml_text;

const MAX_SIZE: u64 = 64 << 10;

const BUILT_IN: [(&str, &str); 6] = [
    ("spiral", include_str!("builtin/spiral.toml")),
    ("flaky", include_str!("builtin/flaky.toml")),
    ("outage", include_str!("builtin/outage.toml")),
    ("throttled", include_str!("builtin/throttled.toml")),
    ("overload", include_str!("builtin/overload.toml")),
    ("tail", include_str!("builtin/tail.toml")),
];

impl Scenario {
    /// The built-in scenario called `name`, or else the file at that path.
    pub fn load(name: &str) -> Result<Self> {
        match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => parse(name, text),
            None => read(name).and_then(|text| parse(name, &text)),
        }
        .map_err(|error| anyhow!(plain(&error.to_string())))
    }
}

fn read(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let known = BUILT_IN.map(|(name, _)| name).join(", ");
            bail!("{path}: is neither a file nor a built-in scenario ({known}, herd)")
        }
        Err(error) => bail!("{path}: cannot be read: {error}"),
        Ok(size) if size as u64 > MAX_SIZE => bail!("{path}: is larger than 64 KiB, the limit for a scenario file"),
        Ok(_) => toml_text::decode(&bytes).map_err(|invalid| anyhow!("{path}:{}: {invalid}", invalid.line)),
    }
}

fn parse(name: &str, text: &str) -> Result<Scenario> {
    let at = |offset: usize, message: String| -> Error {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        anyhow!("{name}:{line}: {message}")
    };
    let offset = |error: &toml::de::Error| error.span().unwrap_or_default();
    let document = DeTable::parse(text)
        .map_err(|error| at(offset(&error).start, format!("not valid TOML: {}", error.message().trim_end())))?;
    let mut places = Vec::new();
    list_table("", document.get_ref(), &mut places);

    let scenario = deserialize(document.clone()).map_err(|error| {
        let error = first_in_file(error, document);
        let span = offset(&error);
        let message = reword(error.message());
        let place = places.iter().rfind(|(_, place)| *place == span);
        at(span.start, place.map_or(message.clone(), |(key, _)| format!("{key}: {message}")))
    })?;
    limits::check(&scenario).map_err(|(key, message)| {
        // A key that was left out is reported at the table around it.
        let place = places.iter().filter(|(path, _)| key.starts_with(path)).max_by_key(|(path, _)| path.len());
        at(place.map_or(0, |(_, span)| span.start), format!("{key}: {message}"))
    })?;
    Ok(Scenario { name: name.to_owned(), ..scenario })
}

fn deserialize(document: Spanned<DeTable<'_>>) -> Result<Scenario, toml::de::Error> {
    Scenario::deserialize(toml::Deserializer::from(document))
}

/// Keys are read in the order of their names, so the part of the file before `error` may hold another mistake.
fn first_in_file(mut error: toml::de::Error, mut document: Spanned<DeTable<'_>>) -> toml::de::Error {
    // Such an error points at the table that lacks the key, and cutting the file short causes more of them.
    let is_missing_key = |error: &toml::de::Error| error.message().starts_with("missing field");
    while let Some(span) = error.span().filter(|_| !is_missing_key(&error)) {
        cut_table(document.get_mut(), span.start);
        match deserialize(document.clone()) {
            Err(earlier) if !is_missing_key(&earlier) && earlier.span().is_some_and(|at| at.start < span.start) => {
                error = earlier;
            }
            _ => break,
        }
    }
    error
}

/// Removes what is written at `offset` or after it.
fn cut_table(table: &mut DeTable<'_>, offset: usize) {
    let entries = std::mem::take(table).into_iter().filter(|(key, _)| key.span().start < offset);
    for (key, mut value) in entries {
        if cut_value(&mut value, offset) {
            table.insert(key, value);
        }
    }
}

/// Returns whether any of `value` is left.
fn cut_value(value: &mut Spanned<DeValue<'_>>, offset: usize) -> bool {
    let begins_before = value.span().start < offset;
    match value.get_mut() {
        DeValue::Table(table) => cut_table(table, offset),
        DeValue::Array(items) => items.iter_mut().for_each(|item| _ = cut_value(item, offset)),
        _ => {}
    }
    begins_before
}

/// Where each key and each value is written, by dotted path.
type Places = Vec<(String, Range<usize>)>;

fn list_table(prefix: &str, table: &DeTable<'_>, places: &mut Places) {
    for (key, value) in table {
        let path = format!("{prefix}{}", key.get_ref());
        places.push((path.clone(), key.span()));
        list_value(path, value, places);
    }
}

fn list_value(path: String, value: &Spanned<DeValue<'_>>, places: &mut Places) {
    places.push((path.clone(), value.span()));
    match value.get_ref() {
        DeValue::Table(table) => list_table(&format!("{path}."), table, places),
        DeValue::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| list_value(format!("{path}[{index}]"), item, places));
        }
        _ => {}
    }
}

/// Puts serde's message in the words of a TOML file, and suggests the nearest name for an unknown one.
fn reword(message: &str) -> String {
    let message = (message.replacen("field `", "key `", 1).replacen("variant `", "value `", 1))
        .replace("invalid type: map, expected a sequence", "is a list of tables; write [[fault]]");
    let mut names = message.split('`').skip(1).step_by(2);
    let Some(typed) = names.next().filter(|_| message.starts_with("unknown")) else { return message };
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    match names.filter(|name| likeness(name) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("{}; did you mean `{nearest}`?", message.split(", expected").next().unwrap_or("")),
        None => message,
    }
}
