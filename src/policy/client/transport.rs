//! What a call needs of a client library.

use std::time::Duration;

use http::{Request, Uri};

use super::redirects::Redirects;
use crate::http::{Incoming, Target};
use crate::{Body, Error};

pub(super) trait Transport: Sync {
    fn library(&self) -> Library<'_>;

    /// Sends one request. Dropping the future cancels it.
    fn send(&self, request: Box<Request<Body>>) -> impl Future<Output = Result<Incoming, Error>> + Send;
}

/// What is known of the library that one call goes through.
#[derive(Clone, Copy)]
pub(super) struct Library<'a> {
    /// Whether it takes a body that is in memory piece by piece, so that the progress of the upload can be seen.
    pub(super) shows_progress: bool,
    /// Whether the request's body may be wrapped. reqwest can follow a 307 with bytes, but not with a wrapped body.
    pub(super) may_wrap_body: bool,
    pub(super) redirects: Redirects,
    /// The time limit that the caller gave the request in the library's own way.
    pub(super) own_timeout: Option<Duration>,
    /// The call's URL, if the library keeps that and leaves a request's URI unset.
    pub(super) url: Option<Target<'a>>,
}

impl<'a> Library<'a> {
    /// Where a request with `uri` goes.
    #[inline]
    pub(super) fn target(&self, uri: &'a Uri) -> Target<'a> {
        match self.url {
            Some(url) if uri.scheme().is_none() => url,
            _ => Target::Uri(uri),
        }
    }
}
