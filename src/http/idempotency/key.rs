//! Reading a request's key.

use std::sync::Arc;

use http::{Method, Request, StatusCode};

use super::layer::{OncePerKeyLayer, Shared};
use crate::Error;
use crate::http::IDEMPOTENCY_KEY;

const MAX_KEY_LENGTH: usize = 255;

/// A request's key and its caller.
pub(crate) struct Keyed {
    pub(super) shared: Arc<Shared>,
    pub(super) key: Vec<u8>,
    pub(super) caller: Vec<u8>,
}

impl OncePerKeyLayer {
    /// `None` if the request passes untouched.
    pub(crate) fn key_of<B>(&self, request: &Request<B>) -> Result<Option<Keyed>, Error> {
        let shared = &self.0;
        let settings = shared.settings.load();
        let method = request.method();
        // A tunnel has no response that could be replayed.
        if !settings.enabled || method.is_safe() || method == Method::CONNECT {
            return Ok(None);
        }
        let Some(caller) = &settings.caller else { return Ok(None) };
        let (missing, malformed) = if settings.header == IDEMPOTENCY_KEY {
            ("This request needs an Idempotency-Key header.", "Send one Idempotency-Key, of 1 to 255 characters.")
        } else {
            ("This request needs an idempotency key.", "Send one idempotency key, of 1 to 255 characters.")
        };
        let mut values = request.headers().get_all(&settings.header).iter();
        let Some(value) = values.next() else {
            let needs_key = settings.required && !method.is_idempotent();
            return if needs_key { Err(shared.reject(StatusCode::BAD_REQUEST, missing)) } else { Ok(None) };
        };
        let key = unquote(value.as_bytes().trim_ascii());
        if values.next().is_some() || !(1..=MAX_KEY_LENGTH).contains(&key.len()) {
            return Err(shared.reject(StatusCode::BAD_REQUEST, malformed));
        }
        let caller = caller.of(request, "idempotency.caller", shared.reporter())?;
        Ok(Some(Keyed { shared: Arc::clone(shared), key, caller }))
    }
}

/// The standard's draft quotes the key, and most clients do not.
fn unquote(key: &[u8]) -> Vec<u8> {
    let item = sfv::Parser::new(key).parse::<sfv::Item>().ok();
    item.as_ref().and_then(|item| item.bare_item.as_string()).map_or(key, |text| text.as_str().as_bytes()).to_vec()
}
