//! The memory that an origin and a waiting call take, and the size of the presets' futures. See docs/performance.md.

use std::alloc::System;
use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use seawall::{Body, BoxError, ClientConfig, ClientLayer, ServerLayer};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ORIGINS: u32 = 100_000;
/// The requests that the batch's peer accepts in each second.
const QUOTA: u32 = 100;

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let peer = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let mut client = ClientLayer::new(ClientConfig::default().max_origins(ORIGINS))?.layer(peer);
    let region = Region::new(ALLOCATOR);
    for number in 0..ORIGINS {
        client.call(Request::get(format!("https://host-{number}.example.com/")).body(Body::empty())?).await?;
    }
    let change = region.change();
    let each = |total: usize| total / ORIGINS as usize;
    let (bytes, blocks) =
        (change.bytes_allocated - change.bytes_deallocated, change.allocations - change.deallocations);
    println!("each of {ORIGINS} origins: {} bytes in {} blocks (target: 2048 bytes)", each(bytes), each(blocks));

    let request = || Request::new(Body::empty());
    println!("the inner service's future: {} bytes", size_of_val(&peer.clone().call(request())));
    println!("ClientLayer's: {} bytes", size_of_val(&client.call(request())));
    println!("ServerLayer's: {} bytes", size_of_val(&ServerLayer::default().layer(peer).call(request())));

    for calls in [2_000, 20_000] {
        measure_batch(calls).await?;
    }
    Ok(())
}

/// Starts `calls` at once against a quota, and prints the most memory that they hold and what is left after them.
async fn measure_batch(calls: usize) -> Result<(), BoxError> {
    let window = Arc::new(Mutex::new(Window { opened: Instant::now(), requests: 0 }));
    let peer = service_fn(move |_| {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = window.lock().unwrap().answer();
        async move {
            sleep(Duration::from_millis(50)).await;
            Ok::<_, Infallible>(response)
        }
    });
    let mut client = ClientLayer::new(ClientConfig::default().batch(true))?.layer(peer);

    let region = Region::new(ALLOCATOR);
    let held = || region.change().bytes_allocated.saturating_sub(region.change().bytes_deallocated);
    let mut tasks = JoinSet::new();
    for _ in 0..calls {
        tasks.spawn(client.call(Request::get("https://example.com/").body(Body::empty())?));
    }
    let mut peak = held();
    while let Some(result) = tasks.join_next().await {
        assert_eq!(result??.status(), StatusCode::OK);
        peak = peak.max(held());
    }
    println!("a batch of {calls}: {} bytes a call at its peak, and {} bytes in all after it", peak / calls, held());
    Ok(())
}

/// The second in which a peer counts requests against its [`QUOTA`].
struct Window {
    opened: Instant,
    requests: u32,
}

impl Window {
    fn answer(&mut self) -> StatusCode {
        if self.opened.elapsed() >= Duration::from_secs(1) {
            *self = Self { opened: Instant::now(), requests: 0 };
        }
        self.requests += 1;
        if self.requests <= QUOTA { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }
    }
}
