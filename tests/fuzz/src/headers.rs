//! No header value, in a request or a response, makes a preset panic or outlive its deadline.

#![no_main]

use std::convert::Infallible;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use seawall::http::{Caller, CallerLimitConfig, HttpRetryAfterConfig, TimeoutConfig, Vendor};
use seawall::policy::ClientTimeoutConfig;
use seawall::{Body, ClientConfig, ClientLayer, Rate, RateLimitConfig, ServerConfig, ServerLayer};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

const NAMES: &str = "retry-after retry-after-ms x-ms-retry-after-ms x-amz-retry-after date ratelimit x-should-retry \
    x-ratelimit-remaining x-ratelimit-reset x-ratelimit-reset-after x-ratelimit-remaining-tokens \
    x-ratelimit-reset-tokens content-type content-length grpc-status grpc-timeout grpc-retry-pushback-ms \
    x-request-id x-time-left authorization idempotency-key forwarded x-forwarded-for";

/// Each line is one header: its first byte picks the name, and the rest is the value.
fn headers(lines: &[u8]) -> HeaderMap {
    let names: Vec<_> = NAMES.split_whitespace().map(HeaderName::from_static).collect();
    let header = |line: &[u8]| {
        let (name, value) = line.split_first()?;
        Some((names[usize::from(*name) % names.len()].clone(), HeaderValue::from_bytes(value).ok()?))
    };
    lines.split(|&byte| byte == b'\n').filter_map(header).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, lines)) = input.split_first() else { return };
    let (choice, headers) = (usize::from(choice), headers(lines));
    let status = StatusCode::from_u16([200, 403, 429, 503][choice % 4]).unwrap();
    let vendor = [Vendor::GitHub, Vendor::OpenAi, Vendor::Discord][choice / 4 % 3];
    let limits = TimeoutConfig::default().deadline_header(HeaderName::from_static("x-time-left"));
    // If it stretches, the limit gives way to a longer one that tonic's `set_timeout` has written.
    let stretches = choice / 48 % 2 == 0;
    let asks_for_time = headers.contains_key("grpc-timeout");
    let client_limits = ClientTimeoutConfig::from(limits.clone()).stretch(stretches);
    let client =
        ClientConfig::default().timeout(client_limits).retry_after(HttpRetryAfterConfig::default().vendor(vendor));

    let by_header = |name| Caller::Header(HeaderName::from_static(name));
    let by = [Caller::All, Caller::Credentials, by_header("forwarded"), by_header("x-forwarded-for")];
    let rate_limit =
        CallerLimitConfig::from(RateLimitConfig::default().rate(Rate::per_second(9))).by(by[choice / 12 % 4].clone());

    let answer = headers.clone();
    let peer = service_fn(move |_: Request<Body>| {
        let mut response = Response::new(Body::empty());
        (*response.status_mut(), *response.headers_mut()) = (status, answer.clone());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut request = Request::get("http://peer/a.B/C").body(Body::empty()).unwrap();
    *request.headers_mut() = headers.clone();

    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
        let server = ServerLayer::new(ServerConfig::default().timeout(limits).rate_limit(rate_limit)).unwrap();
        let started = Instant::now();
        drop((ClientLayer::new(client).unwrap(), server).layer(peer).oneshot(request).await);
        assert!(started.elapsed() <= Duration::from_secs(30) || (stretches && asks_for_time));
    });
});
