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

use super::piped::{InFlight, Piped, send, to_incoming};
use super::pipeline::{CallSetup, DirectCall};
use super::router::Router;
use super::transport::Library;
use crate::context::call::Call;
use crate::http::{Incoming, ResponseView, request_id};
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
        let mut call = Call::outbound(request_id(request.headers()));
        let started = call.started;
        let router = Arc::clone(&self.router);

        let current = call.make_current();
        let mut direct = DirectCall::new(CallSetup::new(&router, Library::TOWER, &mut request));
        let (first, stage) = match direct.admit(&router, Library::TOWER, &mut request, started) {
            Some(scope) => (Some(send(&mut self.inner, request, scope, Span::none())), Stage::Direct(direct, router)),
            None => {
                let mut piped = Piped::new(direct.setup, router, request, started);
                (piped.start(&mut self.inner), Stage::Piped(piped))
            }
        };
        drop(current);
        ClientFuture { first, stage, inner: self.inner.clone(), call, body: PhantomData }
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
        if let Stage::Direct(direct, router) = this.stage {
            let first = this.first.as_mut().as_pin_mut().expect(POLLED_AGAIN);
            let mut answer = None;
            // A direct call has no span to enter.
            ready!(first.inner_pin_mut().poll_until(direct.slow_at(), &mut answer, cx));
            if answer.is_some() {
                this.first.set(None);
            }
            // The response is borrowed while it is judged, and moved only once the call has ended with it.
            if let Some(Ok(response)) = &answer
                && let Some((exchanged, guards)) = direct.try_finish(router, Library::TOWER, ResponseView::of(response))
                && let Some(Ok(mut response)) = answer
            {
                *this.stage = Stage::Ended;
                exchanged.mark(response.extensions_mut());
                return Poll::Ready(Ok(guards.wrap(response)));
            }
            this.stage.hand_over(answer.map(to_incoming));
        }
        let Stage::Piped(piped) = this.stage else { panic!("{POLLED_AGAIN}") };
        piped.poll(this.first, this.inner, cx)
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
