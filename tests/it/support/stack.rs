//! A client made of `for_http` layers, with the same settings as a policy.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use seawall::breaker::BreakerHandle;
use seawall::http::{HttpBreakerConfig, HttpBulkheadConfig, HttpRetryAfterConfig, HttpRetryConfig};
use seawall::{Body, BulkheadLayer, CircuitBreakerLayer, Error, RetryAfterLayer, RetryLayer, TimeoutLayer};
use serde::de::DeserializeOwned;
use toml::Table;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

#[derive(Clone)]
pub struct Stack {
    service: BoxCloneSyncService<Request<Body>, Response<Body>, Error>,
    pub breaker: BreakerHandle,
}

impl Stack {
    /// `toml` is what would follow `[client.test]`.
    pub fn new(toml: &str, client: Client<HttpConnector, Body>) -> Self {
        let mut settings: Table = toml.parse().unwrap();
        let attempt = settings.get_mut("timeout").and_then(|timeout| timeout.as_table_mut()?.remove("attempt"));
        let attempt =
            attempt.map_or(Duration::MAX, |limit| humantime::parse_duration(limit.as_str().unwrap()).unwrap());
        // The breaker must see a body that times out, so the limits on bodies go inside it.
        let mut body_limits: Table = take(&mut settings, "timeout");
        let total = body_limits.insert("total".to_owned(), "off".into());
        let total = Table::from_iter(total.map(|total| ("total".to_owned(), total)));
        let breaker = CircuitBreakerLayer::for_http(take::<HttpBreakerConfig>(&mut settings, "breaker"));
        let breaker = breaker.unwrap();
        let service = ServiceBuilder::new()
            .layer(TimeoutLayer::for_http(total.try_into().unwrap()).unwrap())
            .layer(RetryLayer::for_http(take::<HttpRetryConfig>(&mut settings, "retry")).unwrap())
            .layer(RetryAfterLayer::for_http(take::<HttpRetryAfterConfig>(&mut settings, "retry_after")).unwrap())
            .layer(breaker.clone())
            .layer(BulkheadLayer::for_http(take::<HttpBulkheadConfig>(&mut settings, "bulkhead")).unwrap())
            .layer(TimeoutLayer::new(attempt))
            .layer(TimeoutLayer::for_http(body_limits.try_into().unwrap()).unwrap())
            .service(client);
        assert!(settings.is_empty(), "the stack has no layer for {settings}");
        Self { service: BoxCloneSyncService::new(service), breaker: breaker.handle() }
    }

    pub fn send(&self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Error>> {
        Box::pin(self.service.clone().oneshot(request))
    }
}

fn take<T: DeserializeOwned + Default>(settings: &mut Table, section: &str) -> T {
    settings.remove(section).map_or_else(T::default, |section| section.try_into().unwrap())
}
