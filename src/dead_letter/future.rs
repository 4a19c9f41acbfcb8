use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Carry;
use super::call::{Opening, RecordedCall};
use crate::classify::judge;
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::{Dispatch, POLLED_AGAIN};
use crate::middleware::macros::opaque_debug;
use crate::receipt::Stored;
use crate::{BoxError, Classify, Error, Verdict};

pin_project! {
    /// The future of a [`DeadLetter`](super::DeadLetter).
    pub struct ResponseFuture<S, P, C, Req>
    where
        S: Service<Req>,
        C: Classify<Req, S::Response>,
    {
        #[pin]
        sent: Option<Dispatch<S, Req>>,
        stage: Stage<S, C, Req, S::Response, C::Note>,
        pack: PhantomData<fn() -> P>,
    }
}

opaque_debug!(ResponseFuture<S, P, C, Req> where S: Service<Req>, C: Classify<Req, S::Response>);

enum Stage<S, C, Req, Res, Note> {
    /// The request is not one to keep.
    Passing,
    Opening {
        opening: Opening<Req>,
        inner: S,
        classifier: Arc<C>,
    },
    /// There is no note if the request was held back.
    Sending {
        record: RecordedCall,
        note: Option<Note>,
        classifier: Arc<C>,
    },
    Closing {
        closing: BoxFuture<'static, Option<Stored>>,
        result: Result<Res, Error>,
    },
}

impl<S: Service<Req>, P, C: Classify<Req, S::Response>, Req> ResponseFuture<S, P, C, Req> {
    pub(super) fn passing(sent: Dispatch<S, Req>) -> Self {
        Self { sent: Some(sent), stage: Stage::Passing, pack: PhantomData }
    }

    pub(super) fn keeping(inner: S, opening: Opening<Req>, classifier: Arc<C>) -> Self {
        Self { sent: None, stage: Stage::Opening { opening, inner, classifier }, pack: PhantomData }
    }
}

impl<S, P, C, Req> Future for ResponseFuture<S, P, C, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    P: Carry<S::Response>,
    C: Classify<Req, S::Response>,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Stage::Opening { opening, .. } = this.stage {
            let (request, mut record) = ready!(opening.as_mut().poll(cx));
            let Stage::Opening { inner, classifier, .. } = mem::replace(this.stage, Stage::Passing) else {
                unreachable!("matched above")
            };
            let note = request.as_ref().ok().map(|request| classifier.note(request));
            let send = |request| record.send(|| Dispatch::owned(inner, request));
            this.sent.set(Some(request.map_or_else(Dispatch::failed, send)));
            *this.stage = Stage::Sending { record, note, classifier };
        }
        if let Stage::Sending { record, .. } = this.stage {
            let result = ready!(record.send(|| this.sent.as_mut().as_pin_mut().expect(POLLED_AGAIN).poll(cx)));
            this.sent.set(None);
            let Stage::Sending { record, note, classifier } = mem::replace(this.stage, Stage::Passing) else {
                unreachable!("matched above")
            };
            let verdict = note.map_or(Verdict::REFUSED, |note| judge(&*classifier, &note, &result));
            *this.stage = Stage::Closing { closing: record.close(&result, &verdict), result };
        }
        let Stage::Closing { closing, .. } = this.stage else {
            return this.sent.as_pin_mut().expect(POLLED_AGAIN).poll(cx);
        };
        let stored = ready!(closing.as_mut().poll(cx));
        let Stage::Closing { result, .. } = mem::replace(this.stage, Stage::Passing) else {
            unreachable!("matched above")
        };
        Poll::Ready(match (result, stored) {
            (result, None) => result,
            (Ok(response), Some(stored)) => P::carry(response, stored),
            (Err(error), Some(stored)) => Err(error.with_stored(stored)),
        })
    }
}
