//! The machinery behind every `*Config` type.
//!
//! A config remembers which of its settings were given. So one policy can extend another, and a default can follow
//! a related setting: `max_delay = "10ms"` lowers the default `base_delay`. Each is declared once, with [`section!`].

#[cfg(all(feature = "http", feature = "config"))]
pub(crate) mod changes;
pub(crate) mod codec;
mod error;
mod foreign;
mod macros;
mod redact;
pub(crate) mod schema;
mod value;

pub use self::error::ConfigError;
pub(crate) use self::macros::{choice, field_type, field_value, section, setter};
pub(crate) use self::redact::redact_url;
#[cfg(all(feature = "axum", feature = "config"))]
pub(crate) use self::redact::redact_urls;
pub(crate) use self::value::Value;

/// A table of settings. Implemented by [`section!`].
pub(crate) trait Section: Clone + Default {
    /// The same settings with every default filled in, as the layers read them.
    type Resolved;

    /// Sets `key`. Returns `Ok(false)` if the section has no such key.
    fn read(&mut self, key: &str, value: &Value) -> Result<bool, ConfigError>;

    /// The settings that were given.
    fn entries(&self) -> Vec<(String, Value)>;

    /// The JSON Schema of each key.
    fn properties() -> Vec<(String, Value)>;

    /// Takes from `base` whatever was not given here.
    fn inherit(&mut self, base: &Self);

    /// Writes the defaults out.
    fn fill(&mut self);

    /// Checks each setting, and the settings against each other.
    fn check(&self) -> Result<(), ConfigError>;

    fn resolve(&self) -> Self::Resolved;

    fn checked(&self) -> Result<Self::Resolved, ConfigError> {
        self.check().map(|()| self.resolve())
    }

    /// The settings of a section that is off unless it is given.
    fn resolve_or_off(section: Option<&Self>) -> Self::Resolved {
        let off = || Self::from_value(&Value::table([("enabled", Value::Bool(false))])).expect("it has that key");
        section.cloned().unwrap_or_else(off).resolve()
    }

    fn from_value(value: &Value) -> Result<Self, ConfigError> {
        let known_keys = || Vec::from_iter(Self::properties().into_iter().map(|(key, _)| key));
        let Value::Table(entries) = value else {
            return Err(value.unexpected(&format!("a table of settings ({})", known_keys().join(", "))));
        };
        let mut section = Self::default();
        // YAML and JSON write an unset key as null.
        for (key, value) in entries.iter().filter(|(_, value)| *value != Value::Null) {
            let error = match section.read(key, value) {
                Ok(true) => continue,
                Ok(false) => ConfigError::unknown_key(&known_keys(), key, value),
                Err(error) => error,
            };
            return Err(error.under(key).with_home(|stray| schema::find(&Self::properties(), stray)));
        }
        Ok(section)
    }
}
