use std::task::{Context, Poll};
use std::time::Duration;

use tower_service::Service;

use super::{Carry, DeadLetterLayer, Pack, ResponseFuture, Start};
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
        match self.layer.start(request, Duration::MAX) {
            Start::Skipped(request) => ResponseFuture::passing(Dispatch::shared(&mut self.inner, request)),
            Start::Opening(opening) => {
                ResponseFuture::keeping(self.inner.clone(), opening, self.layer.classifier.clone())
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
