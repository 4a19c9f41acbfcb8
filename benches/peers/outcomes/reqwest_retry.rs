//! reqwest-retry as the example on its front page sets it up.

use reqwest_middleware::{ClientBuilder, Error, Middleware, Next, Result};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use seawall::{Body, BoxError};
use tower::service_fn;

use crate::model::{Peer, Sender};

pub fn connect(peer: &Peer) -> Sender {
    let policy = ExponentialBackoff::builder().build_with_max_retries(3);
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().expect("building the client"))
        .with(RetryTransientMiddleware::new_with_policy(policy))
        .with(ToPeer(peer.clone()))
        .build();
    let send = move |request: http::Request<Body>| {
        let client = client.clone();
        async move {
            let response = client.execute(request.map(to_reqwest).try_into()?).await?;
            Ok::<_, BoxError>(http::Response::from(response))
        }
    };
    Sender::new(None, service_fn(send))
}

/// A body in memory stays one, since only such a body can be sent again.
fn to_reqwest(body: Body) -> reqwest::Body {
    match body.as_bytes() {
        Some(bytes) => bytes.to_vec().into(),
        None => reqwest::Body::wrap(body),
    }
}

/// The last middleware, which hands the request to the model in place of the network.
struct ToPeer(Peer);

#[async_trait::async_trait]
impl Middleware for ToPeer {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> Result<reqwest::Response> {
        let request = http::Request::<reqwest::Body>::try_from(request)?.map(Body::new);
        let response = self.0.serve(request).await.map_err(|error| Error::middleware(std::io::Error::other(error)))?;
        Ok(response.map(to_reqwest).into())
    }
}
