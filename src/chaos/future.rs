use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Fault;
use super::{ChaosStage, InjectResponse};
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Error};

pin_project! {
    /// The future of a [`Chaos`](super::Chaos).
    pub struct ResponseFuture<S, F, Req>
    where
        S: Service<Req>,
    {
        unsent: Option<(S, Req)>,
        #[pin]
        sent: Option<Dispatch<S, Req>>,
        result: Option<Result<S::Response, Error>>,
        fault: Option<Fault>,
        wait: Option<Wait>,
        responses: F,
    }
}

opaque_debug!(ResponseFuture<S, F, Req> where S: Service<Req>);

impl<S: Service<Req>, F, Req> ResponseFuture<S, F, Req> {
    pub(super) fn new(inner: S, request: Req, fault: Option<Fault>, responses: F) -> Self {
        Self { unsent: Some((inner, request)), sent: None, result: None, fault, wait: None, responses }
    }
}

impl<S, F, Req> Future for ResponseFuture<S, F, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    F: InjectResponse<S::Response>,
{
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(fault) = ready!(poll_fault(this.fault, ChaosStage::Before, this.wait, cx)) {
            return Poll::Ready(this.responses.injected().ok_or_else(|| fault.error()));
        }
        if let Some((inner, request)) = this.unsent.take() {
            this.sent.set(Some(Dispatch::owned(inner, request)));
        }
        if let Some(sent) = this.sent.as_mut().as_pin_mut() {
            *this.result = Some(ready!(sent.poll(cx)));
            this.sent.set(None);
        }
        if let Some(fault) = ready!(poll_fault(this.fault, ChaosStage::After, this.wait, cx)) {
            return Poll::Ready(this.responses.injected().ok_or_else(|| fault.error()));
        }
        Poll::Ready(this.result.take().expect(POLLED_AGAIN).map(F::real))
    }
}

/// Waits out a fault that belongs to `stage`, and yields it if the call is to fail.
fn poll_fault(
    pending: &mut Option<Fault>,
    stage: ChaosStage,
    wait: &mut Option<Wait>,
    cx: &mut Context<'_>,
) -> Poll<Option<Fault>> {
    let Some(fault) = pending.filter(|fault| fault.stage == stage) else {
        return Poll::Ready(None);
    };
    if !fault.latency.is_zero() {
        // The wait is not booked as ours, since it stands for a slow peer.
        let now = Time::now();
        ready!(wait.get_or_insert_with(|| Wait::new(now, now.plus(fault.latency))).poll(cx));
    }
    *pending = None;
    Poll::Ready(fault.fails.then_some(fault))
}
