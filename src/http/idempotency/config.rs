use std::time::Duration;

use crate::http::server::{Caller, CallerWord};
use crate::settings::codec::{Flag, Size, TimeLimit};
use crate::settings::{ConfigError, section};

section! {
    /// Settings for an [`IdempotencyLayer`](super::IdempotencyLayer).
    pub struct IdempotencyConfig => IdempotencySettings check check {
        /// Whether keys are honoured. Default: true.
        enabled: bool as Flag = true,
        /// Whose key it is: "identity", "header:NAME", "credentials" or "all". It has no default, since a wrong guess
        /// would show one caller another's response.
        caller: Caller as CallerWord,
        /// Answer a POST or PATCH that has no key with 400. Default: false.
        required: bool as Flag = false,
        /// How long a response is kept for duplicates. Default: 24h.
        ttl: Duration as TimeLimit = Duration::from_secs(24 * 3600),
        /// How long a key stays claimed after a crash or a timeout. Default: 60s.
        lease: Duration as TimeLimit = Duration::from_secs(60),
        /// The largest request that may carry a key, and the largest response that is kept. Default: 1MiB.
        max_body: usize as Size = 1 << 20,
        /// The longest that a request waits for the store. Default: 5s.
        store_timeout: Duration as TimeLimit = Duration::from_secs(5),
    }
}

fn check(settings: &IdempotencySettings) -> Result<(), ConfigError> {
    let fault = match settings.caller {
        None if settings.enabled => "is missing",
        Some(Caller::Ip) => "cannot be an address, which callers share and change",
        _ => return Ok(()),
    };
    Err(ConfigError::at("caller", format!(r#"{fault}; write "identity", "header:x-account", "credentials" or "all""#)))
}
