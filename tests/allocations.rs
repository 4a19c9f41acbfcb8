//! What a healthy call allocates. There is one test here, since the count covers every thread.

use std::alloc::System;

use reqwest::header::{ACCEPT, HeaderValue, USER_AGENT};
use reqwest::{Method, Request, Response, Url};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use seawall::ClientLayer;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLS: usize = 1000;
/// What the same call takes with reqwest-retry, recloser, a semaphore and two timeouts. See `benches/peers`.
const BY_HAND: usize = 17;

struct Answer;

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(&self, _: Request, _: &mut http::Extensions, _: Next<'_>) -> reqwest_middleware::Result<Response> {
        Ok(http::Response::new("hello").into())
    }
}

#[tokio::test]
async fn a_call_through_reqwest_allocates_no_more_than_a_stack_made_by_hand() {
    let inner = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let client = ClientBuilder::new(inner).with(ClientLayer::default()).with(Answer).build();
    let url = Url::parse("http://127.0.0.1/items").unwrap();
    let call = async || {
        let mut request = Request::new(Method::GET, url.clone());
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("*/*"));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("a test"));
        client.execute(request).await.unwrap();
    };
    call().await;

    let region = Region::new(ALLOCATOR);
    for _ in 0..CALLS {
        call().await;
    }
    let change = region.change();
    let each = (change.allocations + change.reallocations) / CALLS;
    assert!(each <= BY_HAND, "{each} allocations a call");
}
