//! Which breaker, and which quota, a request belongs to.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};

use http::{HeaderName, HeaderValue, Method, Request, Uri};
use smallvec::SmallVec;

use super::{CallOptions, Http, RequestHead, Rules, Target, grpc};
use crate::digest;
use crate::middleware::macros::opaque_debug;
use crate::pause::Quota;
use crate::text::truncated;

/// A longer key is cut, and ends in a hash of the whole. The result fits, so it can be typed back in.
const MAX_LENGTH: usize = 256;
const INLINE_LENGTH: usize = 64;
/// The key of requests that name no origin or route.
const DEFAULT: &str = "default";

/// Text that is short enough, nearly always, to be made for each call without allocating.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(SmallVec<[u8; INLINE_LENGTH]>);

impl Key {
    pub(crate) fn new(text: &str) -> Self {
        if text.len() <= MAX_LENGTH {
            return Self::joined([text]);
        }
        let hash = format!("#{:016x}", digest::of_text(text));
        Self::joined([truncated(text, MAX_LENGTH - hash.len()), &hash])
    }

    /// Scheme, host and port, as a browser writes an origin: in lower case, with no userinfo and no default port.
    pub(crate) fn origin(uri: &Uri) -> Self {
        Self::origin_of(uri.scheme_str().unwrap_or("http"), uri.host(), uri.port_u16())
    }

    #[inline]
    pub(super) fn origin_of(scheme: &str, host: Option<&str>, port: Option<u16>) -> Self {
        let Some(host) = host else { return Self::new(DEFAULT) };
        let mut key = Self::joined([scheme, "://", host]);
        match (scheme, port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => {}
            (_, Some(port)) => write!(key, ":{port}").expect("writing to memory cannot fail"),
        }
        key.0.make_ascii_lowercase();
        if key.0.len() > MAX_LENGTH { Self::new(key.as_str()) } else { key }
    }

    /// Quicker than pushing each part, which matters since every call makes a key.
    #[inline]
    fn joined<const N: usize>(parts: [&str; N]) -> Self {
        let mut buffer = [0; INLINE_LENGTH];
        let mut length = 0;
        for part in parts {
            let Some(room) = buffer.get_mut(length..length + part.len()) else {
                return Self(parts.concat().into_bytes().into());
            };
            room.copy_from_slice(part.as_bytes());
            length += part.len();
        }
        Self(SmallVec::from_buf_and_len(buffer, length))
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("only text is pushed")
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl Write for Key {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl Rules {
    fn chosen_key<B>(&self, request: &Request<B>) -> Option<Key> {
        let from_hook = || self.hooks.key.as_ref()?(&RequestHead::of(request)).map(|key| Key::new(&key));
        CallOptions::of(request).key.as_deref().map(Key::new).or_else(from_hook)
    }

    /// A client's key: the one that the user chose, or the origin.
    #[inline]
    pub(crate) fn origin_key<B>(&self, request: &Request<B>, target: Target<'_>) -> Key {
        self.chosen_key(request).unwrap_or_else(|| target.origin())
    }

    /// A server's key: the one that the user chose, the method and matched path, or the gRPC method.
    #[inline]
    pub(crate) fn route_key<B>(&self, request: &Request<B>) -> Key {
        self.chosen_key(request).or_else(|| route(request)).unwrap_or_else(|| Key::new(DEFAULT))
    }

    /// Whose quota a request to `origin` with `headers` draws on.
    pub(crate) fn tenant<'a>(
        &self,
        origin: Key,
        headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
    ) -> Tenant {
        let place_of = |name| self.retry_after.credential_headers.iter().position(|listed| listed == name);
        let mut credentials: SmallVec<_> =
            headers.filter_map(|(name, value)| Some((place_of(name)?, value.clone()))).collect();
        credentials.sort_by_key(|&(place, _)| place);
        Tenant { origin, credentials }
    }
}

fn route<B>(request: &Request<B>) -> Option<Key> {
    #[cfg(feature = "axum")]
    let matched = request.extensions().get::<axum::extract::MatchedPath>().map(|path| path.as_str());
    #[cfg(not(feature = "axum"))]
    let matched = None::<&str>;

    // tonic routes a whole service as `/package.Service/{*rest}`.
    if matched.is_none_or(|path| path.ends_with("{*rest}")) && is_grpc_call(request) {
        return Some(Key::new(request.uri().path()));
    }
    // Callers can make methods up, and must not get a key for each.
    let known = request.method().is_idempotent() || [Method::POST, Method::PATCH].contains(request.method());
    Some(Key::joined([if known { request.method().as_str() } else { "OTHER" }, " ", matched?]))
}

fn is_grpc_call<B>(request: &Request<B>) -> bool {
    let is_name =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    let parts = || request.uri().path().strip_prefix('/')?.split_once('/');
    grpc::is_grpc(request.headers()) && parts().is_some_and(|(service, method)| is_name(service) && is_name(method))
}

/// An origin and the credentials sent to it.
pub struct Tenant {
    origin: Key,
    /// Each value with the place of its header in `credential_headers`.
    credentials: SmallVec<[(usize, HeaderValue); 1]>,
}

opaque_debug!(Tenant);

impl Hash for Tenant {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        digest::write_bytes(hasher, &self.origin.0);
        for (place, value) in &self.credentials {
            digest::write_number(hasher, *place as u64);
            digest::write_bytes(hasher, value.as_bytes());
        }
    }
}

impl<B> Quota<Request<B>> for Http {
    type Key = Tenant;

    #[inline]
    fn key(&self, request: &Request<B>) -> Tenant {
        self.rules().tenant(Key::origin(request.uri()), request.headers().iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are what version 0.1.0 tells its fleet on x86-64.
    #[test]
    fn a_quota_and_a_long_key_keep_their_digests() {
        let http = Http::new(Default::default(), |_| {});
        let quota = |request: http::request::Builder| digest::of(&http.key(&request.body(()).unwrap()));
        let get = || Request::get("https://api.example.com/orders");
        assert_eq!(quota(get()), 0x7db1_73e3_2e18_7263);
        assert_eq!(quota(get().header("x-api-key", "b").header("authorization", "Bearer a")), 0xafb3_384a_3b5c_a35a);
        assert!(Key::new(&"k".repeat(300)).as_str().ends_with("k#678cf817dc32c506"));
    }
}
