//! A server that misbehaves now and then, behind a network that does too.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::serve::ListenerExt;
use seawall::ServerLayer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

const CHUNK: &[u8] = &[0; 4096];
pub const BODY_SIZE: usize = 4 * CHUNK.len();
/// Far more POSTs than can start while one is being retried.
const POSTS_REMEMBERED: usize = 10_000;

/// Returns its address, and the count of POSTs that ran a second time.
pub async fn serve(layer: ServerLayer) -> io::Result<(SocketAddr, Arc<AtomicU64>)> {
    let (posts, repeated) = (Arc::new(Mutex::new(BTreeSet::new())), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&repeated);
    let handler = async move |method: Method, Path(number): Path<u64>, _: Bytes| {
        if fastrand::u16(..2000) == 0 {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "50")]).into_response();
        }
        if method == Method::POST {
            let mut posts = posts.lock().unwrap();
            counter.fetch_add((!posts.insert(number)).into(), Relaxed);
            if posts.len() > POSTS_REMEMBERED {
                posts.pop_first();
            }
        }
        answer().await
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, app) =
        (listener.local_addr()?, axum::Router::new().route("/{number}", any(handler)).route_layer(layer));
    tokio::spawn(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), app).into_future());
    Ok((address, repeated))
}

async fn answer() -> Response {
    match fastrand::u8(..100) {
        0 => std::future::pending().await,
        1..=5 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => {
            let chunks = std::iter::repeat_n(Ok::<_, Infallible>(CHUNK), BODY_SIZE / CHUNK.len());
            Body::from_stream(futures_util::stream::iter(chunks)).into_response()
        }
    }
}

/// Forwards connections to `server`, and stalls or resets some of them. Returns its own address.
pub async fn proxy(server: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server));
        }
    });
    Ok(address)
}

async fn relay(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    for socket in [&client, &server] {
        socket.set_nodelay(true)?;
        // Closing it then sends a reset.
        socket.set_zero_linger()?;
    }
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = forward(from_client, to_server) => ended,
        ended = forward(from_server, to_client) => ended,
    }
}

async fn forward(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = [0; 8192];
    loop {
        match (from.read(&mut buffer).await?, fastrand::u16(..2000)) {
            (0, _) | (_, 0..=3) => return Ok(()),
            (size, fate) => {
                if fate == 4 {
                    sleep(Duration::from_millis(400)).await;
                }
                to.write_all(&buffer[..size]).await?;
            }
        }
    }
}
