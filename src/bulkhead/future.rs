use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::adaptive::Observer;
use super::permits::{Entrance, Permits};
use super::queued::Queued;
use super::{Bulkhead, Permit};
use crate::context::{self, deadline};
use crate::error::NO_TIME_TO_WAIT;
use crate::middleware::attach::Attach;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Error, ErrorKind, Priority};

pin_project! {
    /// The future of a [`Bulkhead`].
    pub struct ResponseFuture<S, A, Req>
    where
        S: Service<Req>,
    {
        #[pin]
        sent: Option<Dispatch<S, Req>>,
        permit: Option<Permit>,
        observer: Option<Observer>,
        waiting: Option<Box<Waiting<S, Req>>>,
        attach: A,
    }
}

opaque_debug!(ResponseFuture<S, A, Req> where S: Service<Req>);

struct Waiting<S, Req> {
    inner: S,
    request: Req,
    permits: Arc<Permits>,
    stage: Stage,
}

enum Stage {
    Queued(Box<Queued>),
    /// A pause began while the call queued. It sits that out with no permit, so that others can run.
    Paused(Wait),
}

impl<S: Service<Req>, A, Req> ResponseFuture<S, A, Req> {
    #[inline]
    pub(super) fn sent(sent: Dispatch<S, Req>, permit: Option<Permit>, observer: Option<Observer>, attach: A) -> Self {
        Self { sent: Some(sent), permit, observer, waiting: None, attach }
    }

    pub(super) fn queued(service: Bulkhead<S, A>, request: Req, queued: Box<Queued>) -> Self {
        let Bulkhead { inner, layer } = service;
        let waiting = Box::new(Waiting { inner, request, permits: layer.permits, stage: Stage::Queued(queued) });
        Self { sent: None, permit: None, observer: None, waiting: Some(waiting), attach: layer.attach }
    }
}

impl<S, A, Req> Future for ResponseFuture<S, A, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    A: Attach<S::Response, Permit>,
{
    type Output = Result<A::Output, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            let permit = ready!(waiting.poll_permit(cx));
            let Waiting { inner, request, permits, .. } = *this.waiting.take().expect("matched above");
            *this.permit = Some(permit?);
            *this.observer = Observer::start(&permits);
            this.sent.set(Some(Dispatch::owned(inner, request)));
        }
        let result = ready!(this.sent.as_pin_mut().expect(POLLED_AGAIN).poll(cx));
        let permit = this.permit.take();
        let result = result.map(|response| this.attach.attach(response, || permit.filter(Permit::outlives_call)));
        if let Some(observer) = this.observer.take() {
            observer.finish(result.as_ref().map(|response| !A::reports_error(response)));
        }
        Poll::Ready(result)
    }
}

impl<S, Req> Waiting<S, Req> {
    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Error>> {
        loop {
            let permit = match &mut self.stage {
                Stage::Queued(queued) => ready!(Pin::new(queued).poll(cx))?,
                Stage::Paused(wait) => {
                    ready!(wait.poll(cx));
                    wait.finish();
                    match self.permits.enter(Priority::Normal, deadline::at()) {
                        Entrance::Now(permit) => permit,
                        Entrance::Refused(refusal) => return Poll::Ready(Err(refusal)),
                        Entrance::Queued(queued) => {
                            self.stage = Stage::Queued(queued);
                            continue;
                        }
                    }
                }
            };
            let now = Time::now();
            let held_until = context::held_until();
            if held_until <= now {
                return Poll::Ready(Ok(permit));
            }
            drop(permit);
            if held_until >= deadline::at() {
                let refusal = self.permits.refuse(ErrorKind::Paused, NO_TIME_TO_WAIT, Some(held_until.since(now)));
                return Poll::Ready(Err(refusal));
            }
            self.stage = Stage::Paused(Wait::new(now, held_until));
        }
    }
}
