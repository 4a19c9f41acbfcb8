use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::answer::Answering;
use super::layer::Shared;
use super::{Standby, Substitute};
use crate::classify::judge;
use crate::event::EventKind;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Classify, Error};

pin_project! {
    /// The future of a [`WithFallback`](super::WithFallback).
    pub struct ResponseFuture<S, Req, Res, C, M, In>
    where
        S: Service<In>,
        C: Classify<In, S::Response>,
    {
        #[pin]
        sent: Option<Dispatch<S, In>>,
        note: C::Note,
        standby: Option<Standby<Req>>,
        // The fallback at work, and the result that it is to replace.
        answering: Option<(Answering<Res>, Result<S::Response, Error>)>,
        shared: Arc<Shared<Req, Res, C, M>>,
    }
}

opaque_debug!(ResponseFuture<S, Req, Res, C, M, In> where S: Service<In>, C: Classify<In, S::Response>);

impl<S: Service<In>, Req, Res, C: Classify<In, S::Response>, M, In> ResponseFuture<S, Req, Res, C, M, In> {
    pub(super) fn new(
        sent: Dispatch<S, In>,
        note: C::Note,
        standby: Option<Standby<Req>>,
        shared: Arc<Shared<Req, Res, C, M>>,
    ) -> Self {
        Self { sent: Some(sent), note, standby, answering: None, shared }
    }
}

impl<S, Req, Res, C, M, In> Future for ResponseFuture<S, Req, Res, C, M, In>
where
    S: Service<In>,
    S::Error: Into<BoxError> + 'static,
    C: Classify<In, S::Response>,
    M: Substitute<In, S::Response, Req, Res>,
{
    type Output = Result<M::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(sent) = this.sent.as_mut().as_pin_mut() {
            let result = ready!(sent.poll(cx));
            this.sent.set(None);
            let verdict = judge(&this.shared.classifier, this.note, &result);
            let stored = result.as_ref().map_or_else(Error::stored, M::stored);
            let start = |standby| this.shared.fallback.start(standby, verdict, result.as_ref().err(), stored);
            match this.standby.take().and_then(start) {
                Some(answering) => *this.answering = Some((answering, result)),
                None => return Poll::Ready(result.map(M::real)),
            }
        }
        let answer = ready!(this.answering.as_mut().expect(POLLED_AGAIN).0.as_mut().poll(cx));
        let (_, failure) = this.answering.take().expect("polled above");
        this.shared.reporter.emit(EventKind::FellBack { answered: answer.is_ok() });
        Poll::Ready(match answer {
            Ok(answer) => Ok(M::substitute(answer, failure)),
            Err(_) => failure.map(M::real),
        })
    }
}
