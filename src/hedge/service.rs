use std::task::{Context, Poll};

use tower_service::Service;

use super::{CopyRequest, HedgeLayer, ResponseFuture};
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::middleware::replay::CloneRequest;
use crate::{AnyError, BoxError, Classify, Error};

/// Sends a copy of each slow call to the inner service. Made by [`HedgeLayer`].
pub struct Hedge<S, C = AnyError, T = CloneRequest> {
    pub(super) inner: S,
    pub(super) layer: HedgeLayer<C, T>,
}

impl<S, C, T> Hedge<S, C, T> {
    inner_accessors!();
}

impl<S, C, T, Req> Service<Req> for Hedge<S, C, T>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<Req, S::Response>,
    T: CopyRequest<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, C, T, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::new)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let shared = &self.layer.shared;
        let note = shared.classifier.note(&request);
        let spare = shared.copier.copy(&request);
        // The first copy goes to the instance that was readied. Later ones ready the clone.
        let first = self.inner.call(request);
        ResponseFuture::new(first, note, spare, self.clone())
    }
}

impl<S: Clone, C, T> Clone for Hedge<S, C, T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

opaque_debug!(Hedge<S, C, T>);
