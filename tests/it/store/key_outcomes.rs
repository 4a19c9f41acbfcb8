//! However a keyed handler ends, its work is done once. Each test runs under the preset and under the layer.

use axum::Router;
use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use futures_util::future::join_all;
use http::StatusCode;
use reqwest_middleware::{ClientWithMiddleware, RequestBuilder};
use seawall::{ClientLayer, IdempotencyConfig, IdempotencyLayer, ServerLayer};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

on_both_stores!(a_key_is_not_replayed_at_another_host, named_replicas_replay_each_others_keys);

#[derive(Clone, Copy, Debug)]
enum Under {
    Preset,
    Layer,
}

const BOTH: [Under; 2] = [Under::Preset, Under::Layer];

impl Under {
    /// `toml` has the keys of the `idempotency` section.
    async fn protect(self, db: &Db, toml: &str, handler: MethodRouter) -> Router {
        let routes = Router::new().route("/{what}", handler);
        let toml = format!("caller = 'all'\n{toml}");
        match self {
            Self::Preset => {
                let policies = db.policies(&format!("[server.api.idempotency]\n{toml}")).await;
                routes.route_layer(policies.server("api").unwrap())
            }
            Self::Layer => {
                let config: IdempotencyConfig = toml::from_str(&toml).unwrap();
                let once = IdempotencyLayer::new(db.open().await.idempotency_keys(), config).unwrap();
                routes.route_layer(ServerLayer::default()).route_layer(once)
            }
        }
    }
}

fn client(layer: ClientLayer) -> ClientWithMiddleware {
    layer.reqwest(bare_reqwest()).unwrap()
}

/// A POST through a client of its own, which has the default settings.
fn keyed_post(url: &str, path: impl std::fmt::Display) -> RequestBuilder {
    client(ClientLayer::default()).post(format!("{url}/{path}")).header("idempotency-key", "k").body("order")
}

fn is_replay(response: &reqwest::Response) -> bool {
    response.headers().contains_key("idempotent-replayed")
}

/// A handler that answers with the status in its path.
fn answering(runs: &Log<()>) -> MethodRouter {
    let runs = runs.clone();
    post(async move |Path(status): Path<u16>| {
        runs.push(());
        StatusCode::from_u16(status).unwrap()
    })
}

#[tokio::test]
async fn a_failure_after_the_work_is_kept_and_the_client_stops_asking() {
    for under in BOTH {
        let db = Db::sqlite();
        for status in [500, 502, 504, 507, 529] {
            let runs = Log::new();
            let url = serve(under.protect(&db, "", answering(&runs)).await).await;
            for replayed in [false, true] {
                let response = keyed_post(&url, status).send().await.unwrap();
                assert_eq!(runs.len(), 1, "{under:?} {status}");
                assert_eq!(response.status(), status);
                assert_eq!(is_replay(&response), replayed);
                assert_eq!(seawall::Attempts::of(response.extensions()).count(), 1);
            }
        }
    }
}

#[tokio::test]
async fn a_status_that_asks_for_another_try_frees_the_key_and_free_on_adds_any_other() {
    for under in BOTH {
        let db = Db::sqlite();
        let runs = Log::new();
        let url = serve(under.protect(&db, "free_on = [202, 500]", answering(&runs)).await).await;
        let bare = bare_reqwest().build().unwrap();
        for status in [202, 408, 429, 500, 503].repeat(2) {
            let response = bare.post(format!("{url}/{status}")).header("idempotency-key", "k").send().await.unwrap();
            assert!(!response.headers().contains_key("x-should-retry"), "{under:?} {status}");
        }
        assert_eq!(runs.len(), 10, "{under:?}");
    }
}

#[tokio::test]
async fn a_handler_whose_own_post_may_have_run_keeps_its_key_whatever_it_answers() {
    for under in BOTH {
        let db = Db::sqlite();
        for (peers_status, status) in [(502, 502), (502, 503), (200, 429), (200, 408), (200, 401)] {
            let peer = upstream(move |_, _| crate::support::status(peers_status)).await;
            let peer_url = peer.url.clone();
            let handler = post(async move || {
                client(ClientLayer::default()).post(peer_url).send().await.unwrap();
                StatusCode::from_u16(status).unwrap()
            });
            let url = serve(under.protect(&db, "", handler).await).await;
            for replayed in [false, true] {
                let response = keyed_post(&url, status).send().await.unwrap();
                assert_eq!(peer.seen.len(), 1, "{under:?} {status}");
                assert_eq!(response.status(), status);
                assert_eq!(is_replay(&response), replayed);
                assert_eq!(response.headers()["x-should-retry"], "false");
            }
        }
    }
}

#[tokio::test]
async fn a_handler_that_panics_does_not_run_again() {
    for under in BOTH {
        let db = Db::sqlite();
        let runs = Log::new();
        let log = runs.clone();
        let handler = post(async move || assert!(log.push(()) > 0, "this panic is the test's own"));
        let url = serve(under.protect(&db, "lease = '1s'", handler).await).await;
        let response = keyed_post(&url, "a").send().await.unwrap();
        assert_eq!(runs.len(), 1, "{under:?}");
        assert_eq!(response.status(), 500);
        assert!(is_replay(&response));
    }
}

#[tokio::test]
async fn an_error_is_replayed_as_the_hook_wrote_it_and_in_the_callers_protocol() {
    let db = Db::sqlite();
    let policies = db.policies("[server.api]\nidempotency.caller = 'all'").await;
    let shown = Log::new();
    let log = shown.clone();
    let layer = policies.server("api").unwrap().error_response(move |problem| {
        log.push(());
        problem.set_body("text/plain".parse().unwrap(), "sorry");
    });
    let failing = layer.layer(service_fn(async |_: Request<Body>| Err::<Response<Body>, _>("broken")));
    let post = |path| with_header(request(Method::POST, path, ""), "idempotency-key", "k");
    for replayed in [false, true] {
        let response = failing.clone().oneshot(post("/http")).await.unwrap();
        assert_eq!(keys::is_replay(&response), replayed);
        assert_eq!(text(response).await.unwrap(), "sorry");

        let call = with_header(post("/grpc"), "content-type", "application/grpc");
        let response = failing.clone().oneshot(call).await.unwrap();
        assert_eq!(keys::is_replay(&response), replayed);
        assert_eq!(response.headers()["grpc-status"], "13");
        assert_eq!(response.headers()["grpc-retry-pushback-ms"], "-1");
    }
    assert_eq!(shown.len(), 1);
}

#[tokio::test]
async fn a_callers_deadline_ends_the_wait_and_not_the_handler() {
    for (under, header, limit) in [
        (Some(Under::Preset), "grpc-timeout", "500m"),
        (Some(Under::Layer), "grpc-timeout", "500m"),
        (None, "x-ms", "500"),
    ] {
        let db = Db::sqlite();
        let runs = Log::new();
        let gate = std::sync::Arc::new(Semaphore::new(0));
        let handler = post({
            let runs = runs.clone();
            let gate = gate.clone();
            async move || {
                runs.push(seawall::time_left().unwrap());
                drop(gate.acquire().await);
                "done"
            }
        });
        let app = match under {
            Some(under) => under.protect(&db, "", handler).await,
            None => Under::Preset.protect(&db, "[server.api.timeout]\ndeadline_header = 'x-ms'", handler).await,
        };
        let url = serve(app).await;
        let bare = bare_reqwest().build().unwrap();
        let impatient = bare.post(format!("{url}/a")).header("idempotency-key", "k").header(header, limit);
        assert_eq!(impatient.body("order").send().await.unwrap().status(), 504);
        until(async || runs.len() == 1).await;
        assert!(runs.all()[0] > secs(20), "{under:?}: the handler had {:?}", runs.all());

        gate.add_permits(1);
        until(async || keyed_post(&url, "a").send().await.unwrap().text().await.unwrap() == "done").await;
        assert_eq!(runs.len(), 1);
    }
}

async fn a_key_is_not_replayed_at_another_host(db: Db) {
    for under in BOTH {
        let runs = Log::new();
        let url = serve(under.protect(&db, "", answering(&runs)).await).await;
        let cases: [(u16, &[_], u16); 10] = [
            (200, &[("host", "a.example")], 200),
            (200, &[("host", "A.example.:8080")], 200),
            (200, &[("host", "b.example")], 422),
            (200, &[], 422),
            (200, &[("host", "b.example"), ("x-forwarded-host", "a.example"), ("seawall-service", "a.example")], 422),
            (201, &[("x-forwarded-host", "a.example")], 201),
            (201, &[("x-forwarded-host", "b.example")], 422),
            (201, &[("forwarded", "for=10.0.0.1;host=b.example")], 422),
            // Addresses name replicas.
            (202, &[("host", "10.0.0.1:80")], 202),
            (202, &[("host", "[::1]:81")], 202),
        ];
        for (path, headers, status) in cases {
            let post = headers.iter().fold(keyed_post(&url, path), |post, (name, value)| post.header(*name, *value));
            assert_eq!(post.send().await.unwrap().status(), status, "{under:?} {headers:?}");
        }
        assert_eq!(runs.len(), 3);
    }
}

async fn named_replicas_replay_each_others_keys(db: Db) {
    let runs = Log::new();
    let hosts = Log::new();
    let mut builder = bare_reqwest();
    let mut endpoints = Vec::new();
    for name in ["one.test", "two.test"] {
        let hosts = hosts.clone();
        // The first answer is lost on its way back.
        let lose_first = axum::middleware::map_response(move |response: axum::response::Response| {
            std::future::ready(if hosts.push(name) == 0 { StatusCode::BAD_GATEWAY.into_response() } else { response })
        });
        let url = serve(Under::Preset.protect(&db, "", answering(&runs)).await.layer(lose_first)).await;
        builder = builder.resolve(name, ([127, 0, 0, 1], 0).into());
        endpoints.push(url.replace("127.0.0.1", name));
    }
    let layer = client_layer(&format!("endpoints = {endpoints:?}\nendpoints_share_keys = true"));
    let post = layer.reqwest(builder).unwrap().post(format!("{}/201", endpoints[0]));
    let response = post.header("idempotency-key", "k").send().await.unwrap();
    assert_eq!(response.status(), 201);
    assert!(is_replay(&response));
    assert_ne!(hosts.all()[0], hosts.all()[1]);
    assert_eq!(runs.len(), 1);
}

/// hyper keeps a read buffer of up to 400 KiB for as long as a connection that has carried a large body stays open.
#[tokio::test]
async fn a_large_body_that_is_read_and_then_refused_leaves_no_connection_open() {
    let db = Db::sqlite();
    let policies = db.policies("[server.api]\nidempotency.caller = 'all'").await;
    let layer = policies.server("api").unwrap();
    layer.control(seawall::Control::ForceOpen);
    let url = serve(Router::new().route("/", post(async || ())).route_layer(layer)).await;
    let bare = bare_reqwest().build().unwrap();
    for (size, closes) in [(900 << 10, true), (100, false)] {
        let response = bare.post(&url).header("idempotency-key", "k").body(vec![0; size]).send().await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers().get("connection").is_some_and(|value| value == "close"), closes);
    }
}

#[tokio::test]
async fn bodies_that_handlers_have_taken_leave_room_for_more() {
    for under in BOTH {
        let db = Db::sqlite();
        let all_running = std::sync::Arc::new(tokio::sync::Barrier::new(4));
        let handler = post(async move |_body: bytes::Bytes| _ = all_running.wait().await);
        let url = serve(under.protect(&db, "max_buffered = '200KiB'", handler).await).await;
        let posts = (0..4).map(|path| keyed_post(&url, path).body(vec![0; 100 << 10]).send());
        for response in tokio::time::timeout(secs(20), join_all(posts)).await.expect("they run at once") {
            assert_eq!(response.unwrap().status(), 200, "{under:?}");
        }
    }
}
