//! What a healthy call allocates. There is one test here, since the count covers every thread.

use std::alloc::System;
use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderValue, USER_AGENT};
use reqwest::{Method, Request, Response, Url};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use seawall::{
    Body, BreakerConfig, BulkheadConfig, BulkheadLayer, CircuitBreakerLayer, ClientLayer, RetryConfig, RetryLayer,
    ServerLayer, TimeoutLayer,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLS: usize = 1000;

struct Answer;

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(&self, _: Request, _: &mut http::Extensions, _: Next<'_>) -> reqwest_middleware::Result<Response> {
        Ok(http::Response::new("hello").into())
    }
}

/// The allocations of each call after the first, rounded up.
async fn allocations(mut call: impl AsyncFnMut()) -> usize {
    call().await;
    let region = Region::new(ALLOCATOR);
    for _ in 0..CALLS {
        call().await;
    }
    let change = region.change();
    (change.allocations + change.reallocations).div_ceil(CALLS)
}

async fn through_reqwest(layer: ClientLayer) -> usize {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let client = ClientBuilder::new(client).with(layer).with(Answer).build();
    let url = Url::parse("http://127.0.0.1/items").unwrap();
    allocations(async || {
        let mut request = Request::new(Method::GET, url.clone());
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("*/*"));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("a test"));
        client.execute(request).await.unwrap();
    })
    .await
}

async fn through_tower(mut service: impl Service<http::Request<Body>, Error: Debug>) -> usize {
    allocations(async || {
        let mut request = http::Request::new(Body::empty());
        *request.uri_mut() = http::Uri::from_static("http://127.0.0.1/items");
        service.ready().await.unwrap().call(request).await.unwrap();
    })
    .await
}

async fn through_five_layers() -> usize {
    let mut stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(Duration::from_secs(30)))
        .layer(RetryLayer::for_errors(RetryConfig::default()).unwrap())
        .layer(CircuitBreakerLayer::for_errors(BreakerConfig::default()).unwrap())
        .layer(BulkheadLayer::new(BulkheadConfig::default()).unwrap())
        .layer(TimeoutLayer::new(Duration::from_secs(10)))
        .service(service_fn(async |id: u64| Ok::<_, Infallible>(id)));
    allocations(async || assert_eq!(stack.ready().await.unwrap().call(7).await.unwrap(), 7)).await
}

#[tokio::test(start_paused = true)]
async fn a_healthy_call_allocates_nothing_in_layers_and_a_fixed_amount_in_a_preset() {
    assert_eq!(through_five_layers().await, 0);

    let answer = service_fn(async |_: http::Request<Body>| Ok::<_, Infallible>(http::Response::new(Body::empty())));
    // The box of its future.
    assert_eq!(through_tower(ServerLayer::default().layer(answer)).await, 1);
    let tower = through_tower(ClientLayer::default().layer(answer)).await;
    let reqwest = through_reqwest(ClientLayer::default()).await;
    // Through reqwest, that includes making the request and the response.
    assert_eq!((tower, reqwest), (5, 26));

    let with_classifier = || ClientLayer::default().classify_with(|outcome| outcome.verdict());
    assert_eq!(through_tower(with_classifier().layer(answer)).await, tower);
    assert_eq!(through_reqwest(with_classifier()).await, reqwest);
}
