//! The ways of attaching the presets compile, and work over real sockets.

use std::convert::Infallible;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::routing::{get, post};
use axum::{Router, http::StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use seawall::event::EventKind;
use seawall::{Attempts, Body, ClientLayer, ServerLayer};
use tower::{ServiceBuilder, ServiceExt};

use crate::support::*;

/// Answers 503 twice, and then echoes the request's body.
async fn recovering_server() -> (String, Log<String>) {
    let bodies = Log::new();
    let seen = bodies.clone();
    let handler = async move |body: String| match seen.push(body.clone()) {
        0 | 1 => Err(StatusCode::SERVICE_UNAVAILABLE),
        _ => Ok(body),
    };
    (serve(Router::new().fallback(handler)).await, bodies)
}

#[tokio::test]
async fn a_reqwest_client_retries() {
    let (url, bodies) = recovering_server().await;
    let events = Log::new();
    let client = reqwest_client(&ClientLayer::default().on_event(events.listener()));

    let response = client.put(&url).json(&[1, 2]).send().await.unwrap();

    assert_eq!(Attempts::of(response.extensions()).count(), 3);
    assert_eq!(response.text().await.unwrap(), "[1,2]");
    assert_eq!(bodies.all(), ["[1,2]"; 3]);
    assert_eq!(events.all().iter().filter(|event| matches!(event.kind(), EventKind::Retrying { .. })).count(), 2);
}

#[tokio::test]
async fn a_hyper_client_retries_with_any_body_from_a_spawned_task() {
    let (url, bodies) = recovering_server().await;
    let client: HyperClient = hyper_client(&client_layer("retry.base_delay = '1ms'"));
    let request = http::Request::put(url).body(Full::new(bytes::Bytes::from("hello"))).unwrap();

    let response = tokio::spawn(async move { client.oneshot(request).await }).await.unwrap().unwrap();

    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "hello");
    assert_eq!(bodies.len(), 3);
}

#[tokio::test]
async fn axum_routes_need_no_error_handler_even_above_from_fn() {
    let stamp = from_fn(async |request: Request, next: Next| ([("x-stamp", "1")], next.run(request).await));
    let app = Router::new()
        .route("/slow", get(async || tokio::time::sleep(secs(60)).await))
        .route_layer(server_layer("timeout.total = '20ms'"))
        .route(
            "/echo",
            post(async |body: String| body)
                .layer::<_, Infallible>(ServiceBuilder::new().layer(ServerLayer::default()).layer(stamp)),
        );
    let (url, client) = (serve(app).await, bare_reqwest().timeout(ms(30_000)).build().unwrap());

    let echoed = client.post(format!("{url}/echo")).body("hello").send().await.unwrap();
    assert_eq!(echoed.headers()["x-stamp"], "1");
    assert_eq!(echoed.text().await.unwrap(), "hello");
    assert_eq!(client.get(format!("{url}/slow")).send().await.unwrap().status(), 504);
}

#[tokio::test]
async fn a_plain_hyper_server_takes_one_mapping_step() {
    let service = ServiceBuilder::new()
        .map_request(|request: http::Request<Incoming>| request.map(Body::new))
        .layer(ServerLayer::default())
        .service_fn(async |request: http::Request<Body>| Ok::<_, Infallible>(http::Response::new(request.into_body())));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let connection = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new().serve_connection(connection, TowerToHyperService::new(service)).await
    });

    let response = bare_reqwest().build().unwrap().post(url).body("hello").send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "hello");
}
