//! What holds a request to a server back: the limit of an overload, and the bulkhead.

use http::Request;

use super::policy::ServerPolicy;
use crate::bulkhead::overload::Visit;
use crate::bulkhead::{Entrance, Permit};
use crate::context::pipeline::first_poll;
use crate::http::server::route_hash;
use crate::http::{ResponseHead, Rules};
use crate::time::Time;
use crate::time::clock::CallClock;
use crate::{Error, Priority};

/// One request on its way to the handler, and what its end tells the protection from overload.
pub(super) struct Admission<'a> {
    policy: &'a ServerPolicy,
    priority: Priority,
    /// `None` while nothing is watched.
    visit: Option<Visit<'a>>,
}

impl<'a> Admission<'a> {
    #[inline]
    pub(super) fn new<B>(policy: &'a ServerPolicy, rules: &Rules, request: &Request<B>, clock: &CallClock) -> Self {
        let priority = rules.priority_of(request);
        let running = policy.bulkhead.permits.running();
        let visit = policy.overload.watch(|| route_hash(request), priority, running, clock.now);
        Self { policy, priority, visit }
    }

    /// Waits until the handler may run, or refuses the request.
    pub(super) async fn admit(&mut self, clock: &mut CallClock) -> Result<Permit, Error> {
        loop {
            // Before the bulkhead, so that the routes in trouble hold no permits while they wait.
            if let Some(visit) = self.visit.as_mut().filter(|visit| visit.must_wait()) {
                let deadline = clock.deadline.at;
                Box::pin(clock.wait_for(visit.wait(deadline))).await?;
            }
            let permit = match self.policy.bulkhead.permits.enter(self.priority, clock.deadline.at) {
                Entrance::Now(permit) => Ok(permit),
                Entrance::Refused(refusal) => Err(refusal),
                Entrance::Queued(queued) => Box::pin(clock.wait_for(queued)).await,
            };
            let Some(visit) = &mut self.visit else { return permit };
            if permit.is_err() {
                visit.dismiss();
                return permit;
            }
            // Its route came under a limit while it queued.
            if visit.must_wait() {
                continue;
            }
            // Requests to a handler that keeps its thread queue in the runtime, before this layer sees them. Going to
            // the back of that queue puts the wait where it is measured, and lets the server notice a caller who left.
            if visit.blocks_thread() {
                first_poll().await;
                Box::pin(clock.wait_for(tokio::task::yield_now())).await;
            }
            return permit;
        }
    }

    /// The handler started at `started`, and was polled `polls` times.
    #[inline]
    pub(super) fn finish(self, response: Option<ResponseHead<'_>>, started: Time, polls: u32) {
        let Some(mut visit) = self.visit else { return };
        match response {
            // A caller's mistake is often answered without the route's usual work.
            Some(head) if head.status.is_client_error() => visit.dismiss(),
            Some(head) if !head.reports_error() => visit.answered((polls == 1).then_some(started)),
            // Dropping it counts it as wasted.
            _ => drop(visit),
        }
    }
}
