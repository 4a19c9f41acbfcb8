//! The replicas of a service that throttles and misbehaves now and then.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use seawall::ServerLayer;
use tokio::time::Instant;

const CHUNK: &[u8] = &[0; 4096];
pub const BODY_SIZE: usize = 4 * CHUNK.len();
/// Far more POSTs than can start while one is being retried.
const POSTS_REMEMBERED: usize = 10_000;
/// In one second of every five, a replica accepts only this many requests in each tenth, and does not say so.
const QUOTA: u32 = 5;

/// What all the replicas have done.
#[derive(Default)]
pub struct Effects {
    posts: Mutex<BTreeSet<u64>>,
    /// The POSTs that ran a second time, at the same replica or at another.
    pub repeated_posts: AtomicU64,
}

impl Effects {
    fn add_post(&self, number: u64) {
        let mut posts = self.posts.lock().unwrap();
        self.repeated_posts.fetch_add((!posts.insert(number)).into(), Relaxed);
        if posts.len() > POSTS_REMEMBERED {
            posts.pop_first();
        }
    }
}

pub struct Replica {
    /// The proxy in front of it.
    pub address: SocketAddr,
    pub requests: AtomicU64,
    effects: Arc<Effects>,
    started: Instant,
    /// The current tenth of a second, and the requests in it.
    window: Mutex<(u128, u32)>,
}

impl Replica {
    pub fn new(address: SocketAddr, effects: &Arc<Effects>) -> Arc<Self> {
        Arc::new(Self {
            address,
            requests: AtomicU64::new(0),
            effects: Arc::clone(effects),
            started: Instant::now(),
            window: Mutex::default(),
        })
    }

    pub fn router(self: &Arc<Self>, layer: ServerLayer) -> Router {
        Router::new().route("/{number}", any(handle)).route_layer(layer).with_state(Arc::clone(self))
    }

    fn exceeds_quota(&self) -> bool {
        let elapsed = self.started.elapsed();
        let tenth = elapsed.as_millis() / 100;
        let mut window = self.window.lock().unwrap();
        *window = (tenth, if window.0 == tenth { window.1 + 1 } else { 1 });
        elapsed.as_secs() % 5 == 1 && window.1 > QUOTA
    }
}

async fn handle(
    State(replica): State<Arc<Replica>>,
    Path(number): Path<u64>,
    method: Method,
    headers: HeaderMap,
    _: Bytes,
) -> Response {
    replica.requests.fetch_add(1, Relaxed);
    if replica.exceeds_quota() {
        return StatusCode::TOO_MANY_REQUESTS.into_response();
    }
    if fastrand::u16(..2000) == 0 {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "50")]).into_response();
    }
    let fate = fastrand::u8(..100);
    // A 503 frees a request's key, so that it may run again.
    let frees_key = matches!(fate, 1..=5) && headers.contains_key("idempotency-key");
    if method == Method::POST && !frees_key {
        replica.effects.add_post(number);
    }
    match fate {
        0 => std::future::pending().await,
        1..=5 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => {
            let chunks = std::iter::repeat_n(Ok::<_, Infallible>(CHUNK), BODY_SIZE / CHUNK.len());
            Body::from_stream(futures_util::stream::iter(chunks)).into_response()
        }
    }
}
