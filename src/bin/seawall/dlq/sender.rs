//! The HTTP client that `seawall dlq redrive` sends with.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response, StatusCode};
use reqwest::redirect::{Action, Attempt, Policy};
use seawall::http::Outcome;
use seawall::{Body, Verdict};
use tower_service::Service;

#[derive(Clone)]
pub struct Sender(reqwest::Client);

impl Sender {
    pub fn new() -> reqwest::Result<Self> {
        // reqwest's own resend after a GOAWAY can run a POST twice.
        let builder = reqwest::Client::builder().retry(reqwest::retry::never());
        builder.redirect(Policy::custom(redirect)).build().map(Self)
    }
}

/// A 307 or 308 asks for the request again, and any other redirect is an answer. reqwest would pass a credential such
/// as `X-Api-Key` on to another origin.
fn redirect(attempt: Attempt<'_>) -> Action {
    let is_near =
        attempt.previous().len() <= 10 && attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT if is_near => attempt.follow(),
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            attempt.error("redirected to another origin, or in a loop")
        }
        _ => attempt.stop(),
    }
}

/// No redirect that is followed here comes after the request has run, so a failure to connect proves that it has not.
pub fn verdict(outcome: &Outcome<'_>) -> Verdict {
    let cause = outcome.error().and_then(seawall::Error::downcast_ref::<reqwest::Error>);
    if cause.is_some_and(reqwest::Error::is_connect) { outcome.verdict().not_run() } else { outcome.verdict() }
}

impl Service<Request<Body>> for Sender {
    type Response = Response<reqwest::Body>;
    type Error = reqwest::Error;
    type Future = Pin<Box<dyn Future<Output = reqwest::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let to_reqwest =
            |body: Body| body.as_bytes().map(<[u8]>::to_vec).map_or_else(|| reqwest::Body::wrap(body), Into::into);
        let client = self.0.clone();
        let request = reqwest::Request::try_from(request.map(to_reqwest));
        Box::pin(async move { Ok(client.execute(request?).await?.into()) })
    }
}
