use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Shared;
use super::run::run;
use crate::http::{Body, FromBody, IDEMPOTENCY_KEY};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error};

const MAX_KEY_LENGTH: usize = 255;

/// Runs each keyed request once.
#[derive(Clone)]
pub struct OncePerKey<S> {
    pub(super) inner: S,
    pub(super) shared: Arc<Shared>,
}

opaque_debug!(OncePerKey<S>);

impl<S, B, R> Service<Request<B>> for OncePerKey<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        match self.shared.key_and_caller(&request) {
            Ok(None) => ResponseFuture::Plain { sent: Dispatch::shared(&mut self.inner, request) },
            Err(refusal) => ResponseFuture::Plain { sent: Dispatch::failed(refusal) },
            Ok(Some([key, caller])) => ResponseFuture::Keyed {
                run: Box::pin(run(Arc::clone(&self.shared), self.inner.clone(), request, key, caller)),
            },
        }
    }
}

impl Shared {
    fn key_and_caller<B>(&self, request: &Request<B>) -> Result<Option<[Vec<u8>; 2]>, Error> {
        let settings = self.settings.load();
        let Some(caller) = settings.caller.as_ref().filter(|_| settings.enabled && !request.method().is_safe()) else {
            return Ok(None);
        };
        let key = match Vec::from_iter(request.headers().get_all(IDEMPOTENCY_KEY))[..] {
            [] if !settings.required || request.method().is_idempotent() => return Ok(None),
            [] => return Err(self.reject(StatusCode::BAD_REQUEST, "This request needs an Idempotency-Key header.")),
            [key] => unquote(key.as_bytes().trim_ascii()),
            _ => Vec::new(),
        };
        if !(1..=MAX_KEY_LENGTH).contains(&key.len()) {
            return Err(self.reject(StatusCode::BAD_REQUEST, "Send one Idempotency-Key, of 1 to 255 characters."));
        }
        Ok(Some([key, caller.of(request, "idempotency.caller", self.reporter())?]))
    }
}

/// The standard's draft quotes the key, and most clients do not.
fn unquote(key: &[u8]) -> Vec<u8> {
    let item = sfv::Parser::new(key).parse::<sfv::Item>().ok();
    item.as_ref().and_then(|item| item.bare_item.as_string()).map_or(key, |text| text.as_str().as_bytes()).to_vec()
}

pin_project! {
    #[project = Projection]
    pub enum ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        Plain { #[pin] sent: Dispatch<S, Request<B>> },
        Keyed { run: BoxFuture<'static, Result<Response<Body>, Error>> },
    }
}

opaque_debug!(ResponseFuture<S, B> where S: Service<Request<B>>);

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projection::Plain { sent } => sent.poll(cx).map_ok(|response| response.map(Body::new)),
            Projection::Keyed { run } => run.as_mut().poll(cx),
        }
    }
}
