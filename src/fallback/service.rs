use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use super::{FallbackLayer, Labelled, ResponseFuture, Substitute};
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{AnyError, BoxError, Classify, Error};

/// Gives another answer when the inner service fails. Made by [`FallbackLayer`].
///
/// It is always ready, so that an inner service which cannot be readied gets a fallback too.
pub struct WithFallback<S, Req, Res, C = AnyError, M = Labelled> {
    pub(super) inner: S,
    pub(super) layer: FallbackLayer<Req, Res, C, M>,
}

impl<S, Req, Res, C, M> WithFallback<S, Req, Res, C, M> {
    inner_accessors!();
}

impl<S, Req, Res, C, M, In> Service<In> for WithFallback<S, Req, Res, C, M>
where
    S: Service<In> + Clone,
    S::Error: Into<BoxError> + 'static,
    C: Classify<In, S::Response>,
    M: Substitute<In, S::Response, Req, Res>,
{
    type Response = M::Output;
    type Error = Error;
    type Future = ResponseFuture<S, Req, Res, C, M, In>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: In) -> Self::Future {
        let shared = Arc::clone(&self.layer.shared);
        let standby = self.layer.is_enabled().then(|| shared.marker.standby(&request)).flatten();
        let note = shared.classifier.note(&request);
        ResponseFuture::new(Dispatch::shared(&mut self.inner, request), note, standby, shared)
    }
}

impl<S: Clone, Req, Res, C, M> Clone for WithFallback<S, Req, Res, C, M> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

opaque_debug!(WithFallback<S, Req, Res, C, M>);
