//! What the pipeline needs of a client library.

use http::{Request, Uri};

use crate::context::scope::Scope;
use crate::http::{Incoming, Target};
use crate::{Body, Error};

pub(super) trait Transport: Sync {
    /// Where a request with `uri` goes. A transport that knows the call's URL may leave a request's URI unset.
    fn target<'a>(&'a self, uri: &'a Uri) -> Target<'a>;

    /// Sends one request inside `scope`, and fails at its deadline. Dropping the future cancels the request.
    fn send(&self, request: Request<Body>, scope: Scope) -> impl Future<Output = Result<Incoming, Error>> + Send;
}
