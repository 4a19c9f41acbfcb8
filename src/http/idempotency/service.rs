use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Method, Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::layer::Shared;
use super::run::{KeyAndCaller, run};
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
        match self.shared.identify(&request) {
            Ok(None) => ResponseFuture::Plain { sent: Dispatch::shared(&mut self.inner, request) },
            Err(refusal) => ResponseFuture::Plain { sent: Dispatch::failed(refusal) },
            Ok(Some(identity)) => ResponseFuture::Keyed {
                run: Box::pin(run(Arc::clone(&self.shared), self.inner.clone(), request, identity)),
            },
        }
    }
}

impl Shared {
    /// `None` if the request passes untouched.
    fn identify<B>(&self, request: &Request<B>) -> Result<Option<KeyAndCaller>, Error> {
        let settings = self.settings.load();
        let method = request.method();
        // A tunnel has no response that could be replayed.
        if !settings.enabled || method.is_safe() || method == Method::CONNECT {
            return Ok(None);
        }
        let Some(caller) = &settings.caller else { return Ok(None) };
        let (missing, malformed) = if settings.header == IDEMPOTENCY_KEY {
            ("This request needs an Idempotency-Key header.", "Send one Idempotency-Key, of 1 to 255 characters.")
        } else {
            ("This request needs an idempotency key.", "Send one idempotency key, of 1 to 255 characters.")
        };
        let mut values = request.headers().get_all(&settings.header).iter();
        let Some(value) = values.next() else {
            let needs_key = settings.required && !method.is_idempotent();
            return if needs_key { Err(self.reject(StatusCode::BAD_REQUEST, missing)) } else { Ok(None) };
        };
        let key = unquote(value.as_bytes().trim_ascii());
        if values.next().is_some() || !(1..=MAX_KEY_LENGTH).contains(&key.len()) {
            return Err(self.reject(StatusCode::BAD_REQUEST, malformed));
        }
        let caller = caller.of(request, "idempotency.caller", self.reporter())?;
        Ok(Some(KeyAndCaller { key, caller }))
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
