use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::OncePerKeyLayer;
use crate::http::{Body, FromBody};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error};

/// Runs each keyed request once.
#[derive(Clone)]
pub struct OncePerKey<S> {
    pub(super) inner: S,
    pub(super) layer: OncePerKeyLayer,
}

opaque_debug!(OncePerKey<S>);

impl<S, B, R> Service<Request<B>> for OncePerKey<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        match self.layer.key_of(&request) {
            Ok(None) => ResponseFuture::Plain { sent: Dispatch::shared(&mut self.inner, request) },
            Err(refusal) => ResponseFuture::Plain { sent: Dispatch::failed(refusal) },
            Ok(Some(keyed)) => {
                let inner = self.inner.clone();
                let first_run = async move |request| Ok(Dispatch::owned(inner, request).await?.map(Body::new));
                ResponseFuture::Keyed { run: Box::pin(keyed.run_once(self.layer.0.rules.load(), request, first_run)) }
            }
        }
    }
}

pin_project! {
    #[project = Projection]
    pub enum ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        Plain { #[pin] sent: Dispatch<S, Request<B>> },
        Keyed { run: BoxFuture<'static, Result<Response<Body>, Error>> },
    }
}

opaque_debug!(ResponseFuture<S, B> where S: Service<Request<B>>);

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projection::Plain { sent } => sent.poll(cx).map_ok(|response| response.map(Body::new)),
            Projection::Keyed { run } => run.as_mut().poll(cx),
        }
    }
}
