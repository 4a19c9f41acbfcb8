//! Where a request goes, in whichever form its client library has that.

use http::Uri;

use super::key::Key;

/// Reading reqwest's URL as it is spares each call a parse and two allocations.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Uri(&'a Uri),
    #[cfg(feature = "reqwest")]
    Url(&'a reqwest::Url),
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn origin(self) -> Key {
        match self {
            Self::Uri(uri) => Key::origin(uri),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => Key::origin_of(url.scheme(), url.host_str(), url.port()),
        }
    }

    #[inline]
    pub(crate) fn path(self) -> &'a str {
        match self {
            Self::Uri(uri) => uri.path(),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.path(),
        }
    }

    /// The URI, unless it is a URL that no URI can stand for. reqwest refuses to send such a URL.
    pub(crate) fn to_uri(self) -> Option<Uri> {
        match self {
            Self::Uri(uri) => Some(uri.clone()),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.as_str().parse().ok(),
        }
    }
}
