//! The inventory and payment services, which run each idempotency key once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use seawall::{BoxError, ServerLayer};

pub struct Backend {
    pub stock: AtomicI32,
    /// The worst kind of outage: requests run, and their answers are lost.
    pub loses_answers: AtomicBool,
    pub refuses_releases: AtomicBool,
}

/// Returns the services' URL, and their state.
pub async fn start(protection: ServerLayer) -> Result<(String, Arc<Backend>), BoxError> {
    let backend = Arc::new(Backend { stock: 10.into(), loses_answers: false.into(), refuses_releases: false.into() });
    let app = Router::new()
        .route("/reserve", post(async |backend: State<Arc<Backend>>| change_stock(&backend, -1)))
        .route("/release", post(async |backend: State<Arc<Backend>>| change_stock(&backend, 1)))
        .route("/charge", post(charge))
        .route_layer(protection)
        .layer(from_fn_with_state(Arc::clone(&backend), faults))
        .with_state(Arc::clone(&backend));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok((url, backend))
}

fn change_stock(backend: &Backend, change: i32) {
    println!("         inventory: stock is now {}", backend.stock.fetch_add(change, SeqCst) + change);
}

async fn charge(card: String) -> StatusCode {
    if card == "declined" { StatusCode::PAYMENT_REQUIRED } else { StatusCode::CREATED }
}

async fn faults(backend: State<Arc<Backend>>, request: Request, next: Next) -> Response {
    if request.uri().path() == "/release" && backend.refuses_releases.load(SeqCst) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let is_lost = request.uri().path() == "/reserve" && backend.loses_answers.load(SeqCst);
    let response = next.run(request).await;
    if is_lost { StatusCode::BAD_GATEWAY.into_response() } else { response }
}
