//! A real axum server under more load than it can bear, with `ServerLayer::default()` and without.
//!
//!     cargo run --release --example overload --features axum -- [pool|threads|inline] [TIMES] [cold] [bare] [critical]
//!
//! | Word | Meaning |
//! |---|---|
//! | `pool` | The handler waits for one of two workers, as for a database connection. This is the default. |
//! | `threads` | It computes in `spawn_blocking`. |
//! | `inline` | It computes on the runtime's own thread. |
//! | A number | The load as a multiple of capacity. Default: 3. |
//! | `cold` | The surge begins with the server's first request. |
//! | `bare` | The protection from overload is off. |
//! | `critical` | A fifth of the requests are critical. |

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, routing::get};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::http::PriorityConfig;
use seawall::policy::OverloadConfig;
use seawall::{Body, BoxError, ServerConfig, ServerLayer};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, interval, sleep, timeout};

const WORKERS: usize = 2;
const MEAN_WORK: Duration = Duration::from_millis(50);
const SURGE_SECONDS: u32 = 30;
/// A later answer is of no use to its caller.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Work {
    Pool,
    /// With the steps that take `MEAN_WORK`.
    Threads(u64),
    Inline(u64),
}

/// One request of the load.
struct Call {
    second: u32,
    is_checkout: bool,
    succeeded: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let has = |word: &str| words.iter().any(|given| given == word);
    let times: u32 = words.iter().find_map(|word| word.parse().ok()).unwrap_or(3);
    let (work, at_once) = if has("threads") {
        (Work::Threads(calibrate()), std::thread::available_parallelism()?.get())
    } else if has("inline") {
        (Work::Inline(calibrate()), 1)
    } else {
        (Work::Pool, WORKERS)
    };
    let capacity = (at_once as f64 / MEAN_WORK.as_secs_f64()) as u32;

    let mut config = ServerConfig::default().overload(OverloadConfig::default().enabled(!has("bare")));
    if has("critical") {
        config = config.priority(PriorityConfig::default().critical(vec!["/checkout".into()]));
    }
    let url = serve(work, ServerLayer::new(config)?)?;

    let warm_up = if has("cold") { 0 } else { 3 };
    let surge = warm_up..warm_up + SURGE_SECONDS;
    let rate = |second| if surge.contains(&second) { times * capacity } else { capacity / 2 };
    let calls = load(&url, (0..surge.end + 6).map(rate)).await?;

    let in_surge = || calls.iter().filter(|call| surge.contains(&call.second));
    let useful = in_surge().filter(|call| call.succeeded).count() as f64 / f64::from(SURGE_SECONDS * capacity);
    let checkouts = success_rate(in_surge().filter(|call| call.is_checkout));
    let after = success_rate(calls.iter().filter(|call| call.second >= surge.end + 3));
    println!("It can give {capacity} answers a second, and got {times} times as many calls for {SURGE_SECONDS} s.");
    println!("  {:5.1}% of its capacity gave useful answers", useful * 100.0);
    println!("  {:5.1}% of the checkouts succeeded", checkouts * 100.0);
    println!("  {:5.1}% of the calls succeeded from 3 s after the surge", after * 100.0);
    if !has("bare") && (useful < 0.85 || after < 0.95 || (has("critical") && checkouts < 0.99)) {
        return Err("expected 85% of capacity, 95% afterwards, and 99% of critical calls".into());
    }
    Ok(())
}

/// Serves on a thread of its own, so that a handler which keeps that thread does not hold up the callers.
fn serve(work: Work, protection: ServerLayer) -> Result<String, BoxError> {
    let workers = Arc::new(Semaphore::new(WORKERS));
    let handler = get(async move || {
        let size = 0.5 + fastrand::f64();
        match work {
            Work::Pool => {
                let _worker = workers.acquire().await;
                // Tokio's timers round up, by a millisecond on average.
                sleep(MEAN_WORK.mul_f64(size) - Duration::from_millis(1)).await;
            }
            Work::Threads(steps) => _ = spawn_blocking(move || compute((steps as f64 * size) as u64)).await,
            Work::Inline(steps) => compute((steps as f64 * size) as u64),
        }
    });
    let app = Router::new().route("/browse", handler.clone()).route("/checkout", handler).route_layer(protection);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _entered = runtime.enter();
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        socket.listen(1024)?
    };
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, app).into_future()));
    Ok(url)
}

fn compute(steps: u64) {
    black_box((0..steps).fold(1, |sum: u64, step| black_box(sum.wrapping_mul(31) ^ step)));
}

/// The steps that take `MEAN_WORK` on this machine.
fn calibrate() -> u64 {
    const STEPS: u64 = 20_000_000;
    let start = Instant::now();
    compute(STEPS);
    (STEPS as f64 * MEAN_WORK.div_duration_f64(start.elapsed())) as u64
}

/// Calls at each of `rates` for a second, whatever comes back. Every fifth call is a checkout.
async fn load(url: &str, rates: impl Iterator<Item = u32>) -> Result<Vec<Call>, BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let mut calls = JoinSet::new();
    for (second, rate) in (0..).zip(rates) {
        let mut ticks = interval(Duration::from_secs(1) / rate);
        ticks.tick().await;
        for number in 0..rate {
            let is_checkout = number % 5 == 0;
            let uri = format!("{url}/{}", if is_checkout { "checkout" } else { "browse" }).parse()?;
            let response = timeout(PATIENCE, client.get(uri));
            calls.spawn(async move {
                let succeeded = matches!(response.await, Ok(Ok(response)) if response.status() == 200);
                Call { second, is_checkout, succeeded }
            });
            ticks.tick().await;
        }
    }
    Ok(calls.join_all().await)
}

fn success_rate<'a>(calls: impl Iterator<Item = &'a Call>) -> f64 {
    let outcomes: Vec<bool> = calls.map(|call| call.succeeded).collect();
    outcomes.iter().filter(|&&succeeded| succeeded).count() as f64 / outcomes.len() as f64
}
