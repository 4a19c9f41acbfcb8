//! A real axum server at three times its capacity, with no limit given: first as it is, then with `adaptive = true`.
//!
//!     cargo run --release --example overload --features axum

use std::sync::Arc;
use std::time::Duration;

use axum::{Router, routing::get};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::{Body, BoxError, BulkheadConfig, ServerConfig, ServerLayer};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, timeout};

/// Database connections, say.
const WORKERS: usize = 10;
const MEAN_WORK_MS: u64 = 50;
const CAPACITY: u32 = WORKERS as u32 * 1000 / MEAN_WORK_MS as u32;
const SURGE_SECONDS: u32 = 20;
/// A later answer is of no use to its caller.
const PATIENCE: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("It can give {CAPACITY} answers a second. After 3 s at half of that, it gets three times as many calls:");
    for adaptive in [false, true] {
        let server = serve(adaptive).await?;
        let unloaded = p99(load(&server, CAPACITY / 2, 3).await);
        let answers = load(&server, 3 * CAPACITY, SURGE_SECONDS).await;
        let useful = answers.len() as f64 / f64::from(SURGE_SECONDS * CAPACITY);
        let slowdown = p99(answers).div_duration_f64(unloaded);
        println!(
            "  adaptive = {adaptive:<5}  {:3.0}% of capacity gives useful answers, at {slowdown:.1} times the unloaded p99",
            useful * 100.0
        );
        if adaptive && (useful < 0.9 || slowdown > 5.0) {
            return Err("expected at least 90%, and at most 5 times".into());
        }
    }
    Ok(())
}

async fn serve(adaptive: bool) -> Result<http::Uri, BoxError> {
    let workers = Arc::new(Semaphore::new(WORKERS));
    let work = async move || {
        let _worker = workers.acquire().await;
        // Tokio's timers round up, by a millisecond on average.
        sleep(Duration::from_millis(fastrand::u64(MEAN_WORK_MS / 2..=MEAN_WORK_MS * 3 / 2) - 1)).await;
    };
    let protection = ServerLayer::new(ServerConfig::default().bulkhead(BulkheadConfig::default().adaptive(adaptive)))?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let uri = format!("http://{}", listener.local_addr()?).parse()?;
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(work)).route_layer(protection)).into_future());
    Ok(uri)
}

/// Calls at a fixed rate, whatever comes back. Returns the latency of each useful answer that came in that time.
async fn load(uri: &http::Uri, per_second: u32, seconds: u32) -> Vec<Duration> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let mut calls = JoinSet::new();
    let mut ticks = interval(Duration::from_secs(1) / per_second);
    let end = Instant::now() + Duration::from_secs(seconds.into());
    while ticks.tick().await < end {
        let sent = Instant::now();
        let response = timeout(PATIENCE, client.get(uri.clone()));
        calls.spawn(async move {
            let response = response.await.ok()?.ok()?;
            let is_useful = response.status() == 200 && Instant::now() < end;
            is_useful.then(|| sent.elapsed())
        });
    }
    calls.join_all().await.into_iter().flatten().collect()
}

fn p99(mut latencies: Vec<Duration>) -> Duration {
    latencies.sort();
    latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(PATIENCE)
}
