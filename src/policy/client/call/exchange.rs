//! Sending an attempt's request, and waiting for the head of its response.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use http::{HeaderValue, Request, Uri};
use tracing::Span;

use super::admission::Admission;
use super::attempt::Attempt;
use crate::chaos::{ChaosStage, Fault};
use crate::context::deadline;
use crate::context::downstream::SideEffect;
use crate::context::redirects::RedirectLog;
use crate::context::scope::Scope;
use crate::http::{
    CallOptions, Exchanged, Generation, InFlight, Incoming, Probe, RequestFacts, SavedRequest, UnsafeRedirect, Upload,
};
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::policy::client::transport::Transport;
use crate::time::Time;
use crate::time::alarm::{Alarm, wait_until};
use crate::time::clock::CallClock;
use crate::{Body, Error};

/// What is kept of a request while it is under way.
pub(super) struct Exchange<'a> {
    pub(super) admission: Admission<'a>,
    pub(super) facts: RequestFacts,
    pub(super) span: Span,
    pub(super) token: Option<Generation>,
    pub(super) side_effect: Option<SideEffect>,
    /// Where it went, if that is an endpoint and so not where the saved request says.
    pub(super) uri_at_endpoint: Option<Box<Uri>>,
    pub(super) redirects: RedirectLog,
    pub(super) probe: Option<Probe>,
    /// Set if its progress holds off the call's time limit.
    upload: Option<Upload>,
    scope: Scope,
}

impl SavedRequest {
    /// A copy that goes to `endpoint`, if there is one.
    #[inline]
    pub(super) fn copy_to(&self, endpoint: Option<&InFlight>) -> Result<Request<Body>, Error> {
        let mut request = self.copy().ok_or_else(|| Error::new("the request's body cannot be read again").unsent())?;
        if let Some(chosen) = endpoint {
            chosen.endpoint().apply_to(&mut request);
        }
        Ok(request)
    }
}

impl Attempt<'_> {
    /// Makes the request of an attempt that has been admitted.
    #[inline]
    pub(super) fn prepare<'a>(
        &self,
        admission: Admission<'a>,
        token: Option<(HeaderValue, Generation)>,
        clock: &CallClock,
    ) -> Result<(Exchange<'a>, Request<Body>), Error> {
        let call = self.call;
        let mut request = self.request().copy_to(self.endpoint.as_deref())?;
        let token_header = self.credential.map(|credential| credential.header_name());
        let redirects = call.library.redirects.start_log(&request, token_header);
        let redirects = redirects.map_err(|refusal| call.policy.reporter.refuse(refusal))?;
        let token = token_header.zip(token).map(|(name, (value, generation))| {
            request.headers_mut().insert(name, value);
            generation
        });

        // The attempt's limit starts here, so that it times the peer and not our queues.
        let limit = call.rules.attempt_limit(CallOptions::of(&request), || self.original.is_always_resendable());
        let upload = if clock.is_movable() { call.rules.upload_to_follow(&mut request) } else { None };
        let deadline = if upload.is_some() { clock.latest_deadline() } else { clock.deadline };
        let scope = Scope::new(deadline.limited_if(limit, clock.now), clock.now);
        if scope.has_expired() {
            return Err(self.origin().reporter.note_timeout(scope.deadline.error().unsent()));
        }

        let is_probed = call.library.may_wrap_body && self.original.is_worth_probing();
        let exchange = Exchange {
            admission,
            facts: RequestFacts::of(request.extensions()),
            span: call.spans.start(&call.policy.reporter, &request, &call.library),
            token,
            side_effect: if self.original.is_repeatable() { None } else { SideEffect::begin() },
            uri_at_endpoint: self.endpoint.as_ref().map(|_| Box::new(request.uri().clone())),
            redirects,
            probe: is_probed.then(|| Probe::attach(request.body_mut())),
            upload,
            scope,
        };
        Ok((exchange, request))
    }

    /// Sends `request`, unless chaos has something else in store for it.
    pub(super) async fn exchange(&self, transport: &impl Transport, request: Request<Body>) -> Result<Incoming, Error> {
        match self.call.policy.chaos.draw() {
            None => self.send(transport, request).await,
            Some(fault) => Box::pin(self.send_with_fault(transport, request, fault)).await,
        }
    }

    async fn send(&self, transport: &impl Transport, mut request: Request<Body>) -> Result<Incoming, Error> {
        let exchanged = Exchanged::prepare(self.call.rules, &mut request, deadline::at());
        let whole = {
            let mut response = transport.send(request).await?;
            match exchanged.receive(&mut response) {
                None => return Ok(response),
                Some(whole) => whole,
            }
        };
        whole.await.map(Incoming::from)
    }

    /// Its faults look real to everything outside it, so its waits are not booked as ours.
    async fn send_with_fault(
        &self,
        transport: &impl Transport,
        request: Request<Body>,
        fault: Fault,
    ) -> Result<Incoming, Error> {
        let add_latency = async || {
            if !fault.latency.is_zero() {
                wait_until(Time::now().plus(fault.latency)).await;
            }
        };
        let injected = || self.call.rules.injected_response().map(Incoming::from).ok_or_else(|| fault.error());
        match fault.stage {
            ChaosStage::Before => {
                add_latency().await;
                if fault.fails { injected() } else { self.send(transport, request).await }
            }
            ChaosStage::After => {
                let result = self.send(transport, request).await;
                add_latency().await;
                if fault.fails { injected() } else { result }
            }
        }
    }
}

impl Exchange<'_> {
    /// Waits for `response` under the attempt's deadline, and drops it once there is a result. Yields `None` at `until`.
    pub(super) async fn wait(
        &mut self,
        mut response: Pin<&mut Option<impl Future<Output = Result<Incoming, Error>>>>,
        until: Time,
        clock: &mut CallClock,
    ) -> Option<Result<Incoming, Error>> {
        let mut alarm = pin!(Alarm::default());
        loop {
            let stalls_at = if self.upload.is_some() { clock.deadline.at } else { Time::NEVER };
            let mut result = poll_fn(|cx| {
                self.scope.poll_until(until.min(stalls_at), alarm.as_mut(), cx, |cx| {
                    let _entered = self.span.enter();
                    poll_logging_redirects(response.as_mut().as_pin_mut().expect(POLLED_AGAIN), &mut self.redirects, cx)
                })
            })
            .await;

            // The call's time limit starts afresh each time that the peer takes a piece of an upload.
            if let Some(upload) = &self.upload {
                clock.restart_at(upload.last_progress());
                let now = Time::now();
                match result {
                    None if now >= clock.deadline.at => result = Some(Err(clock.deadline.error())),
                    None if now < until => continue,
                    _ => {}
                }
            }
            if result.is_some() {
                response.set(None);
            }
            return result;
        }
    }
}

#[inline]
fn poll_logging_redirects(
    response: Pin<&mut impl Future<Output = Result<Incoming, Error>>>,
    log: &mut RedirectLog,
    cx: &mut Context<'_>,
) -> Poll<Result<Incoming, Error>> {
    match log.enter(|| response.poll(cx)) {
        // The user's policy is following a redirect to an unknown place. reqwest sends the next hop only at its next poll.
        Poll::Pending if log.must_stay_at_origin && log.undecided.is_some() => {
            Poll::Ready(Err(Error::new(UnsafeRedirect)))
        }
        poll => poll,
    }
}
