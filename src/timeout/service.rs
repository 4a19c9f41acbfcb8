use std::task::{Context, Poll};

use tower_service::Service;

use super::{FixedLimit, Limits, ResponseFuture, TimeoutLayer};
use crate::context::deadline;
use crate::context::scope::{Scope, Timed};
use crate::middleware::macros::inner_accessors;
use crate::time::Time;
use crate::{BoxError, Error};

/// Puts a time limit on each call to the inner service. Made by [`TimeoutLayer`].
#[derive(Debug)]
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

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let shared = &self.layer.shared;
        let reporter = shared.reporter.if_distinct();
        let now = Time::now();
        let mut scope = Scope::new(deadline::current().limited(shared.limits.limit(&request), now), now);
        // Nobody is waiting for the answer to a call that is already too late.
        if scope.has_expired() {
            let error = scope.deadline.inherited(now).error();
            return ResponseFuture::too_late(error.unsent(), reporter);
        }
        let future = scope.enter(|| self.inner.call(request));
        ResponseFuture::called(Timed::new(scope, future), reporter)
    }
}

impl<S: Clone, L> Clone for Timeout<S, L> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}
