//! The request headers that hold credentials.

use http::HeaderName;

/// The headers that say whose request it is, and so whose quota it draws on.
///
/// A header's place here is part of the digest that a fleet shares, so a new one goes at the end.
const IDENTIFYING: [&str; 6] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "x-auth-token", "private-token"];

/// Secrets that do not tell quotas apart. Cookies and session tokens change while the account stays the same, and a
/// proxy's password never reaches the peer. If they counted, a call could miss the pause that its quota is under.
const OTHER_SECRETS: [&str; 3] = ["cookie", "proxy-authorization", "x-amz-security-token"];

/// The headers that tell one account from another.
pub(crate) fn identifying() -> impl Iterator<Item = HeaderName> {
    IDENTIFYING.into_iter().map(HeaderName::from_static)
}

/// Whether the value of this header must never be stored.
pub(crate) fn is_secret(name: &HeaderName) -> bool {
    IDENTIFYING.contains(&name.as_str()) || OTHER_SECRETS.contains(&name.as_str())
}

/// A word that ends like one of these names a secret, as in `x-vault-token` and `x-oauth`.
const SECRET_ENDINGS: [&str; 16] = [
    "apikey",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "session",
    "sessionid",
    "token",
];

/// A key with one of these in its name says where a request belongs, and opens nothing.
const HARMLESS_KEYS: [&str; 9] =
    ["cache", "dedup", "object", "ordering", "partition", "public", "routing", "shard", "surrogate"];

/// Whether a request's header is a known secret, or is named like one.
///
/// A webhook's signature is none. It vouches for one body alone, and the receiver would refuse the request without it.
pub(crate) fn looks_secret(name: &HeaderName) -> bool {
    let text = name.as_str();
    if text.contains("idempoten") || text.ends_with("signature") {
        return false;
    }
    let has_secret_word =
        text.split(['-', '_', '.']).any(|word| SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)));
    let is_key = text.ends_with("key") || text.contains("api-key") || text.contains("api_key");
    is_secret(name) || has_secret_word || (is_key && !HARMLESS_KEYS.iter().any(|word| text.contains(word)))
}
