//! What a reload changed.

use std::fmt;

/// A log line lists no more than this many changes.
const MAX_LISTED: usize = 50;

/// One setting whose value in force has changed, or one whole section or policy that has come or gone.
///
/// Its values are written as in the file, without passwords.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingChange {
    /// Its full name, such as `client.payments.retry.max_attempts`.
    pub setting: String,
    /// Its value before, or `None` if it was unset.
    pub from: Option<String>,
    /// Its value now, or `None` if it is unset.
    pub to: Option<String>,
}

impl fmt::Display for SettingChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.as_deref().unwrap_or("unset");
        let to = self.to.as_deref().unwrap_or("unset");
        write!(f, "{} changed from {from} to {to}", self.setting)
    }
}

pub(super) fn describe_reload(changes: &[SettingChange], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("new settings are in force")?;
    for (place, change) in changes.iter().take(MAX_LISTED).enumerate() {
        write!(f, "{} {change}", if place == 0 { ':' } else { ';' })?;
    }
    match changes.len().saturating_sub(MAX_LISTED) {
        0 => Ok(()),
        unlisted => write!(f, "; and {unlisted} more"),
    }
}
