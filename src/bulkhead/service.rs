use std::task::{Context, Poll};

use tower_service::Service;

use super::adaptive::Observer;
use super::permits::Entrance;
use super::{BulkheadLayer, Permit, ResponseFuture};
use crate::context::deadline;
use crate::middleware::attach::Attach;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::inner_accessors;
use crate::{BoxError, Error, Priority, UntilResponse};

/// Limits how many calls to the inner service run at once. Made by [`BulkheadLayer`].
#[derive(Clone, Debug)]
pub struct Bulkhead<S, A = UntilResponse> {
    pub(super) inner: S,
    pub(super) layer: BulkheadLayer<A>,
}

impl<S, A> Bulkhead<S, A> {
    inner_accessors!();
}

impl<S, A, Req> Service<Req> for Bulkhead<S, A>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError> + 'static,
    A: Attach<S::Response, Permit>,
{
    type Response = A::Output;
    type Error = Error;
    type Future = ResponseFuture<S, A, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let BulkheadLayer { permits, attach } = &self.layer;
        match permits.enter(Priority::Normal, deadline::at()) {
            Entrance::Now(permit) => {
                let observer = Observer::start(permits);
                ResponseFuture::sent(Dispatch::shared(&mut self.inner, request), Some(permit), observer, *attach)
            }
            Entrance::Refused(refusal) => ResponseFuture::sent(Dispatch::failed(refusal), None, None, *attach),
            Entrance::Queued(queued) => ResponseFuture::queued(self.clone(), request, queued),
        }
    }
}
