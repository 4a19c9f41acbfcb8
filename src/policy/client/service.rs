use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::origin::OriginLayer;
use crate::context::call::Call;
use crate::event::{EventKind, Gauge, Level, Reporter};
use crate::http::key::{ByOrigin, Key};
use crate::http::{Exchange, Http, TotalLimit, grpc, request_id};
use crate::keyed::Keyed;
use crate::middleware::macros::opaque_debug;
use crate::policy::optional::Optional;
use crate::timeout::Timeout;
use crate::{Attempts, Body, BoxError, DeadLetterLayer, Error, FallbackLayer};

type Timed<S> = Timeout<Keyed<Exchange<S>, Key, OriginLayer, ByOrigin>, TotalLimit>;
type Stack<S> =
    Optional<FallbackLayer<Request<Body>, Response<Body>, Http, Http>, Optional<DeadLetterLayer<Http, Http>, Timed<S>>>;

/// An HTTP client under a [`ClientLayer`](super::ClientLayer).
///
/// It takes requests with any body, and calls the inner client with a [`Body`]. It is always ready: the inner client
/// is readied for each attempt, under the call's deadline.
#[derive(Clone)]
pub struct Client<S> {
    pub(super) stack: Stack<S>,
}

opaque_debug!(Client<S>);

impl<S> Client<S> {
    /// Gets a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.exchange().inner
    }

    /// Gets a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.stack.inner.inner.get_mut().get_mut().inner
    }

    /// Consumes `self`, returning the inner service.
    pub fn into_inner(self) -> S {
        self.stack.inner.inner.into_inner().into_inner().inner
    }

    fn exchange(&self) -> &Exchange<S> {
        self.stack.inner.inner.get_ref().get_ref()
    }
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
        grpc::fix_deadline(&mut request);
        let reporter = self.exchange().http.rules().reporter.clone();
        let in_flight = Some(Level::raise(Gauge::InFlight, &reporter));
        let mut call = Call::new(request_id(request.headers()));
        // Every layer of the stack down to the exchange is always ready.
        ClientFuture { inner: call.enter(|| self.stack.call(request)), call, reporter, in_flight }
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
        #[pin]
        inner: <Stack<S> as Service<Request<Body>>>::Future,
        call: Call,
        reporter: Reporter,
        in_flight: Option<Level>,
    }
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
        let this = self.project();
        this.call.enter(|| {
            let result = ready!(this.inner.poll(cx));
            *this.in_flight = None;
            let (attempts, status, error) = match &result {
                Ok(response) => (Attempts::of(response.extensions()), Some(response.status().as_u16()), None),
                Err(error) => (error.attempts(), None, Some(error.kind())),
            };
            this.reporter.emit_at(Some(attempts.count().max(1)), EventKind::Finished { status, error });
            Poll::Ready(result.map_err(Error::outbound))
        })
    }
}
