//! What a server does not keep for an idempotency key, and how much it holds in memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::BodyExt;
use seawall::ServerLayer;
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt, service_fn};

use super::keys::{Api, is_replay};
use super::*;

on_both_stores!(a_refused_credential_frees_the_key, credentials_in_a_response_are_stored_only_on_request);

async fn server(db: &Db, toml: &str) -> ServerLayer {
    db.policies(&format!("[server.api]\nidempotency.caller = 'all'\n{toml}")).await.server("api").unwrap()
}

fn post(key: &str, body: impl Into<Body>) -> Request<Body> {
    with_header(request(Method::POST, "/", body), "idempotency-key", key)
}

async fn call(layer: &ServerLayer, request: Request<Body>, respond: fn() -> Response<Body>) -> Response<Body> {
    let handler = service_fn(move |_: Request<Body>| std::future::ready(Ok::<_, Infallible>(respond())));
    layer.layer(handler).oneshot(request).await.unwrap()
}

fn ok() -> Response<Body> {
    Response::new(Body::empty())
}

fn grpc_status(code: &str) -> Response<Body> {
    let head = Response::builder().header("content-type", "application/grpc").header("grpc-status", code);
    head.body(Body::empty()).unwrap()
}

async fn a_refused_credential_frees_the_key(db: Db) {
    let api = Api::start(&db, "").await;
    for path in ["/401", "/403", "/407", "/421", "/425"] {
        api.post(path).await;
        assert!(!is_replay(&api.post(path).await), "{path}");
    }
    let layer = server(&db, "").await;
    call(&layer, post("k", ""), || grpc_status("16")).await;
    assert!(!is_replay(&call(&layer, post("k", ""), || grpc_status("7")).await));
    assert!(!is_replay(&call(&layer, post("k", ""), ok).await));

    let replays_all = Api::start(&db, "idempotency.free_on = []").await;
    replays_all.post("/401").await;
    assert!(is_replay(&replays_all.post("/401").await));
}

fn with_credentials() -> Response<Body> {
    let trailers = HeaderMap::from_iter([("authentication-info".parse().unwrap(), "SECRET".parse().unwrap())]);
    let mut response = Response::new(streamed(stream::iter([Ok(Frame::trailers(trailers))])));
    for name in ["set-cookie", "set-cookie", "authorization", "x-auth-token", "x-marked", "x-session"] {
        let mut value = HeaderValue::from_static("SECRET");
        value.set_sensitive(name == "x-marked");
        response.headers_mut().append(name, value);
    }
    response.headers_mut().insert("location", HeaderValue::from_static("/orders/1"));
    response
}

async fn count_secrets(response: Response<Body>) -> usize {
    let (head, body) = response.into_parts();
    let trailers = body.collect().await.unwrap().trailers().cloned().unwrap_or_default();
    assert_eq!(head.headers["location"], "/orders/1");
    head.headers.values().chain(trailers.values()).filter(|value| *value == "SECRET").count()
}

async fn credentials_in_a_response_are_stored_only_on_request(db: Db) {
    let cases =
        [("", 1), ("idempotency.secret_headers = ['x-session']", 0), ("idempotency.store_credentials = true", 7)];
    for (toml, stored) in cases {
        let layer = server(&db, toml).await;
        let key = stored.to_string();
        assert_eq!(count_secrets(call(&layer, post(&key, ""), with_credentials).await).await, 7);
        assert_eq!(count_secrets(call(&layer, post(&key, ""), ok).await).await, stored, "{toml}");
    }
}

#[tokio::test]
async fn a_tunnel_needs_no_key_and_is_never_replayed() {
    let db = Db::sqlite();
    let layer = server(&db, "idempotency.required = true").await;
    let connect = || request(Method::CONNECT, "example.invalid:443", "");
    assert_eq!(call(&layer, connect(), ok).await.status(), 200);
    for _ in 0..2 {
        assert!(!is_replay(&call(&layer, with_header(connect(), "idempotency-key", "k"), ok).await));
    }
    assert_eq!(call(&layer, request(Method::PATCH, "/", ""), ok).await.status(), 400);
}

#[tokio::test]
async fn the_key_can_have_another_header() {
    let db = Db::sqlite();
    let layer = server(&db, "idempotency.required = true\nidempotency.header = 'PayPal-Request-Id'").await;
    assert_eq!(call(&layer, post("k", ""), ok).await.status(), 400);
    for replayed in [false, true] {
        let request = with_header(request(Method::POST, "/", ""), "paypal-request-id", "k");
        assert_eq!(is_replay(&call(&layer, request, ok).await), replayed);
    }
}

/// Sends 300 bodies of `size` bytes to handlers that wait until eight of them run. Returns the statuses, and the most
/// bodies that had been read and not yet given to a handler.
async fn flood(size: usize, toml: &str) -> (Vec<u16>, usize) {
    let db = Db::sqlite();
    let layer = server(&db, &format!("bulkhead.max_concurrent = 8\n{toml}")).await;
    let data = Bytes::from(vec![0; size]);
    let held = Arc::new(AtomicUsize::new(0));
    let peak = Arc::new(AtomicUsize::new(0));
    let read = Log::new();
    let running = Log::new();
    let gate = Arc::new(Semaphore::new(0));
    let handler = service_fn({
        let running = running.clone();
        let gate = Arc::clone(&gate);
        let held = Arc::clone(&held);
        move |_: Request<Body>| {
            held.fetch_sub(1, Ordering::SeqCst);
            running.push(());
            let gate = Arc::clone(&gate);
            async move { gate.acquire().await.map(|_| ok()) }
        }
    });
    let send = async |number: usize| {
        let body = streamed(stream::once({
            let data = data.clone();
            let held = Arc::clone(&held);
            let read = read.clone();
            let peak = Arc::clone(&peak);
            async move {
                peak.fetch_max(held.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                read.push(number);
                Ok(Frame::data(data))
            }
        }));
        let response = layer.layer(handler.clone()).oneshot(post(&number.to_string(), body)).await.unwrap();
        if response.status() != 200 && read.all().contains(&number) {
            held.fetch_sub(1, Ordering::SeqCst);
        }
        response.status().as_u16()
    };
    let open_the_gate = async {
        until(async || running.len() == 8).await;
        gate.add_permits(8);
    };
    let (statuses, ()) = tokio::join!(join_all((0..300).map(send)), open_the_gate);
    (statuses, peak.load(Ordering::SeqCst))
}

#[tokio::test]
async fn keyed_bodies_wait_unread_for_memory() {
    let limits = "idempotency.max_body = '32KiB'\nidempotency.max_buffered = '320KiB'";
    let (statuses, peak) =
        flood(32 << 10, &format!("{limits}\nbulkhead.max_wait = 'off'\ntimeout.total = '10m'")).await;
    assert!(peak <= 10, "{peak} bodies were held at once");
    assert_eq!(statuses, [200; 300]);
}

#[tokio::test]
async fn the_memory_of_keyed_bodies_is_bounded_by_default() {
    // 32 MiB hold 36 of these, and one that was refused is counted until its caller has heard. The others may not wait.
    let (statuses, peak) =
        flood(900 << 10, "bulkhead.max_wait = '0s'\nidempotency.store_timeout = '5m'\ntimeout.total = '10m'").await;
    assert!(peak <= 46, "{peak} bodies were held at once");
    assert!(statuses.iter().all(|status| matches!(status, 200 | 503)), "{statuses:?}");
}

#[tokio::test]
async fn no_more_keyed_bodies_wait_for_memory_than_the_bulkhead_would_queue() {
    let limits = "idempotency.max_body = '32KiB'\nidempotency.max_buffered = '320KiB'\ntimeout.total = '10m'";
    let (statuses, _) = flood(32 << 10, &format!("{limits}\nbulkhead.max_queue = 20\nbulkhead.max_wait = 'off'")).await;
    let served = statuses.iter().filter(|&&status| status == 200).count();
    assert!((8..=38).contains(&served), "{served} were served");
}

#[tokio::test]
async fn a_client_can_send_its_key_in_another_header() {
    let server = upstream(|n, _| status([500, 200, 500][n])).await;
    let client = HYPER.caller("retry.idempotency_key = 'generate'\nretry.idempotency_header = 'X-Dedupe'");
    assert_eq!(client.post(&server.url).await.unwrap().status(), 200);
    let seen = server.seen.all();
    assert_eq!(seen[0].headers["x-dedupe"], seen[1].headers["x-dedupe"]);
    assert!(!seen[0].headers.contains_key("idempotency-key"));

    // The usual header then means nothing to this server, so it makes no POST repeatable.
    let client = HYPER.caller("retry.idempotency_header = 'X-Dedupe'");
    let post = with_header(request(Method::POST, &server.url, ""), "idempotency-key", "k");
    assert_eq!(attempts(&client.send(post).await.unwrap()).count(), 1);
}
