//! The reqwest middleware that comes after ours, as the transport of one call.

use std::mem;

use http::{Extensions, Request};
use http_body::Body as _;
use reqwest::Url;
use reqwest_middleware::Next;

use crate::http::{CallDeadline, Incoming, Target};
use crate::policy::client::redirects::Redirects;
use crate::policy::client::transport::{Library, Transport};
use crate::sync::Mutex;
use crate::time::Time;
use crate::{Body, Error};

pub(super) struct Chain<'a> {
    next: Next<'a>,
    /// The caller's request without its headers and body. Each attempt starts as a copy of it.
    template: reqwest::Request,
    had_body: bool,
    may_wrap_body: bool,
    redirects: Redirects,
    /// As the attempt that ended last has left them. The middleware before ours gets them.
    extensions: Mutex<Extensions>,
}

impl<'a> Chain<'a> {
    /// Splits `original` into a chain and a request to send through it. That has no URI, since the chain has the URL.
    #[inline]
    pub(super) fn new(
        next: Next<'a>,
        mut original: reqwest::Request,
        extensions: &Extensions,
        declared: Option<Redirects>,
    ) -> (Self, Request<Body>) {
        let had_body = original.body().is_some();
        let mut request = Request::new(original.body_mut().take().map(Body::from_reqwest).unwrap_or_default());
        *request.method_mut() = original.method().clone();
        mem::swap(request.headers_mut(), original.headers_mut());
        // For key functions and hooks, as well as for `CallOptions`.
        *request.extensions_mut() = extensions.clone();

        let bytes = request.body().in_memory();
        let redirects = match declared {
            None => Redirects::ShownByUrl,
            Some(Redirects::Observed) if bytes.is_none() => Redirects::Unseen,
            Some(declared) => declared,
        };
        let may_wrap_body = match redirects {
            Redirects::NotFollowed => true,
            // reqwest makes an empty body anew for a 307, and never follows one with a stream.
            Redirects::Controlled => bytes.is_none_or(|bytes| bytes.is_empty()),
            _ => false,
        };
        (Self { next, template: original, had_body, may_wrap_body, redirects, extensions: Mutex::default() }, request)
    }

    /// The caller's URL.
    #[inline]
    pub(super) fn url(&self) -> &Url {
        self.template.url()
    }

    #[inline]
    pub(super) fn take_extensions(&mut self) -> Extensions {
        mem::take(self.extensions.get_mut())
    }

    #[inline]
    fn to_reqwest(&self, request: Request<Body>) -> Result<(reqwest::Request, Extensions), Error> {
        let (head, body) = request.into_parts();
        let mut attempt = self.template.try_clone().expect("it has no body");
        // A hook or the choice of an endpoint may have pointed the request away from the caller's URL.
        if head.uri.scheme().is_some() && !Target::Uri(&head.uri).is_url(self.url().as_str()) {
            *attempt.url_mut() = head.uri.to_string().parse().map_err(Error::new)?;
        }
        *attempt.method_mut() = head.method;
        *attempt.headers_mut() = head.headers;
        if self.had_body || !body.is_end_stream() {
            *attempt.body_mut() = Some(body.into_reqwest());
        }
        Ok((attempt, head.extensions))
    }
}

impl Transport for Chain<'_> {
    #[inline]
    fn library(&self) -> Library<'_> {
        Library {
            shows_progress: false,
            may_wrap_body: self.may_wrap_body,
            redirects: self.redirects,
            own_timeout: self.template.timeout().copied(),
            url: Some(Target::Url(self.url())),
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Incoming, Error> {
        // The request's own timeout is the caller's choice, unlike the client's, so the peer is not blamed when it passes.
        let own_deadline = self.template.timeout().map(|timeout| Time::now().plus(*timeout));
        let (attempt, mut extensions) = self.to_reqwest(request)?;
        let result = self.next.clone().run(attempt, &mut extensions).await;
        if !extensions.is_empty() {
            *self.extensions.lock() = extensions;
        }
        match result {
            Ok(mut response) => {
                if let Some(deadline) = own_deadline {
                    response.extensions_mut().insert(CallDeadline(deadline));
                }
                Ok(response.into())
            }
            Err(error) if own_deadline.is_some_and(|deadline| Time::now() >= deadline) => {
                Err(Error::new(error).excused())
            }
            Err(error) => Err(Error::new(error)),
        }
    }
}
