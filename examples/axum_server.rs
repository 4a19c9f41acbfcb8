//! Protects axum routes, with thresholds from a file that may be edited while the server runs.
//!
//!     cargo run --example axum_server --features axum [ADDRESS]
//!     for i in 1 2 3 4 5 6; do curl -si -X POST localhost:3000/checkout | head -1 & done

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use seawall::{BoxError, Policies};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let policies = Policies::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/axum_server.toml")).await?;
    let _watch = policies.watch();

    let app = Router::new()
        .route("/checkout", post(checkout))
        .route_layer(policies.server("checkout")?)
        // Added after the layer, so it answers however busy the checkout is.
        .route("/health", get(async || "ok"))
        .nest("/admin", policies.admin());

    let listener =
        tokio::net::TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // SIGTERM or Ctrl-C stops it once the requests under way have ended.
    let report = policies.drain().serve(|stop| axum::serve(listener, app).with_graceful_shutdown(stop)).await?;
    println!("stopped: {report:?}");
    Ok(())
}

async fn checkout() -> &'static str {
    tokio::time::sleep(Duration::from_secs(1)).await;
    "thank you\n"
}
