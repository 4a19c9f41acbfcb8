//! The memory that an origin takes, and the size of the presets' futures. See docs/performance.md.

use std::alloc::System;
use std::convert::Infallible;
use std::future::ready;

use http::{Request, Response};
use seawall::{Body, BoxError, ClientConfig, ClientLayer, ServerLayer};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tower::{Layer, Service, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ORIGINS: u32 = 100_000;

#[tokio::main(flavor = "current_thread")]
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
    Ok(())
}
