//! [`ClientLayer`] as a reqwest middleware.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Extensions, Request, Response};
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};
use tower_service::Service;

use super::ClientLayer;
use super::reqwest_call::ReqwestCall;
use super::reqwest_chain::{Chain, ChainFuture};
use crate::context::call::Call;
use crate::dead_letter::Redrive;
use crate::http::{Incoming, request_id};
use crate::middleware::BoxFuture;
use crate::sync::Mutex;
use crate::{Attempts, Body, BoxError, ConfigError, Error, ErrorKind};

/// Receives the [`Attempts`] of one call through reqwest, whose own errors have no room for them.
///
/// ```no_run
/// # async fn example(client: reqwest_middleware::ClientWithMiddleware) {
/// let handle = seawall::AttemptsHandle::new();
/// let result = client.get("http://localhost:3000/").with_extension(handle.clone()).send().await;
/// println!("{:?}", handle.get());
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct AttemptsHandle(Arc<Mutex<Option<Attempts>>>);

impl AttemptsHandle {
    /// A handle for one call.
    pub fn new() -> Self {
        Self::default()
    }

    /// The attempts, once the call has ended with a response or an error.
    pub fn get(&self) -> Option<Attempts> {
        *self.0.lock()
    }

    /// Tells the handle in a call's `extensions`, if there is one.
    #[inline]
    pub(super) fn tell(extensions: &Extensions, attempts: impl FnOnce() -> Attempts) {
        if let Some(handle) = extensions.get::<Self>() {
            *handle.0.lock() = Some(attempts());
        }
    }
}

/// Middleware added after this one runs once for each attempt.
///
/// A transport error comes back as `Error::Reqwest`, so `is_connect()` and the like keep working. A refusal, one of
/// seawall's timeouts, or the error of a call that is one to dead-letter comes back as `Error::Middleware`, where
/// [`Error::find`] finds it.
impl Middleware for ClientLayer {
    // Written out by hand, since the future that `#[async_trait]` makes would hold the request twice, and so be too large for
    // the allocator's quick path.
    fn handle<'layer, 'extensions, 'next, 'call>(
        &'layer self,
        original: reqwest::Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> ChainFuture<'call>
    where
        'layer: 'call,
        'extensions: 'call,
        'next: 'call,
    {
        // Allocated first, so that the future is written into its box and not copied there.
        let place = Box::new_uninit();
        let future = async move {
            let mut call = Call::outbound(request_id(original.headers()));
            let started = call.started;
            let mut chain = Chain::new(next, &original);
            let mut first_extensions = Extensions::new();

            let result = {
                let router = &*self.router;
                let current = call.make_current();
                let mut sending =
                    ReqwestCall::start(router, &chain, original, extensions, &mut first_extensions, started);
                drop(current);
                let mut ending = pin!(sending.finish(router, &chain, extensions, started));
                poll_fn(|cx| call.enter(|| ending.as_mut().poll(cx))).await
            };
            let last_extensions = chain.take_last_extensions(first_extensions);
            if !last_extensions.is_empty() {
                extensions.extend(last_extensions);
            }
            result
        };
        let future = Box::write(place, future);
        Box::into_pin(future)
    }
}

/// Also tells the caller's [`AttemptsHandle`], if `extensions` has one.
pub(super) fn to_reqwest_result(
    result: Result<Incoming, Error>,
    chain: &Chain<'_>,
    extensions: &Extensions,
) -> reqwest_middleware::Result<reqwest::Response> {
    let attempts = || result.as_ref().map_or_else(Error::attempts, |response| Attempts::of(response.head().extensions));
    AttemptsHandle::tell(extensions, attempts);
    match result {
        Ok(response) => Ok(response.into_reqwest(chain.url())),
        Err(error) => Err(to_reqwest_error(error)),
    }
}

impl ClientLayer {
    /// Like [`redrive`](Self::redrive), for a reqwest client. Its default headers and its other middleware apply.
    pub fn redrive_reqwest(&self, client: ClientWithMiddleware) -> Result<Redrive<Request<Body>>, ConfigError> {
        self.redrive(ClientService(client))
    }

    /// Like [`resume_with`](Self::resume_with), for a reqwest client that you build yourself.
    ///
    /// Pass the client without this layer, but with any middleware that comes after it.
    #[must_use]
    pub fn resume_with_reqwest(self, client: impl Into<ClientWithMiddleware>) -> Self {
        self.resume_with(ClientService(client.into()))
    }
}

/// A client with all its middleware, as a service.
#[derive(Clone)]
struct ClientService(ClientWithMiddleware);

impl Service<Request<Body>> for ClientService {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let client = self.0.clone();
        let mut extensions = mem::take(request.extensions_mut());
        Box::pin(async move {
            let request = reqwest::Request::try_from(request.map(Body::into_reqwest))?;
            let response = client.execute_with_extensions(request, &mut extensions).await?;
            Ok(Incoming::from(response).into_http())
        })
    }
}

fn to_reqwest_error(error: Error) -> reqwest_middleware::Error {
    let ours = match error.kind() {
        // reqwest's own error has no room for a receipt.
        ErrorKind::Inner if error.receipt().is_none() => error
            .downcast::<reqwest_middleware::Error>()
            .or_else(|error| error.downcast::<reqwest::Error>().map(Into::into)),
        _ => Err(error),
    };
    ours.unwrap_or_else(|error| reqwest_middleware::Error::middleware(error.map_cause(without_url)))
}

/// reqwest's errors quote the whole URL, and whatever prints our error's causes would too.
fn without_url(cause: BoxError) -> BoxError {
    cause.downcast::<reqwest_middleware::Error>().map_or_else(|other| other, |error| error.without_url().into())
}

/// Lets a handler return the error of a call through reqwest with `?`.
impl From<reqwest_middleware::Error> for Error {
    fn from(error: reqwest_middleware::Error) -> Self {
        match error {
            reqwest_middleware::Error::Reqwest(error) => error.into(),
            reqwest_middleware::Error::Middleware(error) => {
                error.downcast().unwrap_or_else(|other| Self::new(other).outbound())
            }
        }
    }
}

/// Lets a handler return the error of `error_for_status` or of reading a body with `?`. The URL is left out.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::new(error.without_url()).outbound()
    }
}
