//! Middleware for reqwest. The last middleware answers from memory, so no socket is opened.

use reqwest::header::{ACCEPT, HeaderValue, USER_AGENT};
use reqwest::{Client, Method, Request, Response, Url};
use reqwest_middleware::{ClientBuilder, Middleware, Next, Result};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;

use seawall::ClientLayer;

use super::RETRIES;
use crate::harness::{
    Caller, Case,
    Group::{Http, HttpBody},
};
use crate::inner::Inner;

pub fn cases() -> Vec<Case> {
    let retry = || {
        RetryTransientMiddleware::new_with_policy(ExponentialBackoff::builder().build_with_max_retries(RETRIES as u32))
    };
    let rows = |(group, body)| {
        [
            Case::new(group, "stub only", move |inner| get(client(), Stub { inner, body })),
            Case::new(group, "seawall", move |inner| get(client().with(ClientLayer::default()), Stub { inner, body })),
            Case::new(group, "reqwest-retry", move |inner| get(client().with(retry()), Stub { inner, body })),
        ]
    };
    [(Http, ""), (HttpBody, "hello")].into_iter().flat_map(rows).collect()
}

fn client() -> ClientBuilder {
    ClientBuilder::new(Client::builder().no_proxy().build().expect("building the client"))
}

fn get(client: ClientBuilder, stub: Stub) -> impl Caller {
    let client = client.with(stub).build();
    let url = Url::parse("http://127.0.0.1/items").expect("valid URL");
    async move |_| {
        let mut request = Request::new(Method::GET, url.clone());
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("*/*"));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("peer-bench"));
        client.execute(request).await.is_ok()
    }
}

struct Stub {
    inner: Inner,
    body: &'static str,
}

#[async_trait::async_trait]
impl Middleware for Stub {
    async fn handle(&self, _: Request, _: &mut http::Extensions, _: Next<'_>) -> Result<Response> {
        self.inner.respond(0).await.map_err(reqwest_middleware::Error::middleware)?;
        Ok(http::Response::new(self.body).into())
    }
}
