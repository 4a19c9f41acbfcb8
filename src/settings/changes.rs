//! What differs between two versions of the settings.

use super::{Value, redact_url};
use crate::event::SettingChange;

/// One version of a setting or a section.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    pub(crate) in_force: Option<&'a Value>,
    pub(crate) written: Option<&'a Value>,
}

impl Version<'_> {
    fn get(self, key: &str) -> Self {
        Self {
            in_force: self.in_force.and_then(|table| table.get(key)),
            written: self.written.and_then(|table| table.get(key)),
        }
    }

    /// A whole section is shown as it was written, since its defaults would fill a screen.
    fn show(self) -> Option<String> {
        match (self.in_force?, self.written) {
            (Value::Table(_), Some(written)) => Some(as_toml(written)),
            (in_force, _) => Some(as_toml(in_force)),
        }
    }
}

/// Compares what is in force, so a value that is only spelt another way is no change, and an inherited one is.
pub(crate) fn between(before: Version<'_>, after: Version<'_>) -> Vec<SettingChange> {
    let mut changes = Vec::new();
    compare(&mut Vec::new(), before, after, &mut changes);
    changes
}

fn compare<'a>(path: &mut Vec<&'a str>, before: Version<'a>, after: Version<'a>, changes: &mut Vec<SettingChange>) {
    match (before.in_force, after.in_force) {
        (old, new) if old == new => {}
        (Some(old_table @ Value::Table(old)), Some(Value::Table(new))) => {
            let added = new.iter().filter(|(key, _)| old_table.get(key).is_none());
            for (key, _) in old.iter().chain(added) {
                path.push(key);
                compare(path, before.get(key), after.get(key), changes);
                path.pop();
            }
        }
        _ => {
            let setting = path.join(".").escape_debug().to_string();
            changes.push(SettingChange { setting, from: before.show(), to: after.show() });
        }
    }
}

/// Unlike a value's `Display`, this leaves a URL its host, which may be the very thing that changed.
fn as_toml(value: &Value) -> String {
    match value {
        Value::Text(text) if text.contains("://") => format!("{:?}", redact_url(text)),
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(as_toml)).join(", ")),
        Value::Table(entries) if entries.is_empty() => "{}".to_owned(),
        Value::Table(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{} = {}", key.escape_debug(), as_toml(value)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        _ => value.to_string(),
    }
}
