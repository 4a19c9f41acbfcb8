//! Sending an HTTP request again, from a retry layer.

use std::sync::Arc;

use http::Request;

use super::dead_letter::journal_of;
use super::{Body, Http, SavedRequest, Target};
use crate::context::journal::Journal;
use crate::middleware::macros::opaque_debug;
use crate::middleware::replay::{Echo, Prepared, Replay};
use crate::{BoxError, StopReason, Verdict};

/// What is kept between attempts.
pub struct Saved {
    request: SavedRequest,
    journal: Option<Arc<Journal>>,
}

opaque_debug!(Saved);

impl<B> Replay<Request<B>> for Http
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Attempt = Request<Body>;
    type Saved = Saved;

    fn start(&self, request: Request<B>) -> (Request<Body>, Saved) {
        let rules = self.rules();
        let mut request = request.map(Body::new);
        let listed = rules.is_repeatable_path(Target::Uri(request.uri()));
        let saved = Saved { journal: journal_of(&request), request: SavedRequest::new(&rules, &mut request, listed) };
        (request, saved)
    }

    fn check(&self, saved: &Saved, verdict: &Verdict) -> Result<(), StopReason> {
        saved.request.check(verdict)
    }

    fn echo(&self, saved: &Saved, verdict: &Verdict) -> Option<Echo> {
        saved.request.echo(verdict)
    }

    fn journal(&self, saved: &Saved) -> Option<Arc<Journal>> {
        saved.journal.clone()
    }

    fn replay(&self, saved: &mut Saved) -> Option<Request<Body>> {
        saved.request.copy()
    }

    fn prepare(&self, request: Request<Body>, attempt: u32, last_status: Option<u16>) -> Prepared<Request<Body>> {
        self.rules().hooks.prepare_retry(request, attempt, last_status)
    }
}
