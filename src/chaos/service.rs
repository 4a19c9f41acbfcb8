use std::task::{Context, Poll};

use tower_service::Service;

use super::{ChaosLayer, ErrorsOnly, InjectResponse, ResponseFuture};
use crate::middleware::macros::inner_accessors;
use crate::{BoxError, Error};

/// Injects errors and latency around the inner service. Made by [`ChaosLayer`].
///
/// It is always ready, and readies the inner service when it makes the call.
#[derive(Clone, Debug)]
pub struct Chaos<S, F = ErrorsOnly> {
    pub(super) inner: S,
    pub(super) layer: ChaosLayer<F>,
}

impl<S, F> Chaos<S, F> {
    inner_accessors!();
}

impl<S, F, Req> Service<Req> for Chaos<S, F>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
    F: InjectResponse<S::Response>,
{
    type Response = F::Output;
    type Error = Error;
    type Future = ResponseFuture<S, F, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.inner.clone(), request, self.layer.draw(), self.layer.responses.clone())
    }
}
