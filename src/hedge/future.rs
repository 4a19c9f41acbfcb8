use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use super::{CopyRequest, Hedge};
use crate::classify::judge;
use crate::context::deadline;
use crate::event::EventKind;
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

/// How much a failure tells a retry layer above. Earlier fields weigh more.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    from_peer: bool,
    forbids_retry: bool,
    wait: Option<Duration>,
}

/// The copy that is yet to be sent.
struct Next<Req> {
    request: Req,
    wait: Wait,
    delay: Duration,
    left: u32,
}

impl<S: Service<Req>, C: Classify<Req, S::Response>, T, Req> ResponseFuture<S, C, T, Req> {
    pub(super) fn new(first: S::Future, note: C::Note, spare: Option<Req>, service: Hedge<S, C, T>) -> Self {
        let (now, hedger) = (Time::now(), &service.layer.shared.hedger);
        let started = spare.is_some().then_some(now);
        let next = spare.zip(hedger.plan()).map(|(request, (delay, left))| {
            Box::new(Next { request, wait: Wait::new(now, now.plus(delay)), delay, left })
        });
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
            if verdict.is_success() || verdict.is_permanent() {
                this.first.set(None);
                this.copies.clear();
                this.started.iter().for_each(|&started| shared.hedger.time(Time::now().since(started)));
                if shared.hedger.earns {
                    shared.hedger.budget.deposit();
                }
                return Poll::Ready(result);
            }
            let from_peer = !result.as_ref().is_err_and(Error::is_refusal);
            let rank = Rank { from_peer, forbids_retry: verdict.declined, wait: verdict.wait() };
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
                    this.service.layer.shared.hedger.budget.refund();
                }
                return Poll::Ready(result);
            }
        }
        Poll::Pending
    }

    fn send_copy_if_due(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let this = self.project();
        let Some(due) = this.next.take_if(|next| next.wait.poll(cx).is_ready()) else { return false };
        let (Next { request, delay, left, .. }, now) = (*due, Time::now());
        let shared = &this.service.layer.shared;
        if now >= deadline::at() || !shared.hedger.budget.withdraw(now) {
            return false;
        }
        let spare = (left > 1).then(|| shared.twin.twin(&request)).flatten();
        *this.next = spare
            .map(|request| Box::new(Next { request, wait: Wait::new(now, now.plus(delay)), delay, left: left - 1 }));
        shared.hedger.reporter.emit(EventKind::Hedged { after: now.since(this.started.unwrap_or(now)) });
        this.copies.push(Box::pin(Dispatch::shared(&mut this.service.inner, request)));
        true
    }
}
