//! A layer that a preset has only while its settings say so.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::http::idempotency::OncePerKeyLayer;
use crate::{ChaosLayer, DeadLetterLayer, Error, FallbackLayer, HedgeLayer, RateLimitLayer};

/// A layer that a reload can switch on and off.
pub(super) trait Switch: Clone {
    fn is_on(&self) -> bool;
}

macro_rules! switches {
    ($($Layer:ident$(<$($Param:ident $(: $Bound:ident)?),*>)?),*) => {$(
        impl$(<$($Param $(: $Bound)?),*>)? Switch for $Layer$(<$($Param),*>)? {
            #[inline]
            fn is_on(&self) -> bool {
                self.is_enabled()
            }
        }
    )*};
}

switches!(
    ChaosLayer<F: Clone>, DeadLetterLayer<P: Clone, C>, FallbackLayer<Req, Res, C, M>, HedgeLayer<C, T>, OncePerKeyLayer,
    RateLimitLayer<K: Clone>
);

/// Applies `L` for each call that finds it on. While it is off, it adds no size to the future and next to no time.
///
/// The presets' layers are all ready at once, or ready what is inside them when they are called.
#[derive(Clone)]
pub(super) struct Optional<L, S> {
    layer: Option<L>,
    pub(super) inner: S,
}

impl<L: Switch, S> Optional<L, S> {
    /// For a service that lasts, and must notice when the layer is switched on.
    #[inline]
    pub(super) fn lasting(layer: Option<&L>, inner: S) -> Self {
        Self { layer: layer.cloned(), inner }
    }

    /// For a service that is made for one call.
    #[inline]
    pub(super) fn for_one_call(layer: Option<&L>, inner: S) -> Self {
        Self::lasting(layer.filter(|layer| layer.is_on()), inner)
    }
}

impl<L, S, Req> Service<Req> for Optional<L, S>
where
    L: Switch + Layer<S, Service: Service<Req, Response = S::Response, Error = Error>>,
    S: Service<Req, Error = Error> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = OptionalFuture<S::Future, <L::Service as Service<Req>>::Future>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        match self.layer.as_ref().filter(|layer| layer.is_on()) {
            None => OptionalFuture::Off { future: self.inner.call(request) },
            Some(layer) => OptionalFuture::On { future: call_through(layer, &self.inner, request) },
        }
    }
}

#[inline(never)]
fn call_through<L, S: Clone, Req>(layer: &L, inner: &S, request: Req) -> Pin<Box<<L::Service as Service<Req>>::Future>>
where
    L: Layer<S, Service: Service<Req>>,
{
    Box::pin(layer.layer(inner.clone()).call(request))
}

pin_project! {
    #[project = Projection]
    pub(super) enum OptionalFuture<Off, On> {
        Off { #[pin] future: Off },
        On { future: Pin<Box<On>> },
    }
}

impl<Off: Future, On: Future<Output = Off::Output>> Future for OptionalFuture<Off, On> {
    type Output = Off::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projection::Off { future } => future.poll(cx),
            Projection::On { future } => poll_boxed(future.as_mut(), cx),
        }
    }
}

#[inline(never)]
fn poll_boxed<F: Future>(future: Pin<&mut F>, cx: &mut Context<'_>) -> Poll<F::Output> {
    future.poll(cx)
}
