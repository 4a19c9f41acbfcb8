//! Protects a hyper client with one line, and keeps it in a struct.
//!
//!     cargo run --example hyper_client [URL]

mod flaky;

use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use seawall::{Attempts, Body, BoxError, ClientLayer};
use tower::{ServiceBuilder, ServiceExt};

struct Api {
    client: seawall::Client<Client<HttpConnector, Body>>,
    url: String,
}

impl Api {
    fn new(url: String) -> Self {
        let hyper_client = Client::builder(TokioExecutor::new()).build_http();
        Self { client: ServiceBuilder::new().layer(ClientLayer::default()).service(hyper_client), url }
    }

    async fn fetch(&self) -> Result<String, BoxError> {
        let response = self.client.clone().oneshot(http::Request::get(&self.url).body(Body::empty())?).await?;
        println!("{} after {} attempts", response.status(), Attempts::of(response.extensions()).count());
        Ok(String::from_utf8(response.into_body().collect().await?.to_bytes().into())?)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let api = Api::new(flaky::url_from_args().await?);
    println!("{}", api.fetch().await?);
    Ok(())
}
