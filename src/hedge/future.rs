use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::{CopyRequest, Hedge, Rank, Schedule, is_final};
use crate::classify::judge;
use crate::context::deadline;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{BoxError, Classify, Error};

pin_project! {
    /// The future of a [`Hedge`].
    pub struct ResponseFuture<S, C, T, Req>
    where
        S: Service<Req>,
        C: Classify<Req, S::Response>,
    {
        #[pin]
        first: Option<S::Future>,
        copies: Vec<Pin<Box<Dispatch<S, Req>>>>,
        next: Option<Box<Next<Req>>>,
        // What the caller gets if no copy does better.
        failure: Option<(Rank, Result<S::Response, Error>)>,
        // `None` for a request that is never hedged, and so must not shape the percentile.
        started: Option<Time>,
        note: C::Note,
        service: Hedge<S, C, T>,
    }
}

opaque_debug!(ResponseFuture<S, C, T, Req> where S: Service<Req>, C: Classify<Req, S::Response>);

/// The copy that is yet to be sent.
struct Next<Req> {
    request: Req,
    wait: Wait,
    schedule: Schedule,
}

impl<Req> Next<Req> {
    fn new(request: Req, schedule: Schedule, now: Time) -> Box<Self> {
        Box::new(Self { request, wait: Wait::new(now, schedule.due()), schedule })
    }
}

impl<S: Service<Req>, C: Classify<Req, S::Response>, T, Req> ResponseFuture<S, C, T, Req> {
    pub(super) fn new(first: S::Future, note: C::Note, spare: Option<Req>, service: Hedge<S, C, T>) -> Self {
        let now = Time::now();
        let started = spare.is_some().then_some(now);
        let schedule = service.layer.shared.hedger.schedule(now);
        let next = spare.zip(schedule).map(|(request, schedule)| Next::new(request, schedule, now));
        Self { first: Some(first), copies: Vec::new(), next, failure: None, started, note, service }
    }
}

impl<S, C, T, Req> Future for ResponseFuture<S, C, T, Req>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<Req, S::Response>,
    T: CopyRequest<Req>,
{
    type Output = Result<S::Response, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let Poll::Ready(result) = self.as_mut().poll_any(cx) else {
                if self.as_mut().send_copy_if_due(cx) {
                    continue;
                }
                return Poll::Pending;
            };
            let mut this = self.as_mut().project();
            let shared = &this.service.layer.shared;
            let verdict = judge(&shared.classifier, this.note, &result);
            *this.next = None;
            if is_final(&verdict) {
                this.first.set(None);
                this.copies.clear();
                if let Some(started) = *this.started {
                    shared.hedger.add_latency(Time::now().since(started));
                }
                shared.budget.deposit();
                return Poll::Ready(result);
            }
            let rank = Rank::of(&result, &verdict);
            if this.failure.as_ref().is_none_or(|(best, _)| rank > *best) {
                *this.failure = Some((rank, result));
            }
            if this.first.is_none() && this.copies.is_empty() {
                return Poll::Ready(this.failure.take().expect(POLLED_AGAIN).1);
            }
        }
    }
}

impl<S, C, T, Req> ResponseFuture<S, C, T, Req>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<Req, S::Response>,
    T: CopyRequest<Req>,
{
    /// Yields the result of any copy that has ended, and forgets that copy.
    fn poll_any(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<S::Response, Error>> {
        let mut this = self.project();
        if let Some(Poll::Ready(result)) = this.first.as_mut().as_pin_mut().map(|first| first.poll(cx)) {
            this.first.set(None);
            return Poll::Ready(result.map_err(Error::new));
        }
        for index in 0..this.copies.len() {
            if let Poll::Ready(result) = this.copies[index].as_mut().poll(cx) {
                this.copies.swap_remove(index);
                if result.as_ref().is_err_and(Error::is_refusal) {
                    this.service.layer.shared.budget.refund();
                }
                return Poll::Ready(result);
            }
        }
        Poll::Pending
    }

    fn send_copy_if_due(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let this = self.project();
        let Some(due) = this.next.take_if(|next| next.wait.poll(cx).is_ready()) else { return false };
        let Next { request, mut schedule, .. } = *due;
        let shared = &this.service.layer.shared;
        let now = Time::now();
        if !schedule.take_copy(Some(&shared.budget), &shared.reporter, now, deadline::at()) {
            return false;
        }
        if schedule.due() != Time::NEVER {
            *this.next = shared.copier.copy(&request).map(|spare| Next::new(spare, schedule, now));
        }
        this.copies.push(Box::pin(Dispatch::shared(&mut this.service.inner, request)));
        true
    }
}
