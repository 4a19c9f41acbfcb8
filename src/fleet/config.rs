use crate::settings::codec::{Count, Flag, Text};
use crate::settings::{ConfigError, section};

section! {
    /// How processes share their live state: the `[fleet]` table of the settings file. It needs the feature `redis`,
    /// and changing it needs a restart.
    pub struct FleetConfig => FleetSettings check check {
        /// Whether to share anything. Default: true.
        enabled: bool as Flag = true,
        /// The Redis or Valkey server, such as "redis://127.0.0.1:6379/0". It has no default. Each database of a server
        /// is a fleet of its own. "rediss://" needs the feature `redis-tls` or `redis-tls-ring`.
        @into url: String as Text,
        /// Processes with the same namespace share the state of policies with the same name. Default: "default".
        @into namespace: String as Text = "default".to_owned(),
        /// The processes that must each see a peer fail before its breaker opens for all. Default: 2.
        quorum: u32 as Count<1, 1000> = 2,
    }
}

fn check(settings: &FleetSettings) -> Result<(), ConfigError> {
    match &settings.url {
        _ if !settings.enabled => Ok(()),
        None => Err(ConfigError::at("url", r#"is missing; write one, as in url = "redis://127.0.0.1:6379""#)),
        #[cfg(feature = "redis")]
        Some(url) => super::endpoint::Endpoint::parse(url).map(drop),
        #[cfg(not(feature = "redis"))]
        Some(_) => Err(ConfigError::new("needs seawall's feature `redis`; turn it on in Cargo.toml")),
    }
}
