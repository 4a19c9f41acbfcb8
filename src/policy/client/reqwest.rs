//! [`ClientLayer`] as a reqwest middleware.

use std::future::{poll_fn, ready};
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Extensions, Request, Response, Uri, Version};
use http_body::Body as _;
use reqwest::Url;
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};
use tower_service::Service;

use super::ClientLayer;
use super::pipeline::{self, CallSetup, DirectCall};
use super::router::Router;
use super::transport::{Library, Transport};
use crate::context::call::Call;
use crate::context::pipeline::{PipelineScope, pipeline_timer};
use crate::context::scope::{Scope, Timed};
use crate::dead_letter::Redrive;
use crate::http::{CallDeadline, Incoming, Redirected, SavedUrl, Target, request_id};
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
        let had_body = original.body().is_some();
        let mut request = take_request(&mut original, extensions);
        let mut chain = Chain::new(next, original, had_body);

        let mut result = None;
        {
            let mut call = Call::new(request_id(request.headers()));
            let mut scope = pin!(PipelineScope::new(call.started));
            let mut sending = pin!(chain.call(&self.router, &mut request, call.started, &mut result));
            poll_fn(|cx| call.enter(|| scope.as_mut().poll(cx, |cx| sending.as_mut().poll(cx)))).await;
        }
        let result = result.expect("the call has ended");

        if let Some(handle) = extensions.get::<AttemptsHandle>() {
            let attempts =
                result.as_ref().map_or_else(Error::attempts, |response| Attempts::of(response.head().extensions));
            *handle.0.lock() = Some(attempts);
        }
        extensions.extend(mem::take(chain.last_extensions.get_mut()));
        match result {
            Ok(response) => Ok(response.into_reqwest(&chain.url)),
            Err(error) => Err(to_reqwest_error(error)),
        }
    }
}

/// Moves the headers and the body out of `original`. The URI is left unset, since the [`Chain`] has the URL.
#[inline]
fn take_request(original: &mut reqwest::Request, extensions: &Extensions) -> Request<Body> {
    let mut request = Request::new(original.body_mut().take().map(Body::from_reqwest).unwrap_or_default());
    *request.method_mut() = original.method().clone();
    mem::swap(request.headers_mut(), original.headers_mut());
    // For key functions and hooks, as well as for `CallOptions`.
    *request.extensions_mut() = extensions.clone();
    request
}

/// The rest of the middleware chain, as the transport of one call.
struct Chain<'a> {
    next: Next<'a>,
    /// The caller's request without its headers and body, until the first attempt takes it.
    original: Mutex<Option<reqwest::Request>>,
    /// What later attempts are made from.
    url: SavedUrl,
    version: Version,
    timeout: Option<Duration>,
    had_body: bool,
    /// The extensions as the latest attempt left them, for the middleware before ours.
    last_extensions: Mutex<Extensions>,
}

impl<'a> Chain<'a> {
    #[inline]
    fn new(next: Next<'a>, original: reqwest::Request, had_body: bool) -> Self {
        Self {
            next,
            url: SavedUrl::of(original.url()),
            version: original.version(),
            timeout: original.timeout().copied(),
            had_body,
            original: Mutex::new(Some(original)),
            last_extensions: Mutex::default(),
        }
    }

    /// Makes the call, and writes its result into `ended`. The pipeline is boxed, so that a call which goes the direct way is small.
    async fn call(
        &self,
        router: &Router,
        request: &mut Request<Body>,
        started: Time,
        ended: &mut Option<Result<Incoming, Error>>,
    ) {
        let mut direct = DirectCall::new(CallSetup::new(router, self.library(), request));
        let Some(scope) = direct.admit(router, self.library(), request, started) else {
            *ended = Some(Box::pin(pipeline::run(&mut direct.setup, router, self, request, started)).await);
            return;
        };

        let mut answer = pin!(self.send(request, scope));
        let answered_or_slow = poll_fn(|cx| match answer.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(*ended = Some(result)),
            Poll::Pending => pipeline_timer(direct.slow_at(), cx),
        });
        answered_or_slow.await;
        if ended.as_mut().is_some_and(|result| direct.try_finish(router, self.library(), result)) {
            return;
        }

        let rest = async {
            match ended.take() {
                Some(result) => direct.hand_over(router, self, pin!(ready(result))).await,
                None => direct.hand_over(router, self, answer).await,
            }
        };
        *ended = Some(Box::pin(rest).await);
    }

    /// Moves the parts of `request` into reqwest's request for one attempt.
    #[inline]
    fn build(&self, request: &mut Request<Body>) -> Result<reqwest::Request, Error> {
        let mut attempt = match self.original.lock().take() {
            Some(original) if !self.is_redirected_by_hook(request.uri()) => original,
            _ => self.new_request(request.uri())?,
        };
        *attempt.method_mut() = request.method().clone();
        mem::swap(attempt.headers_mut(), request.headers_mut());
        if self.had_body || !request.body().is_end_stream() {
            *attempt.body_mut() = Some(mem::take(request.body_mut()).into_reqwest());
        }
        Ok(attempt)
    }

    fn new_request(&self, uri: &Uri) -> Result<reqwest::Request, Error> {
        let mut request = reqwest::Request::new(http::Method::GET, self.url_of(uri)?);
        *request.version_mut() = self.version;
        if self.timeout.is_some() {
            *request.timeout_mut() = self.timeout;
        }
        Ok(request)
    }

    /// The caller's URL, unless a hook has pointed the request somewhere else.
    fn url_of(&self, uri: &Uri) -> Result<Url, Error> {
        let url = if self.is_redirected_by_hook(uri) { uri.to_string().parse() } else { self.url.as_str().parse() };
        url.map_err(Error::new)
    }

    #[inline]
    fn is_redirected_by_hook(&self, uri: &Uri) -> bool {
        uri.scheme().is_some() && uri != without_fragment(self.url.as_str())
    }

    /// Notes on `response` what its verdict depends on and only reqwest knows.
    #[inline]
    fn annotate(&self, response: &mut reqwest::Response, uri: &Uri, own_deadline: Option<Time>) -> Result<(), Error> {
        if !response.status().is_success() {
            let redirected = redirection(&self.url_of(uri)?, response.url());
            response.extensions_mut().insert(redirected);
        }
        if let Some(deadline) = own_deadline {
            response.extensions_mut().insert(CallDeadline(deadline));
        }
        Ok(())
    }
}

impl Transport for Chain<'_> {
    #[inline]
    fn library(&self) -> Library<'_> {
        let url = Some(Target::Url(&self.url));
        Library { shows_progress: false, follows_redirects: true, own_timeout: self.timeout, url }
    }

    async fn send(&self, request: &mut Request<Body>, scope: Scope) -> Result<Incoming, Error> {
        // The request's own `timeout` is the caller's choice, unlike the client's.
        let own_deadline = self.timeout.map(|timeout| Time::now().plus(timeout));
        let mut extensions = mem::take(request.extensions_mut());
        let sent = self.next.clone().run(self.build(request)?, &mut extensions);
        let result = Timed::new(scope, sent).await;
        if !extensions.is_empty() {
            *self.last_extensions.lock() = extensions;
        }
        match result {
            Ok(mut response) => {
                self.annotate(&mut response, request.uri(), own_deadline)?;
                Ok(response.into())
            }
            Err(error) if own_deadline.is_some_and(|deadline| Time::now() >= deadline) => Err(error.excused()),
            Err(error) => Err(error),
        }
    }
}

fn redirection(requested: &Url, reached: &Url) -> Redirected {
    if without_fragment(requested.as_str()) == without_fragment(reached.as_str()) {
        Redirected::No
    } else if requested.origin() == reached.origin() {
        Redirected::WithinOrigin
    } else {
        Redirected::ToAnotherOrigin
    }
}

fn without_fragment(url: &str) -> &str {
    url.split('#').next().unwrap_or_default()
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
