use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::adaptive::Observer;
use super::permits::{Entrance, Permits, Place};
use super::{Bulkhead, Permit};
use crate::context::call;
use crate::context::deadline;
use crate::middleware::attach::Attach;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Error, ErrorKind};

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
        queued: Option<Box<Queued<S, Req>>>,
        attach: A,
    }
}

opaque_debug!(ResponseFuture<S, A, Req> where S: Service<Req>);

struct Queued<S, Req> {
    inner: S,
    request: Req,
    turn: Turn,
}

/// A call's wait for its permit.
struct Turn {
    permits: Arc<Permits>,
    /// `None` while it sits out a pause.
    place: Option<Place>,
    wait: Wait,
}

impl<S: Service<Req>, A, Req> ResponseFuture<S, A, Req> {
    #[inline]
    pub(super) fn sent(sent: Dispatch<S, Req>, permit: Option<Permit>, observer: Option<Observer>, attach: A) -> Self {
        Self { sent: Some(sent), permit, observer, queued: None, attach }
    }

    pub(super) fn queued(service: Bulkhead<S, A>, request: Req, place: Place, max_wait: Duration) -> Self {
        let Bulkhead { inner, layer } = service;
        let turn = Turn { permits: layer.permits, place: Some(place), wait: wait_for(max_wait) };
        Self {
            sent: None,
            permit: None,
            observer: None,
            queued: Some(Box::new(Queued { inner, request, turn })),
            attach: layer.attach,
        }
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
        if let Some(queued) = this.queued {
            let permit = ready!(queued.turn.poll(cx));
            let Queued { inner, request, turn } = *this.queued.take().expect("matched above");
            *this.permit = Some(permit?);
            *this.observer = Observer::start(&turn.permits);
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

impl Turn {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Error>> {
        loop {
            let granted = self.place.as_mut().map_or(Poll::Pending, |place| place.poll(cx));
            if granted.is_pending() {
                ready!(self.wait.poll(cx));
            }
            let now = self.wait.finish();
            let overdue = self.permits.shortened_wait().is_some_and(|wait| now.since(self.wait.started()) >= wait);
            let permit = match (granted, self.place.take()) {
                // Calls that queued before the overload was seen are shed too, as their turns come.
                (granted, Some(place)) if overdue => {
                    drop((granted, place));
                    return Poll::Ready(Err(self.permits.refuse(ErrorKind::BulkheadFull, "bulkhead.adaptive", None)));
                }
                (Poll::Ready(permit), _) => permit,
                (Poll::Pending, Some(place)) => {
                    drop(place);
                    let setting = if self.wait.until() == deadline::at() { "deadline" } else { "bulkhead.max_wait" };
                    return Poll::Ready(Err(self.permits.refuse(ErrorKind::BulkheadFull, setting, None)));
                }
                (Poll::Pending, None) => match self.permits.enter() {
                    Entrance::Now(permit) => permit,
                    Entrance::Refused(refusal) => return Poll::Ready(Err(refusal)),
                    Entrance::Queued { place, max_wait } => {
                        (self.place, self.wait) = (Some(place), wait_for(max_wait));
                        continue;
                    }
                },
            };
            // If a pause began while the call queued, it sits that out with no permit, so that others can run.
            let held_until = call::held_until();
            if held_until <= now {
                return Poll::Ready(Ok(permit));
            }
            drop(permit);
            if held_until >= deadline::at() {
                return Poll::Ready(Err(self.permits.refuse(
                    ErrorKind::Paused,
                    "deadline",
                    Some(held_until.since(now)),
                )));
            }
            self.wait = Wait::new(now, held_until);
        }
    }
}

fn wait_for(max_wait: Duration) -> Wait {
    let now = Time::now();
    Wait::new(now, now.plus(max_wait).min(deadline::at()))
}
