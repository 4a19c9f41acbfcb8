use std::task::{Context, Poll};

use tower_service::Service;

use super::{FixedLimit, Limits, ResponseFuture, TimeoutLayer};
use crate::base::layer::inner_accessors;
use crate::base::time::Time;
use crate::deadline::Scope;
use crate::{BoxError, Error};

/// Puts a time limit on each call to the inner service. Made by [`TimeoutLayer`].
#[derive(Clone, Debug)]
pub struct Timeout<S, L = FixedLimit> {
    pub(super) inner: S,
    pub(super) layer: TimeoutLayer<L>,
}

impl<S, L> Timeout<S, L> {
    inner_accessors!();
}

impl<S, L, Req> Service<Req> for Timeout<S, L>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
    L: Limits<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::new)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let mut scope = Scope::new(self.layer.limits.limit(&request), Time::now());
        // Nobody is waiting for the answer to a call that is already too late.
        let inner = (!scope.has_expired()).then(|| scope.enter(None, || self.inner.call(request)));
        ResponseFuture::new(inner, scope, self.layer.reporter.clone())
    }
}
