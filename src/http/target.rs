//! Where a request goes, in whichever form its client library has that.

use std::hash::Hasher;

use http::Uri;

use super::OriginUrl;
use super::key::Key;
use crate::digest;

/// Reading reqwest's URL as it is spares each call a parse and two allocations.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Uri(&'a Uri),
    /// The path and query of a URI, at an endpoint.
    AtEndpoint(&'a Uri, &'a OriginUrl),
    #[cfg(feature = "reqwest")]
    Url(&'a reqwest::Url),
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn origin(self) -> Key {
        match self {
            Self::Uri(uri) => Key::origin(uri),
            Self::AtEndpoint(_, endpoint) => endpoint.key().clone(),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => origin_of_url(url),
        }
    }

    #[inline]
    pub(crate) fn path(self) -> &'a str {
        match self {
            Self::Uri(uri) | Self::AtEndpoint(uri, _) => uri.path(),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.path(),
        }
    }

    /// Whether `url` is the same place. A fragment is never sent, so it does not count.
    #[inline]
    pub(crate) fn is_url(self, url: &str) -> bool {
        match self {
            Self::AtEndpoint(uri, endpoint) => endpoint.with_path_of(uri) == without_fragment(url),
            Self::Uri(uri) => uri == without_fragment(url),
            #[cfg(feature = "reqwest")]
            Self::Url(own) => own.as_str() == url || without_fragment(own.as_str()) == without_fragment(url),
        }
    }

    /// A digest of the path without its ids, so that `/orders/17` and `/orders/18` are one route.
    pub(crate) fn route(self) -> u64 {
        let mut hasher = digest::hasher();
        for segment in self.path().split('/') {
            let is_id = segment.bytes().any(|byte| byte.is_ascii_digit());
            digest::write_bytes(&mut hasher, if is_id { b"{id}" } else { segment.as_bytes() });
        }
        hasher.finish()
    }

    /// The URI, unless it is a URL that no URI can stand for. reqwest refuses to send such a URL.
    pub(crate) fn to_uri(self) -> Option<Uri> {
        match self {
            Self::Uri(uri) => Some(uri.clone()),
            Self::AtEndpoint(uri, endpoint) => Some(endpoint.with_path_of(uri)),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.as_str().parse().ok(),
        }
    }
}

fn without_fragment(url: &str) -> &str {
    url.split('#').next().unwrap_or_default()
}

#[cfg(feature = "reqwest")]
#[inline]
fn origin_of_url(url: &reqwest::Url) -> Key {
    let scheme = url.scheme();
    let authority = url.authority();
    // Without userinfo, such a URL starts with its origin as a key writes it.
    if matches!(scheme, "http" | "https") && !authority.contains('@') {
        return Key::new(&url.as_str()[..scheme.len() + "://".len() + authority.len()]);
    }
    Key::origin(&format!("{scheme}://{authority}").parse().unwrap_or_default())
}
