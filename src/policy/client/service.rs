//! The client preset as a Tower service.

use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;
use tracing::Span;

use super::piped::{InFlight, Piped, poll_in_flight, send};
use super::pipeline::{CallSetup, DirectCall};
use super::router::Router;
use super::transport::Library;
use crate::context::call::Call;
use crate::context::pipeline::{PipelineScope, pipeline_timer};
use crate::http::{Incoming, request_id};
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{Body, BoxError, Error};

/// An HTTP client under a [`ClientLayer`](super::ClientLayer).
///
/// It takes requests with any body, and calls the inner client with a [`Body`]. It is always ready: the inner client
/// is readied for each attempt, under the call's deadline.
#[derive(Clone)]
pub struct Client<S> {
    pub(super) inner: S,
    pub(super) router: Arc<Router>,
}

opaque_debug!(Client<S>);

impl<S> Client<S> {
    inner_accessors!();
}

impl<S, B, R> Service<Request<B>> for Client<S>
where
    S: Service<Request<Body>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ClientFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut request = request.map(Body::new);
        let mut call = Call::new(request_id(request.headers()));
        let started = call.started;
        let mut scope = PipelineScope::new(started);
        let router = Arc::clone(&self.router);

        let current = call.make_current();
        let mut direct = DirectCall::new(CallSetup::new(&router, Library::TOWER, &mut request));
        let (first, stage) = match direct.admit(&router, Library::TOWER, &mut request, started) {
            Some(scope) => (Some(send(&mut self.inner, request, scope, Span::none())), Stage::Direct(direct, router)),
            None => {
                let mut piped = Piped::new(direct.setup, router, request, started);
                (scope.start(|cx| piped.start(&mut self.inner, cx)), Stage::Piped(piped))
            }
        };
        drop(current);
        ClientFuture { first, stage, inner: self.inner.clone(), call, scope, body: PhantomData }
    }
}

pin_project! {
    /// The future of a [`Client`].
    pub struct ClientFuture<S, R>
    where
        S: Service<Request<Body>, Response = Response<R>>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        R: http_body::Body,
        R: Send,
        R: 'static,
        R::Error: Into<BoxError>,
    {
        // The call's first request, and later whichever has the mailbox's first slot. It is dropped before the stage,
        // which holds its permit.
        #[pin]
        first: Option<InFlight<S>>,
        stage: Stage<S>,
        inner: S,
        call: Call,
        #[pin]
        scope: PipelineScope,
        body: PhantomData<fn() -> R>,
    }
}

enum Stage<S: Service<Request<Body>>> {
    Direct(DirectCall, Arc<Router>),
    Piped(Piped<S>),
    Ended,
}

opaque_debug!(ClientFuture<S, R> where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
);

impl<S, R> Future for ClientFuture<S, R>
where
    S: Service<Request<Body>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let _current = this.call.make_current();
        this.scope.poll(cx, |cx| {
            loop {
                let (direct, router) = match this.stage {
                    Stage::Direct(direct, router) => (direct, router),
                    Stage::Piped(piped) => return piped.poll(this.first.as_mut(), this.inner, cx),
                    Stage::Ended => panic!("{POLLED_AGAIN}"),
                };
                match poll_in_flight(this.first.as_mut().as_pin_mut().expect(POLLED_AGAIN), cx) {
                    Poll::Ready(mut result) => {
                        this.first.set(None);
                        if direct.try_finish(router, Library::TOWER, &mut result) {
                            *this.stage = Stage::Ended;
                            return Poll::Ready(result.map(Incoming::into_http));
                        }
                        this.stage.hand_over(Some(result));
                    }
                    Poll::Pending => {
                        ready!(pipeline_timer(direct.slow_at(), cx));
                        this.stage.hand_over(None);
                    }
                }
            }
        })
    }
}

impl<S, R> Stage<S>
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    /// Gives the pipeline a direct call whose request has `answer`, or else is still in flight.
    #[cold]
    fn hand_over(&mut self, answer: Option<Result<Incoming, Error>>) {
        if let Self::Direct(direct, router) = mem::replace(self, Self::Ended) {
            *self = Self::Piped(Piped::take_over(direct, router, answer));
        }
    }
}
