//! Idempotency keys on a real server.

use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::routing::post;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use seawall::{Control, ServerLayer};
use tokio::sync::Semaphore;

use super::*;

on_both_stores!(
    fifty_duplicates_run_the_handler_once,
    a_key_belongs_to_one_caller_path_and_request,
    bad_keys_and_unknown_callers_are_refused,
    a_refusal_or_a_503_frees_the_key_unless_a_call_was_dead_lettered,
    a_timeout_that_leaves_a_dead_letter_ends_the_key,
    the_handler_runs_to_its_end_when_the_client_leaves,
    a_response_too_large_is_passed_on_once,
    the_handler_does_not_run_while_the_store_is_down,
    a_client_keeps_one_key_through_a_timeout_and_a_409,
    expired_keys_run_again_and_are_removed,
);

pub(super) struct Api {
    pub(super) url: String,
    pub(super) layer: ServerLayer,
    pub(super) runs: Log<()>,
    /// `/wait` answers once this has a permit.
    pub(super) gate: Arc<Semaphore>,
    client: Caller,
}

impl Api {
    pub(super) async fn start(db: &Db, toml: &str) -> Self {
        let layer = db
            .policies(&format!("[server.api]\nidempotency.caller = 'header:x-account'\n{toml}"))
            .await
            .server("api")
            .unwrap();
        let (runs, gate) = (Log::new(), Arc::new(Semaphore::new(0)));
        let (log, wait) = (runs.clone(), Arc::clone(&gate));
        let handler = async move |Path(what): Path<String>, body: String| {
            let run = log.push(());
            if what == "wait" {
                drop(wait.acquire().await);
            }
            let padding = if what == "large" { "x".repeat(100) } else { String::new() };
            (what.parse().unwrap_or(StatusCode::CREATED), [("x-run", run.to_string())], body + &padding)
        };
        let routes = Router::new().route("/{what}", post(handler)).route_layer(layer.clone());
        let url = serve(routes.clone().nest("/v2", routes)).await;
        Self { url, layer, runs, gate, client: HYPER.caller("enabled = false") }
    }

    async fn send(&self, path: &str, headers: &[(&'static str, &str)], body: &str) -> Response<Body> {
        let post = request(Method::POST, &format!("{}{path}", self.url), body.to_owned());
        self.client.send(headers.iter().fold(post, |post, (name, value)| with_header(post, name, value))).await.unwrap()
    }

    pub(super) async fn post(&self, path: &str) -> Response<Body> {
        self.send(path, &[("x-account", "ann"), ("idempotency-key", "k")], "order").await
    }
}

pub(super) fn is_replay(response: &Response<Body>) -> bool {
    response.headers().contains_key("idempotent-replayed")
}

async fn fifty_duplicates_run_the_handler_once(db: Db) {
    let api = Api::start(&db, "").await;
    let mut answers = FuturesUnordered::from_iter((0..50).map(|_| api.post("/wait")));
    for _ in 0..49 {
        let duplicate = answers.next().await.unwrap();
        assert_eq!(
            (duplicate.status().as_u16(), duplicate.headers()["x-should-retry"].as_bytes()),
            (409, &b"true"[..])
        );
    }
    api.gate.add_permits(1);
    let (first, later) = (answers.next().await.unwrap(), api.post("/wait").await);
    assert_eq!((is_replay(&first), is_replay(&later), api.runs.len()), (false, true, 1));
    assert_eq!((later.status(), &later.headers()["x-run"]), (StatusCode::CREATED, &first.headers()["x-run"]));
    assert_eq!(text(later).await.unwrap(), "order");
}

async fn a_key_belongs_to_one_caller_path_and_request(db: Db) {
    let api = Api::start(&db, "").await;
    let expected = [
        ("/a", "ann", "k", "1", (201, false)),
        ("/a", "ann", "\"k\"", "1", (201, true)),
        ("/a", "ann", "k", "2", (422, false)),
        ("/a?x", "ann", "k", "1", (422, false)),
        ("/b", "ann", "k", "1", (201, false)),
        ("/v2/a", "ann", "k", "1", (201, false)),
        ("/a", "bob", "k", "1", (201, false)),
        ("/404", "ann", "k", "1", (404, false)),
        ("/404", "ann", "k", "1", (404, true)),
    ];
    for (path, account, key, body, outcome) in expected {
        let response = api.send(path, &[("x-account", account), ("idempotency-key", key)], body).await;
        assert_eq!((response.status().as_u16(), is_replay(&response)), outcome, "{path} {account} {key} {body}");
    }
    assert_eq!(api.runs.len(), 5);
}

async fn bad_keys_and_unknown_callers_are_refused(db: Db) {
    let (api, ann) =
        (Api::start(&db, "idempotency.required = true\nidempotency.max_body = '50B'").await, ("x-account", "ann"));
    let (longest, key) = ("k".repeat(255), |key| ("idempotency-key", key));
    let too_long = longest.clone() + "k";
    for (headers, status) in
        [(vec![ann], 400), (vec![ann, key("")], 400), (vec![ann, key(&too_long)], 400), (vec![key("k")], 403)]
    {
        assert_eq!(api.send("/a", &headers, "").await.status(), status, "{headers:?}");
    }
    assert_eq!((api.send("/a", &[ann, key("k")], &too_long).await.status().as_u16(), api.runs.len()), (413, 0));
    assert_eq!(api.send("/a", &[ann, key(&longest)], "").await.status(), 201);
}

async fn a_refusal_or_a_503_frees_the_key_unless_a_call_was_dead_lettered(db: Db) {
    let api = Api::start(&db, "").await;
    api.layer.control(Control::ForceOpen);
    assert_eq!(api.post("/503").await.status(), 503);
    api.layer.control(Control::Reset);
    for path in ["/503", "/503", "/429", "/429"] {
        assert!(!is_replay(&api.post(path).await));
    }
    assert_eq!(api.runs.len(), 4);

    let ((_port, down), client) = (closed_port(), hyper_client(&db.caller(HYPER, "").await.layer));
    let handler = async move || tower::ServiceExt::oneshot(client, request(Method::POST, &down, "")).await.map(drop);
    let api = Api { url: serve(Router::new().route("/", post(handler)).route_layer(api.layer.clone())).await, ..api };
    for replayed in [false, true] {
        let response = api.post("/").await;
        assert_eq!((response.status().as_u16(), is_replay(&response)), (502, replayed));
        assert_eq!(response.headers()["x-should-retry"], "false");
    }
    assert_eq!(db.letters().await.len(), 1);
}

async fn a_timeout_that_leaves_a_dead_letter_ends_the_key(db: Db) {
    let (api, stalled) = (Api::start(&db, "timeout.total = '1h'").await, upstream(|_, _| Act::Stall).await);
    let (client, url) = (hyper_client(&db.caller(HYPER, "timeout.total = '2h'").await.layer), stalled.url.clone());
    let handler = async move || tower::ServiceExt::oneshot(client, request(Method::POST, &url, "")).await.map(drop);
    let api = Api { url: serve(Router::new().route("/", post(handler)).route_layer(api.layer.clone())).await, ..api };
    let time_out = async {
        until(async || stalled.seen.len() == 1).await;
        jump(secs(3600)).await;
    };
    let (response, ()) = tokio::join!(api.post("/"), time_out);
    assert_eq!(response.status(), 504);
    assert_eq!(response.headers()["x-should-retry"], "false");

    assert_eq!((api.post("/").await.status().as_u16(), stalled.seen.len(), db.letters().await.len()), (504, 1, 1));
}

async fn the_handler_runs_to_its_end_when_the_client_leaves(db: Db) {
    let api = Api::start(&db, "").await;
    tokio::select! { _ = api.post("/wait") => unreachable!(), () = until(async || api.runs.len() == 1) => {} }
    assert_eq!(api.post("/wait").await.status(), 409);
    api.gate.add_permits(1);
    until(async || is_replay(&api.post("/wait").await)).await;
    assert_eq!(api.runs.len(), 1);
}

async fn a_response_too_large_is_passed_on_once(db: Db) {
    let api = Api::start(&db, "idempotency.max_body = '50B'").await;
    assert_eq!(text(api.post("/large").await).await.unwrap().len(), 105);
    assert_eq!((api.post("/large").await.status().as_u16(), api.runs.len()), (410, 1));
}

async fn the_handler_does_not_run_while_the_store_is_down(db: Db) {
    let api = Api::start(&db, "idempotency.store_timeout = '1s'").await;
    let lock = db.lock().await;
    assert_eq!((api.post("/a").await.status().as_u16(), api.runs.len()), (503, 0));
    assert_eq!(api.send("/a", &[], "no key").await.status(), 201);
    // The claim lands late, and is given up again.
    drop(lock);
    until(async || api.post("/a").await.status() == 201).await;
}

async fn a_client_keeps_one_key_through_a_timeout_and_a_409(db: Db) {
    let (api, statuses) = (Api::start(&db, "").await, Log::new());
    let (gate, log) = (Arc::clone(&api.gate), statuses.clone());
    let layer = client_layer("retry = { idempotency_key = 'generate', max_attempts = 9 }\ntimeout.attempt = '1s'");
    let client = HYPER.with(layer.on_event(move |event| {
        if let seawall::event::EventKind::Retrying { status, .. } = event.kind() {
            log.push(*status);
            gate.add_permits(usize::from(*status == Some(409)));
        }
    }));
    let post = |path: &str| with_header(request(Method::POST, &format!("{}{path}", api.url), ""), "x-account", "ann");
    let response = client.send(post("/wait")).await.unwrap();
    assert_eq!((response.status().as_u16(), &statuses.all()[..2], api.runs.len()), (201, &[None, Some(409)][..], 1));

    assert!(!is_replay(&client.send(post("/wait")).await.unwrap()));
    for replayed in [false, true] {
        assert_eq!(is_replay(&client.send(with_header(post("/a"), "idempotency-key", "own")).await.unwrap()), replayed);
    }
    assert_eq!(attempts(&client.send(post("/409")).await.unwrap()).count(), 1);
}

async fn expired_keys_run_again_and_are_removed(db: Db) {
    let api = Api::start(&db, "idempotency.ttl = '1h'").await;
    api.post("/a").await;
    api.post("/b").await;
    jump(secs(3500)).await;
    assert!(is_replay(&api.post("/a").await));
    jump(secs(101)).await;
    assert!(!is_replay(&api.post("/a").await));
    until(async || db.raw().await.run("UPDATE seawall_keys SET done = done").await == 1).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer; .ci/run starts them"]
async fn a_database_that_defaults_to_serializable_refuses_no_concurrent_key() {
    for db in [Db::postgres().await, Db::pgbouncer().await] {
        let name = db.url.rsplit('/').next().unwrap();
        db.raw().await.run(&format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable")).await;
        let api = Api::start(&db, "idempotency.store_timeout = '60s'").await;
        let post = async |number: usize| {
            let key = (number / 10).to_string();
            api.send("/a", &[("x-account", "ann"), ("idempotency-key", &key)], "").await.status().as_u16()
        };
        let statuses = futures_util::future::join_all((0..200).map(post)).await;
        assert!(statuses.iter().all(|status| matches!(status, 201 | 409)), "{statuses:?}");
        assert_eq!(api.runs.len(), 20);
    }
}
