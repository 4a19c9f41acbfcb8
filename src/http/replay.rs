//! Sending an HTTP request again, from a retry layer.

use std::sync::Arc;

use http::Request;

use super::classify::Resent;
use super::dead_letter::journal_of;
use super::{Body, Http, Probe, SavedRequest, Target};
use crate::context::downstream::SideEffect;
use crate::context::journal::Journal;
use crate::middleware::macros::opaque_debug;
use crate::middleware::replay::{Prepared, Replay, Resend};
use crate::{BoxError, Error, Verdict};

/// What is kept between attempts.
pub struct Saved {
    request: SavedRequest,
    journal: Option<Arc<Journal>>,
    /// These two belong to the latest attempt.
    probe: Option<Probe>,
    side_effect: Option<SideEffect>,
}

opaque_debug!(Saved);

impl Saved {
    fn next_attempt(&mut self) -> Option<Request<Body>> {
        let mut request = self.request.copy()?;
        self.probe = self.request.is_worth_probing().then(Probe::default);
        if let Some(probe) = self.probe.clone() {
            probe.attach(request.body_mut());
        }
        self.side_effect = if self.request.is_side_effect() { SideEffect::begin() } else { None };
        Some(request)
    }
}

impl<B> Replay<Request<B>> for Http
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Attempt = Request<Body>;
    type Saved = Saved;

    fn start(&self, request: Request<B>) -> (Request<Body>, Saved) {
        let rules = self.rules();
        let listed = rules.is_repeatable_path(Target::Uri(request.uri()));
        let journal = journal_of(&request);
        let request = SavedRequest::new(&rules, Box::new(request.map(Body::new)), listed);
        let mut saved = Saved { request, journal, probe: None, side_effect: None };
        (saved.next_attempt().expect("nothing has read the body"), saved)
    }

    fn observe(&self, saved: &Saved, error: &mut Error) {
        if let Some(probe) = &saved.probe {
            probe.report_to(error);
        }
    }

    fn resend(&self, saved: &mut Saved, verdict: &Verdict) -> Resend {
        if let Some(side_effect) = saved.side_effect.take() {
            side_effect.end(verdict);
        }
        saved.request.resend(verdict)
    }

    fn journal(&self, saved: &Saved) -> Option<Arc<Journal>> {
        saved.journal.clone()
    }

    fn replay(&self, saved: &mut Saved) -> Option<Request<Body>> {
        let mut request = saved.next_attempt()?;
        request.extensions_mut().insert(Resent);
        Some(request)
    }

    fn prepare(&self, request: Request<Body>, attempt: u32, last_status: Option<u16>) -> Prepared<Request<Body>> {
        self.rules().hooks.prepare_retry(request, attempt, last_status)
    }
}
