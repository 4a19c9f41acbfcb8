use std::hash::Hash;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::{KeyedLayer, ResponseFuture};
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{BoxError, Error};

/// Calls the inner service through the layer of each request's key. Made by [`KeyedLayer`].
///
/// It is always ready, since the key is not known until the call.
pub struct Keyed<S, K, L, F> {
    pub(super) inner: S,
    pub(super) layer: KeyedLayer<K, L, F>,
}

impl<S, K, L, F> Keyed<S, K, L, F> {
    inner_accessors!();
}

impl<S, K, L, F, Req> Service<Req> for Keyed<S, K, L, F>
where
    S: Clone,
    K: Hash + Eq,
    F: Fn(&Req) -> K,
    L: Layer<S>,
    L::Service: Service<Req>,
    <L::Service as Service<Req>>::Error: Into<BoxError> + 'static,
{
    type Response = <L::Service as Service<Req>>::Response;
    type Error = Error;
    type Future = ResponseFuture<L::Service, L, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let shared = &self.layer.shared;
        match shared.table.get_or_make((shared.key_of)(&request)) {
            Ok(entry) => {
                ResponseFuture::new(Dispatch::owned(entry.layer.layer(self.inner.clone()), request), Some(entry))
            }
            Err(refusal) => ResponseFuture::new(Dispatch::failed(refusal), None),
        }
    }
}

impl<S: Clone, K, L, F> Clone for Keyed<S, K, L, F> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

opaque_debug!(Keyed<S, K, L, F>);
