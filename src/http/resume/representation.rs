//! Telling whether the answer to a range request goes on with the same bytes (RFC 9110, 8.8 and 14).

use std::time::{Duration, SystemTime};

use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};

use crate::http::{ResponseHead, is_fallback};

/// A file can change twice in the second that its date names, and the server's clocks may disagree. So a date is a strong
/// validator only if it is this much older than the response.
const SETTLED_AFTER: Duration = Duration::from_secs(60);
/// A tag of this length, with its quotes, holds a digest or a time and a size. A shorter one may be a mere version number.
const UNIQUE_TAG_LENGTH: usize = 14;

/// One version of a resource, in one encoding.
pub(super) struct Representation {
    /// `ETag` or `Last-Modified`, and its value.
    validator: (HeaderName, HeaderValue),
    encoding: Option<HeaderValue>,
    /// The URL after redirects. A validator means nothing for another resource, and "latest" may come to mean one.
    url: Option<String>,
    pub(super) length: u64,
}

impl Representation {
    /// `None` if `response` could not be resumed safely.
    pub(super) fn of(response: ResponseHead<'_>, url: Option<&str>) -> Option<Self> {
        let headers = response.headers;
        let refuses_ranges = headers.get(ACCEPT_RANGES).is_some_and(|ranges| ranges == "none");
        if response.status != StatusCode::OK || refuses_ranges || is_fallback(headers) {
            return None;
        }
        Some(Self {
            validator: strong_validator(headers)?,
            encoding: headers.get(CONTENT_ENCODING).cloned(),
            url: url.map(String::from),
            // A client that decodes a body removes its length, and the offsets of decoded bytes mean nothing to the server.
            length: content_length(headers)?,
        })
    }

    pub(super) fn validator(&self) -> &HeaderValue {
        &self.validator.1
    }

    /// Whether `response` has this representation's bytes from `offset` on, to its end or short of it.
    pub(super) fn continues(&self, offset: u64, response: ResponseHead<'_>, url: Option<&str>) -> bool {
        let headers = response.headers;
        let (name, value) = &self.validator;
        let Some(length) = content_length(headers).filter(|length| (1..=self.length - offset).contains(length)) else {
            return false;
        };
        let range = format!("bytes {offset}-{}/{}", offset + length - 1, self.length);
        response.status == StatusCode::PARTIAL_CONTENT
            && headers.get(CONTENT_RANGE).is_some_and(|sent| sent.as_bytes().eq_ignore_ascii_case(range.as_bytes()))
            // A server that ignores `If-Range` would send part of a newer version.
            && headers.get(name) == Some(value)
            && headers.get(CONTENT_ENCODING) == self.encoding.as_ref()
            && self.is_at(url)
    }

    /// Replicas differ in their host and signed URLs in their query, so that is allowed if the tag leaves no doubt.
    fn is_at(&self, url: Option<&str>) -> bool {
        let (name, value) = &self.validator;
        let is_unique = name == ETAG && value.len() >= UNIQUE_TAG_LENGTH;
        let has_same_path = || path_of(url).is_some_and(|path| Some(path) == path_of(self.url.as_deref()));
        url == self.url.as_deref() || (is_unique && has_same_path())
    }
}

fn path_of(url: Option<&str>) -> Option<String> {
    Some(url?.parse::<Uri>().ok()?.path().to_owned())
}

fn strong_validator(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    if let Some(tag) = headers.get(ETAG) {
        // `If-Range` may hold a date only if there is no tag, and never a weak tag.
        return tag.as_bytes().starts_with(b"\"").then(|| (ETAG, tag.clone()));
    }
    let modified = headers.get(LAST_MODIFIED)?;
    let age = date(headers.get(DATE)?)?.duration_since(date(modified)?).ok()?;
    (age >= SETTLED_AFTER).then(|| (LAST_MODIFIED, modified.clone()))
}

fn date(value: &HeaderValue) -> Option<SystemTime> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
