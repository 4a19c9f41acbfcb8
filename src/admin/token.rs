//! The secret that a request to the admin routes must present.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

use crate::ConfigError;

/// It is never empty.
pub(super) struct Token(String);

impl Token {
    /// `None` for blank text, which is what an unset variable or an empty secret file gives.
    pub(super) fn new(text: &str) -> Result<Option<Self>, ConfigError> {
        let text = text.trim();
        if !text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err(ConfigError::at("token", "must be one line of printable ASCII, since it is sent in a header"));
        }
        Ok((!text.is_empty()).then(|| Self(text.to_owned())))
    }

    /// The time that this takes does not depend on how much of the token was right.
    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((scheme, presented)) = credentials.and_then(|text| text.split_once(' ')) else { return false };
        scheme.eq_ignore_ascii_case("bearer") && presented.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}
