use std::task::{Context, Poll};

use tower_service::Service;

use super::pack::Limits;
use super::pending::PendingRecord;
use super::{Carry, DeadLetterLayer, Pack, Packing, ResponseFuture};
use crate::context::journal;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{AnyError, BoxError, Classify, Error};

/// Stores the requests that the inner service fails. Made by [`DeadLetterLayer`].
///
/// It is always ready, so that a request is kept even if the inner service cannot be readied.
pub struct DeadLetter<S, P, C = AnyError> {
    pub(super) inner: S,
    pub(super) layer: DeadLetterLayer<P, C>,
}

impl<S, P, C> DeadLetter<S, P, C> {
    inner_accessors!();
}

impl<S, P, C, Req> Service<Req> for DeadLetter<S, P, C>
where
    P: Pack<Req> + Carry<S::Response>,
    S: Service<P::Request> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<P::Request, S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, P, C, P::Request>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let DeadLetterLayer { desk, pack, classifier } = &self.layer;
        let settings = desk.settings.load_full();
        let keeps = settings.enabled && journal::redriven_from(P::PROTOCOL).is_none_or(|queue| queue != desk.queue);
        match pack.pack(request, keeps.then_some(Limits(&settings))) {
            Packing::Skipped(request) => ResponseFuture::passing(Dispatch::shared(&mut self.inner, request)),
            Packing::Started(packing) => {
                let opening = Box::pin(PendingRecord::open(desk.clone(), settings, packing));
                ResponseFuture::keeping(self.inner.clone(), opening, classifier.clone(), pack.keeps_permanent())
            }
        }
    }
}

impl<S: Clone, P: Clone, C> Clone for DeadLetter<S, P, C> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

opaque_debug!(DeadLetter<S, P, C>);
