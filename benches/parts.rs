//! The cost of a call through each of seawall's own parts, over a service that answers at once.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use http::{Request, Response};
use seawall::breaker::Window;
use seawall::{
    Body, BreakerConfig, BulkheadConfig, BulkheadLayer, CircuitBreakerLayer, ClientConfig, ClientLayer, HedgeConfig,
    HedgeLayer, Rate, RateLimitConfig, RateLimitLayer, RetryConfig, RetryLayer, ServerLayer, TimeoutLayer,
};
use tokio::runtime::Builder;
use tower::{Layer, Service, ServiceExt, service_fn};

fn measure<S: Service<Req>, Req>(
    criterion: &mut Criterion,
    name: &str,
    mut service: S,
    mut request: impl FnMut() -> Req,
) {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            runtime.block_on(async {
                let start = tokio::time::Instant::now();
                for _ in 0..calls {
                    let Ok(service) = service.ready().await else { panic!("{name} is not ready") };
                    assert!(service.call(request()).await.is_ok());
                }
                start.elapsed()
            })
        });
    });
}

fn layers(criterion: &mut Criterion) {
    let inner = service_fn(|()| ready(Ok::<_, Infallible>(())));
    let windows = [
        ("10s", Window::Time(Duration::from_secs(10))),
        ("100 calls", Window::Calls(100)),
        ("100000 calls", Window::Calls(100_000)),
    ];
    for (name, window) in windows {
        let breaker = CircuitBreakerLayer::for_errors(BreakerConfig::default().window(window)).unwrap();
        measure(criterion, &format!("breaker/{name}"), breaker.layer(inner), || ());
    }
    for (name, adaptive) in [("bulkhead/fixed", false), ("bulkhead/adaptive", true)] {
        measure(
            criterion,
            name,
            BulkheadLayer::new(BulkheadConfig::default().adaptive(adaptive)).unwrap().layer(inner),
            || (),
        );
    }
    measure(criterion, "timeout", TimeoutLayer::new(Duration::from_secs(10)).layer(inner), || ());
    measure(criterion, "retry", RetryLayer::for_errors(RetryConfig::default()).unwrap().layer(inner), || ());
    measure(criterion, "hedge", HedgeLayer::for_errors(HedgeConfig::default()).unwrap().layer(inner), || ());
    let unreachable = RateLimitConfig::default().rate(Rate::per_second(1_000_000_000));
    measure(criterion, "rate_limit", RateLimitLayer::new(unreachable).unwrap().layer(inner), || ());
}

fn answer(_: Request<Body>) -> Ready<Result<Response<Body>, Infallible>> {
    ready(Ok(Response::new(Body::empty())))
}

fn presets(criterion: &mut Criterion) {
    for origins in [1, 100_000] {
        let uris =
            Vec::from_iter((0..origins).map(|number| http::Uri::try_from(format!("http://host-{number}/")).unwrap()));
        let (mut uris, layer) =
            (uris.iter().cycle(), ClientLayer::new(ClientConfig::default().max_origins(origins)).unwrap());
        let request = || Request::get(uris.next().unwrap().clone()).body(Body::empty()).unwrap();
        measure(criterion, &format!("client/{origins} origins"), layer.layer(service_fn(answer)), request);
    }
    measure(criterion, "server", ServerLayer::default().layer(service_fn(answer)), || Request::new(Body::empty()));
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = layers, presets
}
criterion_main!(benches);
