//! The server, whose capacity is known exactly.

use std::sync::Arc;
use std::time::Duration;

use axum::{Router, routing::get};
use seawall::http::PriorityConfig;
use seawall::policy::OverloadConfig;
use seawall::{BoxError, BulkheadConfig, ServerConfig, ServerLayer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::options::{Handler, Options};

const POOL_SIZE: usize = 5;
// Each request takes between half of the mean and one and a half times it.
const MEAN_POOL_TIME: Duration = Duration::from_millis(50);
const MEAN_CPU_TIME: Duration = Duration::from_millis(20);

/// Prints its URL and the answers that it can give in a second, and serves until it is killed.
pub fn run(options: Options) -> Result<(), BoxError> {
    if options.pin {
        crate::pin_to_core(0)?;
    }
    let (at_once, mean) = match options.handler {
        Handler::Pool => (POOL_SIZE, MEAN_POOL_TIME),
        Handler::Threads | Handler::Inline => (std::thread::available_parallelism()?.get(), MEAN_CPU_TIME),
    };
    let capacity = (at_once as f64 / mean.as_secs_f64()).round();

    let mut config = ServerConfig::default();
    // The adaptive limit is measured by itself.
    if options.bare || options.adaptive {
        config = config.overload(OverloadConfig::default().enabled(false));
    }
    if options.adaptive {
        config = config.bulkhead(BulkheadConfig::default().adaptive(true));
    }
    if options.critical {
        config = config.priority(PriorityConfig::default().critical(vec!["/checkout".into()]));
    }
    let pool = Arc::new(Semaphore::new(POOL_SIZE));
    let handler = get(async move || work(options.handler, &pool, mean.mul_f64(0.5 + fastrand::f64())).await);
    let app = Router::new().route("/browse", handler.clone()).route("/checkout", handler);
    serve(app.route_layer(ServerLayer::new(config)?), capacity)
}

#[tokio::main]
async fn serve(app: Router, capacity: f64) -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{} {capacity}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn work(handler: Handler, pool: &Semaphore, time: Duration) {
    match handler {
        Handler::Pool => {
            let _worker = pool.acquire().await;
            // Tokio's timers round up, by a millisecond on average.
            tokio::time::sleep(time - Duration::from_millis(1)).await;
        }
        Handler::Threads => _ = spawn_blocking(move || compute(time)).await,
        Handler::Inline => compute(time),
    }
}

/// Keeps a core busy for `time`, however fast that core is.
fn compute(time: Duration) {
    /// A longer step is time for which another thread had the core.
    const LONGEST_STEP: Duration = Duration::from_micros(100);
    let mut left = time;
    let mut last = Instant::now();
    while !left.is_zero() {
        let now = Instant::now();
        if now - last <= LONGEST_STEP {
            left = left.saturating_sub(now - last);
        }
        last = now;
    }
}
