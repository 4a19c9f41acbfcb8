//! `Drain::serve`, from the signal to the end of the process.

use axum::Router;
use axum::routing::{get, post};
use seawall::{DrainReport, ShutdownOptions};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::*;

async fn start(policies: &Policies, options: ShutdownOptions, app: Router) -> (String, JoinHandle<DrainReport>) {
    let (listener, url) = listen().await;
    let drain = policies.drain();
    let server = |stop| axum::serve(listener, app).with_graceful_shutdown(stop);
    (url, tokio::spawn(async move { drain.serve_with(options, server).await.unwrap() }))
}

#[tokio::test(start_paused = true)]
async fn an_open_event_stream_holds_the_stop_up_only_until_the_limit() {
    pace_the_clock();
    let policies = policies("[server.api]");
    let events = get(async || Response::new(trickle(usize::MAX, secs(1))));
    let app = Router::new().route("/", events).route_layer(policies.server("api").unwrap());
    let (url, server) = start(&policies, ShutdownOptions::default(), app).await;
    let _stream = bare_reqwest().build().unwrap().get(url).send().await.unwrap();

    let began = Instant::now();
    policies.drain().begin();
    let report = server.await.unwrap();
    assert_took(began, secs(25));
    assert!(report.has_open_connections && !report.is_complete());
}

#[tokio::test]
async fn the_stop_waits_for_a_keyed_handler_whose_client_has_left() {
    let db = Db::sqlite();
    let policies = db.policies("[server.api]\nidempotency.caller = 'all'").await;
    let steps = Log::new();
    let log = steps.clone();
    let handler = post(async move || {
        log.push("started");
        sleep(secs(1)).await;
        log.push("ended");
    });
    let app = Router::new().route("/", handler).route_layer(policies.server("api").unwrap());
    let (url, server) = start(&policies, ShutdownOptions::default().delay(secs(0)), app).await;
    tokio::select! {
        result = bare_reqwest().build().unwrap().post(url).header("idempotency-key", "k").send() => panic!("{result:?}"),
        () = until(async || steps.len() == 1) => {}
    }

    policies.drain().begin();
    assert!(server.await.unwrap().is_complete());
    assert_eq!(steps.all(), ["started", "ended"]);
}

#[tokio::test]
async fn a_server_that_fails_ends_the_wait_with_its_error() {
    let error = policies("[server.api]").drain().serve(async |_stop| Err("the port is taken")).await.unwrap_err();
    assert_eq!(error.to_string(), "the port is taken");
}

#[cfg(unix)]
#[tokio::test]
async fn either_signal_ends_readiness_and_lets_requests_finish_and_a_second_ends_the_wait() {
    let client = bare_reqwest().build().unwrap();
    for (signal, is_repeated) in [("TERM", false), ("INT", false), ("TERM", true)] {
        let mut process = Process::start("axum_server", &["127.0.0.1:0"]);
        let url = process.nth("listening on ", 1).await;
        let ready = async || client.get(format!("{url}/admin/ready")).send().await.unwrap().status();
        assert_eq!(ready().await, 200);

        process.signal(signal).await;
        until(async || ready().await == 503).await;
        if is_repeated {
            process.signal(signal).await;
        } else {
            assert_eq!(client.post(format!("{url}/checkout")).send().await.unwrap().status(), 200);
        }
        assert!(timeout(secs(20), process.succeeds()).await.unwrap());
        assert_mentions(process.nth("stopped: ", 1).await, &[&format!("has_open_connections: {is_repeated}")]);
    }
}
