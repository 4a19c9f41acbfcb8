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
