use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::Entry;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error};

pin_project! {
    /// The future of a [`Keyed`](super::Keyed).
    pub struct ResponseFuture<S, L, Req>
    where
        S: Service<Req>,
    {
        #[pin]
        inner: Dispatch<S, Req>,
        // Holding it keeps the key in the table.
        _entry: Option<Arc<Entry<L>>>,
    }
}

opaque_debug!(ResponseFuture<S, L, Req> where S: Service<Req>);

impl<S: Service<Req>, L, Req> ResponseFuture<S, L, Req> {
    #[inline]
    pub(super) fn new(inner: Dispatch<S, Req>, entry: Option<Arc<Entry<L>>>) -> Self {
        Self { inner, _entry: entry }
    }
}

impl<S, L, Req> Future for ResponseFuture<S, L, Req>
where
    S: Service<Req>,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().inner.poll(cx)
    }
}
