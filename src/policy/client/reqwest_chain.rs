//! How a call is sent through the reqwest middleware that comes after ours.

use std::mem;
use std::time::Duration;

use http::{Extensions, Request, Uri, Version};
use http_body::Body as _;
use reqwest::Url;
use reqwest_middleware::Next;

use super::transport::{Library, Transport};
use crate::context::scope::{Scope, Timed};
use crate::http::{CallDeadline, Incoming, Redirected, SavedUrl, Target};
use crate::middleware::BoxFuture;
use crate::sync::Mutex;
use crate::time::Time;
use crate::{Body, Error};

/// Moves the headers and the body out of `original`. The URI is left unset, since the [`Chain`] has the URL.
#[inline]
pub(super) fn take_request(original: &mut reqwest::Request, extensions: &Extensions) -> Request<Body> {
    let mut request = Request::new(original.body_mut().take().map(Body::from_reqwest).unwrap_or_default());
    *request.method_mut() = original.method().clone();
    mem::swap(request.headers_mut(), original.headers_mut());
    // For key functions and hooks, as well as for `CallOptions`.
    *request.extensions_mut() = extensions.clone();
    request
}

/// The rest of the middleware chain, as the transport of one call.
pub(super) struct Chain<'a> {
    next: Next<'a>,
    /// The caller's request without its headers and body, until the pipeline's first attempt takes it.
    original: Mutex<Option<Box<reqwest::Request>>>,
    /// What later attempts are made from.
    url: SavedUrl,
    version: Version,
    timeout: Option<Duration>,
    had_body: bool,
    last_ended: Mutex<LastEnded>,
}

/// The attempt that ended last. The middleware before ours gets the extensions as that one left them.
pub(super) enum LastEnded {
    /// The request of the direct way. Whoever started it has its extensions.
    First,
    /// That request is still running, and may yet be cancelled.
    NoneYet,
    Later(Extensions),
}

/// What the rest of the chain returns for one request.
pub(super) type ChainFuture<'a> = BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>>;

impl<'a> Chain<'a> {
    #[inline]
    pub(super) fn new(next: Next<'a>, original: &reqwest::Request) -> Self {
        Self {
            next,
            url: SavedUrl::of(original.url()),
            version: original.version(),
            timeout: original.timeout().copied(),
            had_body: original.body().is_some(),
            original: Mutex::default(),
            last_ended: Mutex::new(LastEnded::First),
        }
    }

    /// The caller's URL.
    #[inline]
    pub(super) fn url(&self) -> &SavedUrl {
        &self.url
    }

    /// Keeps `original` for the pipeline's first attempt, since it holds settings that a new request would lack.
    pub(super) fn keep_for_first_attempt(&self, original: reqwest::Request) {
        *self.original.lock() = Some(Box::new(original));
    }

    pub(super) fn set_last_ended(&self, attempt: LastEnded) {
        *self.last_ended.lock() = attempt;
    }

    /// The extensions to hand back, where `first` are those of the direct way's request.
    #[inline]
    pub(super) fn take_last_extensions(&mut self, first: Extensions) -> Extensions {
        match self.last_ended.get_mut() {
            LastEnded::First => first,
            LastEnded::NoneYet => Extensions::new(),
            LastEnded::Later(extensions) => mem::take(extensions),
        }
    }

    /// When an attempt that is sent now reaches the request's own `timeout`. That is the caller's choice, unlike the client's.
    #[inline]
    pub(super) fn own_deadline(&self) -> Option<Time> {
        self.timeout.map(|timeout| Time::now().plus(timeout))
    }

    /// Moves the parts of `request` into `attempt` and `extensions`, and hands those to the next middleware.
    #[inline(always)]
    pub(super) fn run<'b>(
        &'b self,
        mut attempt: reqwest::Request,
        request: &mut Request<Body>,
        extensions: &'b mut Extensions,
    ) -> ChainFuture<'b> {
        *attempt.method_mut() = request.method().clone();
        mem::swap(attempt.headers_mut(), request.headers_mut());
        if self.had_body || !request.body().is_end_stream() {
            *attempt.body_mut() = Some(mem::take(request.body_mut()).into_reqwest());
        }
        mem::swap(extensions, request.extensions_mut());
        self.next.clone().run(attempt, extensions)
    }

    /// An attempt's result, as the pipeline takes it.
    pub(super) fn receive(
        &self,
        result: Result<reqwest::Response, Error>,
        moved_to: Option<&Uri>,
        own_deadline: Option<Time>,
    ) -> Result<Incoming, Error> {
        let mut response = match result {
            Ok(response) => response,
            Err(error) if own_deadline.is_some_and(|deadline| Time::now() >= deadline) => return Err(error.excused()),
            Err(error) => return Err(error),
        };
        self.annotate(&mut response, moved_to, own_deadline)?;
        Ok(response.into())
    }

    /// Notes on a response what its verdict depends on and only reqwest knows. Doing so twice does no harm.
    #[inline(always)]
    pub(super) fn annotate(
        &self,
        response: &mut reqwest::Response,
        moved_to: Option<&Uri>,
        own_deadline: Option<Time>,
    ) -> Result<(), Error> {
        if !response.status().is_success() {
            let redirected = redirection(&self.url_of(moved_to)?, response.url());
            response.extensions_mut().insert(redirected);
        }
        if let Some(deadline) = own_deadline {
            response.extensions_mut().insert(CallDeadline(deadline));
        }
        Ok(())
    }

    /// A request of reqwest's for one attempt, as yet without headers and body.
    fn new_attempt(&self, moved_to: Option<&Uri>) -> Result<reqwest::Request, Error> {
        if let Some(original) = self.original.lock().take().filter(|_| moved_to.is_none()) {
            return Ok(*original);
        }
        let mut request = reqwest::Request::new(http::Method::GET, self.url_of(moved_to)?);
        *request.version_mut() = self.version;
        if self.timeout.is_some() {
            *request.timeout_mut() = self.timeout;
        }
        Ok(request)
    }

    fn url_of(&self, moved_to: Option<&Uri>) -> Result<Url, Error> {
        let url = match moved_to {
            Some(uri) => uri.to_string().parse(),
            None => self.url.as_str().parse(),
        };
        url.map_err(Error::new)
    }

    /// Whether a hook or the choice of an endpoint has pointed the request away from the caller's URL.
    fn has_moved(&self, uri: &Uri) -> bool {
        uri.scheme().is_some() && uri != without_fragment(self.url.as_str())
    }
}

impl Transport for Chain<'_> {
    #[inline]
    fn library(&self) -> Library<'_> {
        let url = Some(Target::Url(&self.url));
        Library { shows_progress: false, follows_redirects: true, own_timeout: self.timeout, url }
    }

    async fn send(&self, request: &mut Request<Body>, scope: Scope) -> Result<Incoming, Error> {
        let moved_to = self.has_moved(request.uri()).then(|| request.uri().clone());
        let own_deadline = self.own_deadline();
        let mut extensions = Extensions::new();
        let sent = self.run(self.new_attempt(moved_to.as_ref())?, request, &mut extensions);
        let result = Timed::new(scope, sent).await;
        if !extensions.is_empty() {
            self.set_last_ended(LastEnded::Later(extensions));
        }
        self.receive(result, moved_to.as_ref(), own_deadline)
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
