use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Shared;
use super::state::Waiter;
use super::{MarkThrottled, Quota};
use crate::classify::judge;
use crate::context::{self, deadline};
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Classify, Error};

pin_project! {
    /// The future of a [`RetryAfter`](super::RetryAfter).
    pub struct ResponseFuture<S, C, Q, Req>
    where
        S: Service<Req>,
        C: Classify<Req, S::Response>,
        Q: Quota<Req>,
    {
        #[pin]
        sent: Option<Dispatch<S, Req>>,
        held: Option<Box<Held<S, Req>>>,
        key: Q::Key,
        note: C::Note,
        shared: Arc<Shared<C, Q>>,
    }
}

opaque_debug!(ResponseFuture<S, C, Q, Req> where S: Service<Req>, C: Classify<Req, S::Response>, Q: Quota<Req>);

/// A call that waits for a pause to end.
pub(super) struct Held<S, Req> {
    inner: S,
    request: Req,
    waiter: Waiter,
    wait: Option<Wait>,
}

impl<S, Req> Held<S, Req> {
    pub(super) fn new(inner: S, request: Req, waiter: Waiter) -> Box<Self> {
        Box::new(Self { inner, request, waiter, wait: None })
    }

    fn poll_release(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // The pause may have grown by the time a wait ends, so it is looked up again each time.
        loop {
            let now = match &mut self.wait {
                None => Time::now(),
                Some(wait) => {
                    ready!(wait.poll(cx));
                    wait.finish()
                }
            };
            match self.waiter.next_look(now, deadline::at())? {
                None => return Poll::Ready(Ok(())),
                Some(until) => self.wait = Some(Wait::new(now, until)),
            }
        }
    }
}

impl<S, C, Q, Req> ResponseFuture<S, C, Q, Req>
where
    S: Service<Req>,
    C: Classify<Req, S::Response>,
    Q: Quota<Req>,
{
    #[inline]
    pub(super) fn new(
        sent: Option<Dispatch<S, Req>>,
        held: Option<Box<Held<S, Req>>>,
        key: Q::Key,
        note: C::Note,
        shared: Arc<Shared<C, Q>>,
    ) -> Self {
        Self { sent, held, key, note, shared }
    }
}

impl<S, C, Q, Req> Future for ResponseFuture<S, C, Q, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    C: Classify<Req, S::Response>,
    Q: Quota<Req> + MarkThrottled<S::Response>,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(held) = this.held {
            let released = ready!(held.poll_release(cx));
            let Held { inner, request, .. } = *this.held.take().expect("matched above");
            released?;
            this.sent.set(Some(Dispatch::owned(inner, request)));
        }
        let Shared { pauses, classifier, quota } = &**this.shared;
        let held_until = pauses.current(this.key).map_or(Time::PAST, |(_, pause)| pause.release_time(deadline::at()));
        let sent = this.sent.as_pin_mut().expect(POLLED_AGAIN);
        let mut result = ready!(context::hold(held_until, || sent.poll(cx)));
        let verdict = judge(classifier, this.note, &result);
        pauses.obey_verdict(this.key, &verdict);
        if let Ok(response) = &mut result
            && verdict.pause().is_some()
        {
            quota.mark(response);
        }
        Poll::Ready(result)
    }
}
