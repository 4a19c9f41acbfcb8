//! Runs both presets over real sockets through resets, stalls, slow readers, dropped calls and reloads, and checks that
//! memory and descriptors stay flat and that every call is accounted for. Linux only.
//!
//!     SOAK_SECONDS=300 cargo bench --bench soak --features axum

mod faults;
mod process;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use seawall::event::EventKind;
use seawall::{Body, BoxError, Policies, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};

const CALLERS: u64 = 64;

type Protected = seawall::Client<Client<HttpConnector, Body>>;

#[derive(Default)]
struct Ledger {
    started: AtomicU64,
    /// Calls that the client policy reported as finished.
    reported: AtomicU64,
    endings: Mutex<BTreeMap<&'static str, u64>>,
}

/// Settings that differ from one reload to the next.
fn settings() -> Settings {
    let pick = |choices: &[&'static str]| choices[fastrand::usize(..choices.len())];
    let [client_limit, server_limit] = [(); 2].map(|()| pick(&["8", "24", "100"]));
    let (hold, window) = (pick(&["head", "body"]), pick(&["1s", "50 calls"]));
    let text = format!(
        "[client.soak]
        timeout = {{ total = '900ms', body_idle = '300ms', deadline_header = 'x-time-left' }}
        retry.base_delay = '5ms'
        breaker = {{ window = '{window}', failure_rate = '25%', open_for = '50ms', max_open_for = '200ms' }}
        bulkhead = {{ max_concurrent = {client_limit}, hold = '{hold}' }}
        [server.soak]
        timeout = {{ total = '250ms', deadline_header = 'x-time-left' }}
        breaker = {{ window = '{window}', open_for = '50ms', max_open_for = '200ms' }}
        bulkhead = {{ max_concurrent = {server_limit}, max_wait = '100ms', hold = '{hold}' }}"
    );
    Settings::from_toml(&text).expect("the settings are valid")
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(Ok(300), |seconds| seconds.parse())?);
    let (policies, ledger, end) = (Policies::new(settings())?, Arc::new(Ledger::default()), Instant::now() + length);
    let (server, repeated_posts) = faults::serve(policies.server("soak")?).await?;
    let url = format!("http://{}", faults::proxy(server).await?);

    let reported = Arc::clone(&ledger);
    let layer = policies.client("soak")?.on_event(move |event| {
        reported.reported.fetch_add(matches!(event.kind(), EventKind::Finished { .. }).into(), Relaxed);
    });
    let clients =
        [false, true].map(|h2| layer.layer(Client::builder(TokioExecutor::new()).http2_only(h2).build_http()));
    let callers: JoinSet<_> = (0..CALLERS)
        .map(|caller| keep_calling(clients[caller as usize % 2].clone(), url.clone(), Arc::clone(&ledger), end))
        .collect();

    let (mut samples, mut reloads) = (Vec::new(), 0);
    while Instant::now() < end {
        sleep(Duration::from_millis(500)).await;
        policies.apply(settings())?;
        reloads += 1;
        samples.push(process::sample()?);
    }
    callers.join_all().await;
    // Long enough for every stall to end.
    sleep(Duration::from_secs(2)).await;

    let (endings, started) = (ledger.endings.lock().unwrap(), ledger.started.load(Relaxed));
    println!("{started} calls and {reloads} reloads: {endings:?}");
    assert_eq!(endings.values().sum::<u64>(), started, "a call never ended");
    assert_eq!(ledger.reported.load(Relaxed), started - endings["dropped"], "calls and events differ");
    assert_eq!(repeated_posts.load(Relaxed), 0, "a POST ran twice");
    let snapshot = policies.snapshot();
    let origins = || snapshot.client["soak"].origins.values();
    for bulkhead in origins().map(|origin| &origin.bulkhead).chain([&snapshot.server["soak"].bulkhead]) {
        assert_eq!((bulkhead.running, bulkhead.queued), (0, 0), "a permit or a place leaked");
    }
    assert!(origins().all(|origin| origin.pause.waiting == 0), "a paused call leaked");
    process::check_flat(&samples);
    Ok(())
}

async fn keep_calling(client: Protected, url: String, ledger: Arc<Ledger>, end: Instant) {
    while Instant::now() < end {
        let number = ledger.started.fetch_add(1, Relaxed);
        let request = http::Request::builder().method(["GET", "PUT", "POST"][number as usize % 3]);
        let request = request.uri(format!("{url}/{number}")).body("x".repeat(fastrand::usize(..4096))).unwrap();
        let patience = Duration::from_millis(if fastrand::u8(..20) == 0 { fastrand::u64(..10) } else { 60_000 });
        let ending = match timeout(patience, client.clone().oneshot(request)).await {
            Err(_) if patience.as_secs() > 0 => panic!("a call outlived its deadline"),
            Err(_) => "dropped",
            Ok(Err(error)) => error.kind().as_str(),
            Ok(Ok(response)) if !response.status().is_success() => "error status",
            Ok(Ok(response)) => read(response.into_body()).await,
        };
        *ledger.endings.lock().unwrap().entry(ending).or_default() += 1;
        sleep(Duration::from_millis(fastrand::u64(..20))).await;
    }
}

async fn read(mut body: Body) -> &'static str {
    let (style, mut size) = (fastrand::u8(..20), 0);
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return "body broken" };
        size += frame.data_ref().map_or(0, |data| data.len());
        match style {
            0 => return "body abandoned",
            1 => sleep(Duration::from_millis(30)).await,
            _ => {}
        }
    }
    assert_eq!(size, faults::BODY_SIZE, "a short body passed for a whole one");
    "success"
}
