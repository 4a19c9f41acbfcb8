//! Runs both presets over real sockets through resets, stalls, throttling, slow readers, dropped calls and reloads, with
//! priorities and changing endpoints, and ends with a drain. It checks that memory and descriptors stay flat and that
//! every call is accounted for. Linux only.
//!
//!     SOAK_SECONDS=300 cargo bench --bench soak --features axum,sqlite

mod callers;
mod process;
mod proxy;
mod replicas;
mod servers;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::event::EventKind;
use seawall::policy::Snapshot;
use seawall::{BoxError, Policies, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::Layer;

use self::callers::{Ledger, keep_calling};
use self::replicas::{Effects, Replica};
use self::servers::Servers;

const CALLERS: usize = 64;
const REPLICAS: usize = 3;
const SHORT_QUEUE: usize = 12;
/// Few enough for each pool to stay full, so that the count of descriptors does not follow the changing endpoints.
const IDLE_CONNECTIONS: usize = 12;

/// Settings that differ from one reload to the next.
fn settings(folder: &Path, replicas: &[Arc<Replica>]) -> Result<Settings, BoxError> {
    let pick = |choices: &[&'static str]| choices[fastrand::usize(..choices.len())];
    let client_limit = pick(&["4", "24", "100"]);
    let server_limit = pick(&["8", "24", "100"]);
    let queue = if fastrand::bool() { SHORT_QUEUE } else { 1000 };
    let hold = pick(&["head", "body"]);
    let window = pick(&["1s", "50 calls"]);
    let batch = fastrand::u8(..8) == 0;
    let mut endpoints: Vec<_> = replicas.iter().map(|replica| format!("http://{}", replica.address)).collect();
    fastrand::shuffle(&mut endpoints);
    endpoints.truncate(fastrand::usize(1..=replicas.len()));
    let folder = folder.display();
    let text = format!(
        "store.url = 'sqlite://{folder}/soak.db'
        [client.soak]
        logical_name = 'service'
        endpoints = {endpoints:?}
        endpoints_share_keys = true
        batch = {batch}
        timeout = {{ total = '900ms', body_idle = '300ms', deadline_header = 'x-time-left' }}
        # A batch has no deadline, so this bounds how long it asks about a key that is still claimed.
        retry = {{ base_delay = '5ms', max_wait = '5s' }}
        breaker = {{ window = '{window}', failure_rate = '25%', open_for = '50ms', max_open_for = '200ms' }}
        bulkhead = {{ max_concurrent = {client_limit}, max_queue = {queue}, hold = '{hold}' }}
        [server.soak]
        timeout = {{ total = '250ms', deadline_header = 'x-time-left' }}
        breaker = {{ window = '{window}', open_for = '50ms', max_open_for = '200ms' }}
        bulkhead = {{ max_concurrent = {server_limit}, max_queue = {queue}, max_wait = '100ms', hold = '{hold}' }}
        priority.header = 'x-priority'
        idempotency = {{ caller = 'all', ttl = '60s' }}
        [server.slow]
        idempotency.caller = 'all'"
    );
    Ok(Settings::from_toml(&text)?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(Ok(300), |seconds| seconds.parse())?);
    let folder = tempfile::tempdir()?;
    let effects = Arc::new(Effects::default());
    let mut listeners = Vec::new();
    let mut replicas = Vec::new();
    for _ in 0..REPLICAS {
        let (listener, address) = servers::listen().await?;
        listeners.push(listener);
        replicas.push(Replica::new(proxy::start(address).await?, &effects));
    }
    let policies = Policies::new(settings(folder.path(), &replicas)?)?;
    let mut servers = Servers::default();
    for (listener, replica) in listeners.into_iter().zip(&replicas) {
        servers.serve(listener, replica.router(policies.server("soak")?));
    }

    let ledger = Arc::new(Ledger::default());
    let reported = Arc::clone(&ledger);
    let layer = policies.client("soak")?.on_event(move |event| {
        reported.reported.fetch_add(matches!(event.kind(), EventKind::Finished { .. }).into(), Relaxed);
    });
    let clients = [false, true].map(|h2| {
        layer.layer(
            Client::builder(TokioExecutor::new()).http2_only(h2).pool_max_idle_per_host(IDLE_CONNECTIONS).build_http(),
        )
    });
    let end = Instant::now() + length;
    let callers: JoinSet<_> = (0..CALLERS)
        .map(|caller| keep_calling(caller, clients[caller % 2].clone(), Arc::clone(&ledger), end))
        .collect();

    let mut samples = Vec::new();
    let mut longest_queue = 0;
    while Instant::now() < end {
        sleep(Duration::from_millis(500)).await;
        policies.apply(settings(folder.path(), &replicas)?)?;
        samples.push(process::sample()?);
        longest_queue = layer.snapshot().origins.values().map(|origin| origin.throttled).fold(longest_queue, u32::max);
    }
    callers.join_all().await;
    servers.drain(&policies).await?;
    // Long enough for every stall to end.
    sleep(Duration::from_secs(2)).await;

    let requests: Vec<_> = replicas.iter().map(|replica| replica.requests.load(Relaxed)).collect();
    println!("{} reloads; requests at each replica: {requests:?}; longest queue: {longest_queue}", samples.len());
    assert!(!requests.contains(&0), "a replica was never used");
    assert!(longest_queue > 0, "no throttled call was seen waiting");
    check_accounts(&ledger);
    assert_eq!(effects.repeated_posts.load(Relaxed), 0, "a POST ran twice");
    // Only an endpoint that is listed shows its count.
    layer.set_endpoints(replicas.iter().map(|replica| format!("http://{}", replica.address)))?;
    check_nothing_leaked(&policies.snapshot());
    process::check_flat(&samples);
    Ok(())
}

fn check_accounts(ledger: &Ledger) {
    let endings = ledger.endings.lock().unwrap();
    let started = ledger.started.load(Relaxed);
    println!("{started} calls: {endings:?}");
    assert_eq!(endings.values().sum::<u64>(), started, "a call never ended");
    assert_eq!(ledger.reported.load(Relaxed), started - endings["dropped"], "calls and events differ");
    let [critical, normal, sheddable] = *ledger.shed.lock().unwrap();
    println!("shed by the client: {critical} critical, {normal} normal, {sheddable} sheddable");
    assert_eq!(critical, 0, "a critical call was shed");
    assert!(sheddable > 0, "no queue was ever full");
}

fn check_nothing_leaked(snapshot: &Snapshot) {
    let client = &snapshot.client["soak"];
    let servers = snapshot.server.values().map(|server| &server.bulkhead);
    for bulkhead in client.origins.values().map(|origin| &origin.bulkhead).chain(servers) {
        assert_eq!((bulkhead.running, bulkhead.queued), (0, 0), "a permit or a place leaked");
    }
    assert!(client.origins.values().all(|origin| origin.pause.waiting == 0), "a paused call leaked");
    assert!(client.origins.values().all(|origin| origin.throttled == 0), "a throttled call leaked");
    assert!(client.endpoints.iter().all(|endpoint| endpoint.in_flight == 0), "an endpoint's count leaked");
}
