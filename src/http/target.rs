//! Where a request goes, in whichever form its client library has that.

use std::hash::Hasher;

use http::Uri;

use super::key::Key;
use crate::digest;

/// Reading reqwest's URL as it is spares each call a parse and two allocations.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Uri(&'a Uri),
    #[cfg(feature = "reqwest")]
    Url(&'a SavedUrl),
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub(crate) fn origin(self) -> Key {
        match self {
            Self::Uri(uri) => Key::origin(uri),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.origin(),
        }
    }

    #[inline]
    pub(crate) fn path(self) -> &'a str {
        match self {
            Self::Uri(uri) => uri.path(),
            #[cfg(feature = "reqwest")]
            Self::Url(url) => &url.as_str()[url.path.clone()],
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
            #[cfg(feature = "reqwest")]
            Self::Url(url) => url.as_str().parse().ok(),
        }
    }
}

/// What is kept of reqwest's URL once the first attempt has taken it. A short one needs no allocation.
#[cfg(feature = "reqwest")]
pub(crate) struct SavedUrl {
    text: smallvec::SmallVec<[u8; 96]>,
    path: std::ops::Range<usize>,
}

#[cfg(feature = "reqwest")]
impl SavedUrl {
    #[inline]
    pub(crate) fn of(url: &reqwest::Url) -> Self {
        let (text, path) = (url.as_str(), url.path());
        // The path is a slice of the text. Each of the URL's other parts would cost a call to find.
        let path_start = path.as_ptr().addr() - text.as_ptr().addr();
        debug_assert_eq!(text.get(path_start..path_start + path.len()), Some(path));
        Self { text: smallvec::SmallVec::from_slice(text.as_bytes()), path: path_start..path_start + path.len() }
    }

    #[inline(always)]
    fn origin(&self) -> Key {
        let before_path = &self.text[..self.path.start];
        let is_http = before_path.starts_with(b"http://") || before_path.starts_with(b"https://");
        // Without userinfo, such a URL starts with its origin as a key writes it.
        if is_http && !before_path.iter().fold(false, |found, byte| found | (*byte == b'@')) {
            Key::from_text_bytes(before_path)
        } else {
            Key::origin(&Uri::try_from(before_path).unwrap_or_default())
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.text).expect("it was copied from text")
    }
}
