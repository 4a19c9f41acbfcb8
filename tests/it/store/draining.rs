//! Stopping a server while work that no connection waits for is under way.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use futures_util::future::join_all;
use seawall::event::EventKind;
use seawall::{DrainReport, Settings};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::*;

/// The bodies of the requests whose handlers have started, and of those whose handlers have ended.
#[derive(Clone)]
struct Runs {
    started: Log<String>,
    ended: Log<String>,
    /// Those that ended after `serve` had returned, which only a drain lets them do.
    drained: Log<String>,
}

impl Runs {
    fn new() -> Self {
        Self { started: Log::new(), ended: Log::new(), drained: Log::new() }
    }
}

/// A server with a runtime of its own. When it stops, every task that is left is dropped, as when a process ends.
struct Instance {
    signal: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<DrainReport>,
    events: Log<seawall::event::Event>,
}

impl Instance {
    /// Its handler takes `work`, and its drain waits for up to `limit`.
    async fn start(db: &Db, address: SocketAddr, runs: &Runs, work: Duration, limit: Duration) -> Self {
        let settings = Settings::from_toml(&db.settings("[server.api]\nidempotency.caller = 'all'")).unwrap();
        let runs = runs.clone();
        let has_served = Arc::new(AtomicBool::new(false));
        let is_draining = Arc::clone(&has_served);
        let handler = async move |body: String| {
            runs.started.push(body.clone());
            sleep(work).await;
            if is_draining.load(Ordering::Relaxed) {
                runs.drained.push(body.clone());
            }
            runs.ended.push(body);
        };
        let (signal, signalled) = oneshot::channel();
        let (is_listening, listening) = oneshot::channel();
        let events = Log::new();
        let listener = events.listener();
        let serve = async move {
            let policies = Policies::new(settings).unwrap().on_event(listener);
            let app = Router::new().route("/", post(handler)).route_layer(policies.server("api").unwrap());
            let socket = tokio::net::TcpListener::bind(address).await.unwrap();
            is_listening.send(()).unwrap();
            let drain = policies.drain();
            let stop = async move {
                _ = signalled.await;
                drain.begin();
            };
            axum::serve(socket, app).with_graceful_shutdown(stop).await.unwrap();
            has_served.store(true, Ordering::Relaxed);
            policies.drain().finish(limit).await
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let thread = std::thread::spawn(move || runtime().block_on(serve));
        listening.await.unwrap();
        Self { signal, thread, events }
    }

    async fn stop(self) -> DrainReport {
        self.signal.send(()).unwrap();
        tokio::task::spawn_blocking(|| self.thread.join().unwrap()).await.unwrap()
    }
}

/// An address that instances can listen on one after another. The socket keeps other tests from taking it.
fn reserved_address() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn post_with_key(client: &Caller, address: SocketAddr, key: &str) -> Option<u16> {
    let post = request(Method::POST, &format!("http://{address}/"), key.to_owned());
    client.send(with_header(post, "idempotency-key", key)).await.ok().map(|response| response.status().as_u16())
}

async fn claimed_keys(db: &Db) -> u64 {
    db.raw().await.run("UPDATE seawall_keys SET done = 0 WHERE done = 0").await
}

/// Sends a keyed request, and hangs up once its handler has started.
async fn abandon_a_request(address: SocketAddr, runs: &Runs) {
    let client = HYPER.caller("enabled = false");
    tokio::select! {
        status = post_with_key(&client, address, "order") => panic!("answered with {status:?}"),
        () = until(async || runs.started.len() == 1) => {}
    }
}

#[tokio::test]
async fn a_handler_whose_client_has_left_finishes_before_the_process_ends() {
    let (db, runs) = (Db::sqlite(), Runs::new());
    let (_reserved, address) = reserved_address();
    let instance = Instance::start(&db, address, &runs, secs(2), secs(60)).await;
    abandon_a_request(address, &runs).await;
    assert!(instance.stop().await.is_complete());
    assert_eq!((runs.ended.len(), claimed_keys(&db).await), (1, 0));

    let next = Instance::start(&db, address, &runs, secs(2), secs(60)).await;
    assert_eq!(post_with_key(&HYPER.caller("enabled = false"), address, "order").await, Some(200));
    assert_eq!(runs.started.len(), 1);
    next.stop().await;
}

#[tokio::test]
async fn a_handler_that_overruns_keeps_its_claim_and_is_reported() {
    let (db, runs) = (Db::sqlite(), Runs::new());
    let (_reserved, address) = reserved_address();
    let instance = Instance::start(&db, address, &runs, secs(25), ms(50)).await;
    let events = instance.events.clone();
    abandon_a_request(address, &runs).await;
    let report = instance.stop().await;
    assert_eq!((report.is_complete(), report.keyed_requests), (false, 1));
    assert_eq!(events.count(|kind| matches!(kind, EventKind::DrainOverrun { .. })), 1);

    let next = Instance::start(&db, address, &runs, secs(25), ms(50)).await;
    assert_eq!(post_with_key(&HYPER.caller("enabled = false"), address, "order").await, Some(409));
    assert_eq!(runs.started.len(), 1);
    next.stop().await;
}

#[tokio::test]
async fn a_redrive_finishes_its_delivery_and_takes_no_more() {
    let db = Db::sqlite();
    let policies = db.policies("[client.test]\ndead_letter.enabled = true\nretry.max_attempts = 1").await;
    let layer = policies.client("test").unwrap();
    let down = layer.layer(service_fn(async |_| Response::builder().status(503).body(Body::empty())));
    for body in ["first", "second"] {
        down.clone().oneshot(request(Method::PUT, "http://peer/", body)).await.unwrap();
    }

    let (sent, gate) = (Log::new(), Arc::new(Semaphore::new(0)));
    let (log, wait) = (sent.clone(), Arc::clone(&gate));
    let slow = layer.layer(service_fn(move |_| {
        log.push(());
        let wait = Arc::clone(&wait);
        async move { wait.acquire().await.map(|_| Response::new(Body::empty())) }
    }));
    let _redrive = layer.redrive(slow).unwrap().concurrency(1).interval(ms(10)).spawn();
    until(async || sent.len() == 1).await;

    let drain = policies.drain();
    assert!(drain.is_ready());
    drain.begin();
    assert!(!drain.is_ready());
    assert_eq!(drain.finish(ms(20)).await.deliveries, 1);
    gate.add_permits(2);
    assert!(drain.finish(secs(30)).await.is_complete());
    sleep(ms(200)).await;
    assert_eq!((sent.len(), db.bodies().await), (1, vec!["second".to_owned()]));
}

#[tokio::test]
async fn a_dead_letter_that_waits_for_the_store_is_written_before_the_process_ends() {
    let db = Db::sqlite();
    let settings = "[client.test]\ndead_letter.store_timeout = '50ms'\nretry.max_attempts = 1";
    let policies = db.policies(settings).await;
    let down = service_fn(async |_| Response::builder().status(503).body(Body::empty()));
    let lock = db.lock().await;
    let client = policies.client("test").unwrap().layer(down);
    drop(client.oneshot(request(Method::PUT, "http://peer/", "late")).await);

    assert_eq!(policies.drain().finish(ms(20)).await.dead_letters, 1);
    drop(lock);
    assert!(policies.drain().finish(secs(30)).await.is_complete());
    assert_eq!(db.bodies().await, ["late"]);
}

/// Stops the proxy, with its workers, when the test ends.
struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        assert!(Command::new("kill").arg(self.0.id().to_string()).status().unwrap().success());
        self.0.wait().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx on the PATH; .ci/run installs it"]
async fn in_200_rolling_restarts_no_keyed_request_is_lost_run_twice_or_left_claimed() {
    const WORK: Duration = ms(30);
    let (db, runs) = (Db::sqlite(), Runs::new());
    db.open().await;
    let reserved = [(); 3].map(|()| reserved_address());
    let [first, second, proxy] = [0, 1, 2].map(|n| reserved[n].1);
    let folder = tempfile::tempdir().unwrap();
    let config = include_str!("../../data/nginx-rolling.conf")
        .replace("FIRST_INSTANCE", &first.to_string())
        .replace("SECOND_INSTANCE", &second.to_string())
        .replace("PROXY_ADDRESS", &proxy.to_string());
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let nginx = Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()).spawn();
    let _nginx = Proxy(nginx.expect("starting nginx"));
    until(async || tokio::net::TcpStream::connect(proxy).await.is_ok()).await;

    let start = async |address| (address, Instance::start(&db, address, &runs, WORK, secs(30)).await);
    let is_over = AtomicBool::new(false);
    let restarts = async {
        let mut instances = std::collections::VecDeque::from([start(first).await, start(second).await]);
        for _ in 0..200 {
            sleep(WORK).await;
            let (address, oldest) = instances.pop_front().unwrap();
            assert!(oldest.stop().await.is_complete());
            instances.push_back(start(address).await);
        }
        is_over.store(true, Ordering::Relaxed);
        instances
    };
    // Each caller hangs up on its first try, so that the handler is on its own, and then asks until it has an answer.
    let client = HYPER.caller("enabled = false");
    let caller = async |name: usize| {
        let mut orders = 0;
        while !is_over.load(Ordering::Relaxed) {
            let key = format!("{name}-{orders}");
            _ = timeout(WORK / 2, post_with_key(&client, proxy, &key)).await;
            until(async || post_with_key(&client, proxy, &key).await == Some(200)).await;
            orders += 1;
        }
        orders
    };
    let (instances, orders) = tokio::join!(restarts, join_all((0..8).map(caller)));
    for (_, instance) in instances {
        assert!(instance.stop().await.is_complete());
    }

    let orders: usize = orders.iter().sum();
    println!("{orders} keyed requests, of which {} ended during a drain", runs.drained.len());
    assert!(runs.drained.len() >= 10, "too few restarts cut into a handler to prove anything");
    let distinct = HashSet::<String>::from_iter(runs.ended.all()).len();
    assert!(orders >= 200, "{orders}");
    assert_eq!([runs.started.len(), runs.ended.len(), distinct], [orders; 3]);
    assert_eq!(claimed_keys(&db).await, 0);
}
