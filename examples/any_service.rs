//! Composes the layers by hand around a service that is not HTTP: a database that is slow to come up.
//!
//!     cargo run --example any_service

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use seawall::{
    BoxError, BreakerConfig, BulkheadConfig, BulkheadLayer, CircuitBreakerLayer, Error, RetryConfig, RetryLayer,
    TimeoutLayer, Verdict,
};
use tower::{ServiceBuilder, ServiceExt};

async fn query(sql: &'static str) -> io::Result<u64> {
    static CONNECTS: AtomicU32 = AtomicU32::new(0);
    match CONNECTS.fetch_add(1, Ordering::Relaxed) {
        0 | 1 => Err(io::ErrorKind::ConnectionRefused.into()),
        _ if sql.starts_with("select") => Ok(42),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "syntax error")),
    }
}

/// A syntax error is our fault: another attempt will not help, and the database is healthy.
fn classify(result: &Result<u64, Error>) -> Verdict {
    match result.as_ref().map_err(|error| error.downcast_ref::<io::Error>().map(io::Error::kind)) {
        Ok(_) => Verdict::success(),
        Err(Some(io::ErrorKind::InvalidInput)) => Verdict::permanent(),
        Err(_) => Verdict::transient(),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let database = ServiceBuilder::new()
        .layer(TimeoutLayer::new(Duration::from_secs(30)))
        .layer(
            RetryLayer::new(RetryConfig::default(), classify)?.named("database").on_event(|event| println!("{event}")),
        )
        .layer(CircuitBreakerLayer::new(BreakerConfig::default(), classify)?)
        .layer(BulkheadLayer::new(BulkheadConfig::default().max_concurrent(16))?)
        .layer(TimeoutLayer::new(Duration::from_secs(10)))
        .service_fn(query);

    println!("{} rows", database.clone().oneshot("select * from orders").await?);
    if let Err(error) = database.oneshot("selcet * from orders").await {
        println!("{error}");
    }
    Ok(())
}
