//! The client preset as a Tower service.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::call;
use super::redirects::Redirects;
use super::router::Router;
use super::transport::{Library, Transport};
use crate::context::call::Call;
use crate::http::{Incoming, request_id};
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::middleware::{BoxFuture, box_in_place};
use crate::sync::Mutex;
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
    S: Service<Request<Body>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ClientFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ClientFuture {
        let router = Arc::clone(&self.router);
        let inner = Mutex::new(self.inner.clone());
        let request = Box::new(request.map(Body::new));
        ClientFuture(box_in_place(|| async move {
            let send = move |request| -> Sending {
                let sent = Dispatch::shared(&mut *inner.lock(), request);
                Box::pin(async { Ok(sent.await?.map(Body::new).into()) })
            };
            let transport =
                TowerTransport { send: &send, redirects: router.redirects.unwrap_or(Redirects::Undeclared) };
            let context = Call::outbound(request_id(request.headers()));
            let started = context.started;
            context.run(pin!(call::run(&router, &transport, request, started))).await.map(Incoming::into_http)
        }))
    }
}

type Sending = BoxFuture<'static, Result<Incoming, Error>>;

/// It hides the type of the inner service, so that the call is not compiled again for each.
struct TowerTransport<'a> {
    send: &'a (dyn Fn(Request<Body>) -> Sending + Sync),
    redirects: Redirects,
}

impl Transport for TowerTransport<'_> {
    fn library(&self) -> Library<'_> {
        Library { shows_progress: true, may_wrap_body: true, redirects: self.redirects, own_timeout: None, url: None }
    }

    fn send(&self, request: Box<Request<Body>>) -> impl Future<Output = Result<Incoming, Error>> + Send {
        (self.send)(*request)
    }
}

/// The future of a [`Client`]. The call and its time limit start when it is first polled.
#[must_use = "futures do nothing unless they are polled"]
pub struct ClientFuture(BoxFuture<'static, Result<Response<Body>, Error>>);

opaque_debug!(ClientFuture);

impl Future for ClientFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}
