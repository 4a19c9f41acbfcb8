//! The call's record, if its policy has a store.

use std::future::poll_fn;
use std::pin::pin;

use http::{Method, Request};

use super::{ClientCall, Outcome};
use crate::context::deadline;
use crate::dead_letter::Start;
use crate::http::head::is_overwrite;
use crate::http::{Http, set_receipt};
use crate::policy::client::router::Router;
use crate::policy::client::transport::Transport;
use crate::time::Time;
use crate::{Body, DeadLetterLayer};

impl ClientCall<'_> {
    /// The queue of the policy that the call entered comes first, since that is the one which the program redrives.
    #[inline]
    pub(super) fn dead_letter(&self, router: &Router, method: &Method) -> Option<DeadLetterLayer<Http, Http>> {
        if !self.rules.dead_letter.base.enabled {
            // Nothing is kept, but a PUT or DELETE must not be undone by a record that was enqueued.
            return if is_overwrite(method) { router.queue() } else { None };
        }
        let has_own_queue = router.http.rules().dead_letter.base.enabled;
        if has_own_queue { router.queue() } else { self.policy.dead_letter.clone() }
    }

    /// Sends the request, and stores it if that fails. The time limit starts once the record is written ahead.
    pub(super) async fn send_or_keep(
        &self,
        dead_letter: DeadLetterLayer<Http, Http>,
        transport: &impl Transport,
        mut request: Request<Body>,
    ) -> Outcome {
        if !self.rules.reads_uri() {
            *request.uri_mut() = self.library.target(request.uri()).to_uri().unwrap_or_default();
        }
        self.rules.mark_unreliable_key(&mut request);
        let now = Time::now();
        let deadline = deadline::current().limited(self.rules.timeout.total_limit(&request), now);
        let (request, mut recorded) = match dead_letter.start(request, deadline.at.since(now)) {
            Start::Skipped(request) => return self.send_with_retries(transport, Box::new(request), now).await,
            Start::Opening(opening) => opening.await,
        };
        let mut outcome = match request {
            Ok(request) => {
                let mut sending = pin!(self.send_with_retries(transport, Box::new(request), Time::now()));
                poll_fn(|cx| recorded.send(|| sending.as_mut().poll(cx))).await
            }
            Err(refusal) => self.failed(refusal),
        };
        let closing = recorded.close(&outcome.result, &outcome.verdict);
        if let Some(stored) = closing.await {
            match outcome.result {
                Ok(ref mut response) => set_receipt(response.extensions_mut(), stored),
                Err(error) => outcome.result = Err(error.with_stored(stored)),
            }
        }
        outcome
    }
}
