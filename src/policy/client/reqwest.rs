//! [`ClientLayer`] as a reqwest middleware.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Extensions, Request, Response, Uri};
use http_body::Body as _;
use reqwest::{ResponseBuilderExt, Url};
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};
use tower_layer::Layer;
use tower_service::Service;

use super::ClientLayer;
use crate::dead_letter::Redrive;
use crate::http::{CallDeadline, Redirected};
use crate::middleware::BoxFuture;
use crate::sync::Mutex;
use crate::time::Time;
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
}

/// Middleware added after this one runs once for each attempt.
///
/// A transport error comes back as `Error::Reqwest`, so `is_connect()` and the like keep working. A refusal, one of
/// seawall's timeouts, or the error of a call that is one to dead-letter comes back as `Error::Middleware`, where
/// [`Error::find`] finds it.
#[async_trait::async_trait]
impl Middleware for ClientLayer {
    async fn handle(
        &self,
        mut original: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let Ok(uri) = original.url().as_str().parse::<Uri>() else {
            // reqwest has its own error for a URL that cannot be sent.
            return next.run(original, extensions).await;
        };
        let had_body = original.body().is_some();
        let mut request = Request::new(original.body_mut().take().map(from_reqwest).unwrap_or_default());
        *request.method_mut() = original.method().clone();
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = mem::take(original.headers_mut());
        // For key functions and hooks, as well as for `CallOptions`.
        *request.extensions_mut() = extensions.clone();

        let rest = Rest { next, husk: original, uri, had_body, last: Mutex::default() };
        let result = self.layer(&rest).call(request).await;

        let last = mem::take(&mut *rest.last.lock());
        if let Some(handle) = extensions.get::<AttemptsHandle>() {
            let attempts = result.as_ref().map_or_else(Error::attempts, |response| Attempts::of(response.extensions()));
            *handle.0.lock() = Some(attempts);
        }
        extensions.extend(last.extensions);
        match result {
            Ok(response) => Ok(to_reqwest_response(response, last.url.unwrap_or_else(|| rest.husk.url().clone()))),
            Err(error) => Err(to_reqwest_error(error)),
        }
    }
}

impl ClientLayer {
    /// Like [`redrive`](Self::redrive), for a reqwest client. Its default headers and its other middleware apply.
    pub fn redrive_reqwest(&self, client: ClientWithMiddleware) -> Result<Redrive<Request<Body>>, ConfigError> {
        self.redrive(Whole(client))
    }
}

/// A client with all its middleware, as a service.
#[derive(Clone)]
struct Whole(ClientWithMiddleware);

impl Service<Request<Body>> for Whole {
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (client, mut extensions) = (self.0.clone(), mem::take(request.extensions_mut()));
        Box::pin(async move {
            let request = reqwest::Request::try_from(request.map(to_reqwest))?;
            Ok(client.execute_with_extensions(request, &mut extensions).await?.into())
        })
    }
}

/// The rest of the middleware chain, as a service.
struct Rest<'a> {
    next: Next<'a>,
    /// The original request without its headers and body. It keeps the parsed URL, and reqwest's private options.
    husk: reqwest::Request,
    uri: Uri,
    had_body: bool,
    last: Mutex<Last>,
}

/// What the latest attempt left behind.
#[derive(Default)]
struct Last {
    extensions: Extensions,
    url: Option<Url>,
}

impl<'a> Service<Request<Body>> for &'a Rest<'_> {
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<'a, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.send(request))
    }
}

impl Rest<'_> {
    async fn send(&self, request: Request<Body>) -> Result<Response<reqwest::Body>, Error> {
        let (mut head, body) = request.into_parts();
        let mut attempt = self.husk.try_clone().expect("the husk has no body");
        if head.uri != self.uri {
            *attempt.url_mut() = head.uri.to_string().parse().map_err(Error::new)?;
        }
        *attempt.method_mut() = head.method;
        *attempt.headers_mut() = head.headers;
        *attempt.body_mut() = (self.had_body || !body.is_end_stream()).then(|| to_reqwest(body));

        // The request's own `timeout` is the caller's choice, unlike the client's.
        let deadline = self.husk.timeout().map(|&timeout| Time::now().plus(timeout));
        let result = self.next.clone().run(attempt, &mut head.extensions).await;
        let url = result.as_ref().ok().map(|response| response.url().clone());
        *self.last.lock() = Last { extensions: head.extensions, url };
        match result {
            Ok(response) => {
                // Only a failure's verdict depends on it.
                let redirected = (!response.status().is_success()).then(|| !same_resource(response.url(), &head.uri));
                let mut response = Response::from(response);
                if let Some(redirected) = redirected {
                    response.extensions_mut().insert(Redirected(redirected));
                }
                if let Some(deadline) = deadline {
                    response.extensions_mut().insert(CallDeadline(deadline));
                }
                Ok(response)
            }
            Err(error) if deadline.is_some_and(|deadline| Time::now() >= deadline) => Err(Error::new(error).excused()),
            Err(error) => Err(Error::new(error)),
        }
    }
}

fn same_resource(url: &Url, uri: &Uri) -> bool {
    url.as_str().split('#').next().is_some_and(|url| *uri == *url)
}

fn from_reqwest(body: reqwest::Body) -> Body {
    if body.as_bytes().is_none() {
        return Body::new(body);
    }
    // A body in memory yields all its bytes as its first frame, at once and without a copy.
    let frame = std::pin::pin!(body).poll_frame(&mut Context::from_waker(std::task::Waker::noop()));
    match frame {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().map(Body::from).unwrap_or_default(),
        _ => Body::empty(),
    }
}

/// Bytes stay bytes, because reqwest follows a 307 or 308 only with a body that it can send again.
fn to_reqwest(body: Body) -> reqwest::Body {
    body.in_memory().cloned().map_or_else(|| reqwest::Body::wrap(body), reqwest::Body::from)
}

fn to_reqwest_response(response: Response<Body>, url: Url) -> reqwest::Response {
    let mut response = response.map(to_reqwest);
    // The URL can be given back only through a builder.
    let mut builder = Response::builder();
    if let Some(extensions) = builder.extensions_mut() {
        mem::swap(extensions, response.extensions_mut());
    }
    if let Some(extensions) = builder.url(url).extensions_mut() {
        mem::swap(extensions, response.extensions_mut());
    }
    response.into()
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
