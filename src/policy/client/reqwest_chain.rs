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
    pub(super) fn new(next: Next<'a>, original: reqwest::Request, had_body: bool) -> Self {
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

    /// The caller's URL.
    #[inline]
    pub(super) fn url(&self) -> &SavedUrl {
        &self.url
    }

    #[inline]
    pub(super) fn take_last_extensions(&mut self) -> Extensions {
        mem::take(self.last_extensions.get_mut())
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
