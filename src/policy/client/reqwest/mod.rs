//! [`ClientLayer`] as a reqwest middleware.

mod builder;
mod chain;
mod service;

use std::pin::pin;
use std::sync::Arc;

use http::Extensions;
use reqwest_middleware::{Middleware, Next};

use self::chain::{Chain, take_request};
use super::{ClientLayer, call};
use crate::context::call::Call;
use crate::http::{is_redriven, request_id};
use crate::middleware::{BoxFuture, box_in_place};
use crate::sync::Mutex;
use crate::{Attempts, BoxError, Error, ErrorKind};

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
impl Middleware for ClientLayer {
    // Written out by hand, which spares the crate `async-trait`.
    fn handle<'layer, 'extensions, 'next, 'call>(
        &'layer self,
        mut original: reqwest::Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> BoxFuture<'call, reqwest_middleware::Result<reqwest::Response>>
    where
        'layer: 'call,
        'extensions: 'call,
        'next: 'call,
    {
        let request = take_request(&mut original, extensions);
        box_in_place(|| async move {
            let mut chain = Chain::new(next, &original, &request, self.router.redirects);
            let context = Call::outbound(request_id(request.headers()));
            let started = context.started;
            let result = context.run(pin!(call::run(&self.router, &chain, request, started))).await;

            extensions.extend(chain.take_extensions());
            if let Some(AttemptsHandle(attempts)) = extensions.get() {
                let made =
                    result.as_ref().map_or_else(Error::attempts, |response| Attempts::of(response.head().extensions));
                *attempts.lock() = Some(made);
            }
            match result {
                Ok(response) => Ok(response.into_reqwest(chain.url())),
                // reqwest's own error has no room for a receipt, nor for what a redrive must know of redirects.
                Err(error) if error.receipt().is_some() || is_redriven(extensions) => Err(as_middleware_error(error)),
                Err(error) => Err(to_reqwest_error(error)),
            }
        })
    }
}

/// Gives back the error of reqwest or of later middleware as it was, if that is how the call failed.
fn to_reqwest_error(error: Error) -> reqwest_middleware::Error {
    if error.kind() != ErrorKind::Inner {
        return as_middleware_error(error);
    }
    let theirs = error.downcast::<reqwest_middleware::Error>();
    theirs.or_else(|error| error.downcast::<reqwest::Error>().map(Into::into)).unwrap_or_else(as_middleware_error)
}

fn as_middleware_error(error: Error) -> reqwest_middleware::Error {
    reqwest_middleware::Error::middleware(error.map_cause(without_url))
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
