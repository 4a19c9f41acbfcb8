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

/// One version of a resource, in one encoding, and the part of it that a response is to bring.
pub(super) struct Representation {
    /// `ETag` or `Last-Modified`, and its value.
    validator: (HeaderName, HeaderValue),
    encoding: Option<HeaderValue>,
    /// The URL after redirects. A validator means nothing for another resource, and "latest" may come to mean one.
    url: Option<String>,
    /// The bytes that are to be read, from the first response on.
    part: ContentRange,
}

/// `length` bytes from `first` on, of a whole whose length the server may not know.
#[derive(Clone, Copy)]
struct ContentRange {
    first: u64,
    length: u64,
    whole: Option<u64>,
}

impl ContentRange {
    /// `None` unless `response` has all of a resource or one range of it, and says how long that is.
    fn of(response: ResponseHead<'_>) -> Option<Self> {
        // A client that decodes a body removes its length, and the offsets of decoded bytes mean nothing to the server.
        let length = content_length(response.headers)?;
        match response.status {
            StatusCode::OK => Some(Self { first: 0, length, whole: Some(length) }),
            StatusCode::PARTIAL_CONTENT => {
                let range = Self::parse(response.headers.get(CONTENT_RANGE)?.to_str().ok()?)?;
                (range.length == length).then_some(range)
            }
            _ => None,
        }
    }

    /// Reads `bytes 10-19/100` or `bytes 10-19/*`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (range, whole) = text.strip_prefix("bytes ")?.split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let first = first.parse().ok()?;
        let end = last.parse::<u64>().ok()?.checked_add(1)?;
        let whole = if whole == "*" { None } else { Some(whole.parse().ok()?) };
        Some(Self { first, length: end.checked_sub(first)?, whole })
    }

    fn end(self) -> u64 {
        self.first + self.length
    }
}

impl Representation {
    /// `None` if `response` could not be resumed safely.
    pub(super) fn of(response: ResponseHead<'_>, url: Option<&str>) -> Option<Self> {
        let headers = response.headers;
        let refuses_ranges = headers.get(ACCEPT_RANGES).is_some_and(|ranges| ranges == "none");
        if refuses_ranges || is_fallback(headers) {
            return None;
        }
        Some(Self {
            validator: strong_validator(headers)?,
            encoding: headers.get(CONTENT_ENCODING).cloned(),
            url: url.map(String::from),
            part: ContentRange::of(response)?,
        })
    }

    pub(super) fn validator(&self) -> &HeaderValue {
        &self.validator.1
    }

    /// How many bytes the reader is to get in all.
    pub(super) fn length(&self) -> u64 {
        self.part.length
    }

    /// The `Range` that asks for what the reader lacks after `offset` bytes.
    pub(super) fn range_from(&self, offset: u64) -> HeaderValue {
        let first = self.part.first + offset;
        let range = if self.part.whole == Some(self.part.end()) {
            format!("bytes={first}-")
        } else {
            format!("bytes={first}-{}", self.part.end() - 1)
        };
        range.try_into().expect("it is plain ASCII")
    }

    /// Whether `response` has what the reader lacks after `offset` bytes, or the beginning of that.
    pub(super) fn continues(&self, offset: u64, response: ResponseHead<'_>, url: Option<&str>) -> bool {
        let headers = response.headers;
        let (name, value) = &self.validator;
        let Some(sent) = ContentRange::of(response) else { return false };
        response.status == StatusCode::PARTIAL_CONTENT
            && sent.first == self.part.first + offset
            && (1..=self.part.length - offset).contains(&sent.length)
            && sent.whole == self.part.whole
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
