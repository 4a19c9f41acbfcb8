//! What a healthy call allocates. There is one test here, since the count covers every thread.

use std::alloc::System;
use std::convert::Infallible;
use std::fmt::Debug;

use reqwest::header::{ACCEPT, HeaderValue, USER_AGENT};
use reqwest::{Method, Request, Response, Url};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use seawall::{Body, ClientLayer, Control, ServerLayer};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tower::{Layer, Service, ServiceExt, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLS: usize = 1000;
/// What the same call takes with reqwest-retry, recloser, a semaphore and two timeouts. See `benches/peers`.
const BY_HAND: usize = 17;
/// glibc keeps freed blocks of up to this size for each thread. A larger one costs a call about a tenth more.
const LARGEST_QUICK_BLOCK: usize = 1032;

struct Answer;

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(&self, _: Request, _: &mut http::Extensions, _: Next<'_>) -> reqwest_middleware::Result<Response> {
        Ok(http::Response::new("hello").into())
    }
}

/// Checks the size of the future of the middleware after it.
struct CheckSize;

#[async_trait::async_trait]
impl Middleware for CheckSize {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let future = next.run(request, extensions);
        let size = size_of_val(&*future);
        assert!(size <= LARGEST_QUICK_BLOCK, "the future takes {size} bytes");
        future.await
    }
}

/// The allocations of each call after the first.
async fn allocations(mut call: impl AsyncFnMut()) -> usize {
    call().await;
    let region = Region::new(ALLOCATOR);
    for _ in 0..CALLS {
        call().await;
    }
    let change = region.change();
    (change.allocations + change.reallocations) / CALLS
}

fn reqwest_client() -> ClientBuilder {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap())
}

async fn through_reqwest(client: ClientBuilder) -> usize {
    let client = client.with(ClientLayer::default()).with(Answer).build();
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

#[tokio::test(start_paused = true)]
async fn a_healthy_call_allocates_nothing_through_tower_and_no_more_than_a_stack_made_by_hand_through_reqwest() {
    let each = through_reqwest(reqwest_client()).await;
    assert!(each <= BY_HAND, "{each} allocations a call");
    through_reqwest(reqwest_client().with(CheckSize)).await;

    let answer = service_fn(async |_: http::Request<Body>| Ok::<_, Infallible>(http::Response::new(Body::empty())));
    assert_eq!(through_tower(ClientLayer::default().layer(answer)).await, 0);
    // The box of its future.
    assert_eq!(through_tower(ServerLayer::default().layer(answer)).await, 1);

    let without_breaker = ClientLayer::default();
    without_breaker.control(Control::ForceClosed);
    assert_eq!(through_tower(without_breaker.layer(answer)).await, 0);

    // Were it otherwise, one test that captures a log would take all the others in its process off the direct way.
    let _subscriber_of_another_thread = tracing::Dispatch::new(tracing_subscriber::registry());
    assert_eq!(through_tower(ClientLayer::default().layer(answer)).await, 0);
}
