//! The chain of sources behind an error.

use std::error::Error as StdError;
use std::{fmt, io, iter};

use super::{Error, ErrorKind};

/// Stands in for a failed response that was dropped before a retry.
#[derive(Debug)]
pub(crate) struct LastStatus(pub(crate) u16);

impl fmt::Display for LastStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the last response had status {}", self.0)
    }
}

impl StdError for LastStatus {}

/// Whether `error` is a timeout, be it one of seawall's or one of the client library's.
///
/// reqwest's own `is_timeout` knows only of reqwest's limits, so use this in its place.
///
/// ```no_run
/// # #[cfg(feature = "reqwest")]
/// # async fn example(client: reqwest_middleware::ClientWithMiddleware) {
/// if let Err(error) = client.get("http://localhost:3000/").send().await {
///     println!("timed out: {}", seawall::is_timeout(&error));
/// }
/// # }
/// ```
pub fn is_timeout(error: &(dyn StdError + 'static)) -> bool {
    for cause in chain(error) {
        match cause.downcast_ref::<Error>().map(Error::kind) {
            None | Some(ErrorKind::Inner) => {}
            // The cause of a refusal is an earlier attempt's failure, and not how the call ended.
            Some(kind) => return kind == ErrorKind::Timeout,
        }
        #[cfg(feature = "reqwest")]
        if cause.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
            return true;
        }
        if cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            return true;
        }
    }
    false
}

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
