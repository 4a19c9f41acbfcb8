//! What the pipeline needs of a client library.

use std::time::Duration;

use http::{Request, Uri};

use crate::context::scope::Scope;
use crate::http::{Incoming, Target};
use crate::{Body, Error};

pub(super) trait Transport: Sync {
    /// Whether it takes a body that is in memory piece by piece, so that the progress of the upload can be seen.
    const SHOWS_PROGRESS: bool;

    /// Whether it follows redirects unless it is told not to.
    const FOLLOWS_REDIRECTS: bool;

    /// The time limit that the caller gave the request in the library's own way.
    fn own_timeout(&self) -> Option<Duration>;

    /// Where a request with `uri` goes. A transport that knows the call's URL may leave a request's URI unset.
    fn target<'a>(&'a self, uri: &'a Uri) -> Target<'a>;

    /// Sends one request inside `scope`, and fails at its deadline. It may leave `request` empty. Dropping the
    /// future cancels the request.
    fn send(&self, request: &mut Request<Body>, scope: Scope) -> impl Future<Output = Result<Incoming, Error>> + Send;
}
