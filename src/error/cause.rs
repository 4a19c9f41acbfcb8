//! The causes of an error.

use std::error::Error as StdError;
use std::{fmt, io, iter};

use super::Error;

/// Stands in for a failed response that was dropped before a retry.
#[derive(Debug)]
pub(crate) struct LastStatus(pub(crate) u16);

impl fmt::Display for LastStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the last response had status {}", self.0)
    }
}

impl StdError for LastStatus {}

/// What the last of the causes says.
pub(super) fn root_cause(error: &Error) -> Option<String> {
    let root = chain(error.source()?).last()?;
    #[cfg(feature = "reqwest")]
    if let Some(url) = root.downcast_ref().and_then(reqwest::Error::url) {
        return Some(root.to_string().replace(url.as_str(), &url.origin().ascii_serialization()));
    }
    Some(root.to_string())
}

/// `error` and its causes, including those that `source()` steps over.
pub(crate) fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            return Some(wrapped as _);
        }
        #[cfg(feature = "reqwest")]
        match error.downcast_ref() {
            Some(reqwest_middleware::Error::Middleware(wrapped)) => return Some(wrapped.as_ref()),
            Some(reqwest_middleware::Error::Reqwest(wrapped)) => return Some(wrapped as _),
            None => {}
        }
        error.source()
    })
}
