//! A service as it runs in production: request ids, Prometheus metrics, a health page, admin routes, and settings that
//! reload.
//!
//!     export SEAWALL_ADMIN_TOKEN=demo
//!     cargo run --example operations --features axum,metrics,reqwest [FILE [ADDRESS]]
//!     curl localhost:3000/quote; curl localhost:3000/health; curl localhost:3000/metrics
//!     seawall status localhost:3000/admin
//!     seawall control localhost:3000/admin open prices --for 30s

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::extract::State;
use axum::http::{Response, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use reqwest_middleware::ClientWithMiddleware;
use seawall::admin::AdminOptions;
use seawall::{BoxError, Fallback, Policies};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let file =
        arguments.next().unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/operations/seawall.toml").into());
    let address = arguments.next().unwrap_or("127.0.0.1:3000".into());

    tracing_subscriber::fmt().init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let policies = Policies::load(file).await?;
    let _watch = policies.watch();
    // With no token, the admin routes take no orders.
    let token = std::env::var("SEAWALL_ADMIN_TOKEN").unwrap_or_default();
    let admin = policies.admin_with(AdminOptions::default().token(token))?;

    let prices = policies.client("prices")?.fallback(Fallback::response(Response::new("about 10 euros")));
    let prices = Prices { client: prices.reqwest(reqwest::Client::builder())?, url: price_service().await? };
    let app = Router::new()
        .route("/quote", get(quote).with_state(prices))
        .route_layer(policies.server("shop")?)
        // After the layer, so that they answer however busy the shop is.
        .route("/health", get(health).with_state(policies))
        .route("/metrics", get(async move || metrics.render()))
        // A service on the public internet would serve these on a port of their own.
        .nest("/admin", admin)
        // Outside it, so that its events carry the id.
        .layer((SetRequestIdLayer::x_request_id(MakeRequestUuid), PropagateRequestIdLayer::x_request_id()));

    let listener = TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[derive(Clone)]
struct Prices {
    client: ClientWithMiddleware,
    url: String,
}

async fn quote(State(prices): State<Prices>) -> Result<String, seawall::Error> {
    Ok(prices.client.get(&prices.url).send().await?.error_for_status()?.text().await? + "\n")
}

/// An open breaker is no reason to restart this service, so the status stays 200.
async fn health(State(policies): State<Policies>) -> Json<Value> {
    let snapshot = policies.snapshot();
    let all_closed = snapshot.breakers().all(|(.., breaker)| breaker.state.is_closed());
    Json(json!({ "status": if all_closed { "ok" } else { "degraded" }, "policies": snapshot }))
}

/// Starts an upstream that fails three calls in ten, and returns its URL.
async fn price_service() -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let calls = Arc::new(AtomicU32::new(0));
    let url = format!("http://{}", listener.local_addr()?);
    let price = async move || match calls.fetch_add(1, Ordering::Relaxed) % 10 {
        2 | 5 | 8 => Err(StatusCode::INTERNAL_SERVER_ERROR),
        _ => Ok("9.90 euros"),
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(price))).into_future());
    Ok(url)
}
