//! Something for the client examples to call.

use std::sync::atomic::{AtomicU32, Ordering};

use axum::{Router, http::StatusCode};

/// The URL on the command line. Without one, starts a server on loopback that fails two requests in three.
pub async fn url_from_args() -> std::io::Result<String> {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);

    if let Some(url) = std::env::args().nth(1) {
        return Ok(url);
    }
    let app = Router::new().fallback(async || match REQUESTS.fetch_add(1, Ordering::Relaxed) % 3 {
        2 => (StatusCode::OK, "hello"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "try again"),
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
