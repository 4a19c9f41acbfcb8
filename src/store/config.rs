use super::Store;
use crate::settings::codec::Text;
use crate::settings::{ConfigError, section};

section! {
    /// Where dead letters and idempotency keys are kept: the `[store]` table of the settings file.
    pub struct StoreConfig => StoreSettings check check {
        /// "sqlite://seawall.db" or "postgres://user@host/database". It has no default, so that nobody stores to a disk
        /// that vanishes. Changing it needs a restart.
        @into url: String as Text,
    }
}

fn check(settings: &StoreSettings) -> Result<(), ConfigError> {
    settings.unopened().map(drop)
}

impl StoreSettings {
    pub(crate) fn unopened(&self) -> Result<Store, ConfigError> {
        let missing = || ConfigError::at("url", r#"is missing; write one, as in url = "sqlite://seawall.db""#);
        Store::unopened(self.url.as_deref().ok_or_else(missing)?, true)
            .map_err(|error| ConfigError::at("url", error.to_string()))
    }
}
