//! What the pipeline needs of a client library.

use std::time::Duration;

use http::{Request, Uri};

use crate::context::scope::Scope;
use crate::http::{Incoming, Target};
use crate::{Body, Error};

/// What is known of the library that one call goes through.
#[derive(Clone, Copy)]
pub(super) struct Library<'a> {
    /// Whether it takes a body that is in memory piece by piece, so that the progress of the upload can be seen.
    pub(super) shows_progress: bool,
    /// Whether it follows redirects unless it is told not to.
    pub(super) follows_redirects: bool,
    /// The time limit that the caller gave the request in the library's own way.
    pub(super) own_timeout: Option<Duration>,
    /// The call's URL, if the library keeps that and leaves a request's URI unset.
    pub(super) url: Option<Target<'a>>,
}

impl<'a> Library<'a> {
    pub(super) const TOWER: Self =
        Self { shows_progress: true, follows_redirects: false, own_timeout: None, url: None };

    /// Where a request with `uri` goes.
    #[inline]
    pub(super) fn target(&self, uri: &'a Uri) -> Target<'a> {
        self.url.filter(|_| uri.scheme().is_none()).unwrap_or(Target::Uri(uri))
    }
}

pub(super) trait Transport: Sync {
    fn library(&self) -> Library<'_>;

    /// Sends one request inside `scope`, and fails at its deadline. It may leave `request` empty. Dropping the
    /// future cancels the request.
    fn send(&self, request: &mut Request<Body>, scope: Scope) -> impl Future<Output = Result<Incoming, Error>> + Send;
}
