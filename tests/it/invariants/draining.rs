//! A drain that begins at a random moment, among keyed requests, dead letters and their deliveries.
//!
//! SQLite runs on a thread of its own, which a paused clock would not wait for. So work that is to overrun is held until
//! the test lets it go, and nothing here depends on how long anything takes.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use http::{Method, Request, Response};
use seawall::dead_letter::Filter;
use seawall::event::EventKind;
use seawall::{Body, DrainReport};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use super::seeds;
use crate::support::*;

const REQUESTS: usize = 30;

/// The requests that one of the three inner services has seen, by their numbers.
#[derive(Clone, Debug, Default, PartialEq)]
struct Seen {
    started: Vec<usize>,
    ended: Vec<usize>,
    held: usize,
}

/// An inner service that holds some requests until `released` turns true.
#[derive(Clone)]
struct Worker {
    status: u16,
    /// One in this many requests is held.
    holds_one_in: u8,
    released: watch::Receiver<bool>,
    random: Arc<Mutex<Rng>>,
    seen: Arc<Mutex<Seen>>,
}

impl Worker {
    fn new(status: u16, released: &watch::Sender<bool>, random: &mut Rng) -> Self {
        let holds_one_in = random.choice([2, 5, u8::MAX]).unwrap();
        let random = Arc::new(Mutex::new(random.fork()));
        Self { status, holds_one_in, released: released.subscribe(), random, seen: Arc::default() }
    }

    fn service(&self) -> BoxCloneSyncService<Request<Body>, Response<Body>, http::Error> {
        let worker = self.clone();
        BoxCloneSyncService::new(service_fn(move |request| worker.clone().work(request)))
    }

    async fn work(mut self, request: Request<Body>) -> Result<Response<Body>, http::Error> {
        let number = request.uri().path()[1..].parse().unwrap();
        let is_held = self.random.lock().unwrap().u8(..self.holds_one_in) == 0;
        // Now and then one piece of work outlasts all the others.
        let length = ms(self.random.lock().unwrap().choice([0, 0, 1, 1, 2, 3, 4, 5, 40]).unwrap());
        self.seen.lock().unwrap().started.push(number);
        if is_held {
            self.seen.lock().unwrap().held += 1;
            self.released.wait_for(|&released| released).await.unwrap();
        }
        sleep(length).await;
        self.seen.lock().unwrap().ended.push(number);
        Response::builder().status(self.status).body(Body::empty())
    }

    fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }
}

fn keyed_post(number: usize) -> Request<Body> {
    with_header(request(Method::POST, &format!("/{number}"), ""), "idempotency-key", "key")
}

/// Returns the report of the drain that gave up on the held work.
async fn run(seed: u64) -> DrainReport {
    let mut random = Rng::with_seed(seed);
    let events = Log::new();
    let policies = policies(
        "store.url = 'sqlite::memory:'
        [server.api]
        idempotency.caller = 'all'
        [client.out]
        dead_letter.enabled = true
        retry.max_attempts = 1
        breaker.enabled = false",
    );
    let policies = policies.on_event(events.listener());
    let store = policies.store().unwrap();
    // This opens the store, so that the first requests do not all wait for it.
    store.list(&Filter::new(), None, 1).await.unwrap();
    let drain = policies.drain();

    let released = watch::Sender::new(false);
    let [handler, failing_peer, recovered_peer] =
        [200, 500, 200].map(|status| Worker::new(status, &released, &mut random));
    let server = policies.server("api").unwrap().layer(handler.service());
    let layer = policies.client("out").unwrap();
    let client = layer.layer(failing_peer.service());
    let redrive = layer.redrive(layer.layer(recovered_peer.service())).unwrap();
    let _redrive = redrive.concurrency(4).interval(ms(2)).spawn();

    let mut callers = JoinSet::new();
    let begins_at = random.usize(..REQUESTS * 2);
    for number in 0..REQUESTS {
        if number == begins_at {
            drain.begin();
        }
        if random.bool() {
            let call = server.clone().oneshot(keyed_post(number));
            callers.spawn(async { drop(call.await) });
        } else {
            let call =
                client.clone().oneshot(request(Method::PUT, &format!("http://peer/{number}"), number.to_string()));
            callers.spawn(async { drop(call.await) });
        }
        sleep(ms(random.u64(..3))).await;
    }

    // Work that was held before the drain is certain to overrun it.
    let held = [&handler, &failing_peer, &recovered_peer].map(|worker| worker.seen().held);
    let report = drain.finish(ms(random.u64(..20))).await;
    let reported = [report.keyed_requests, report.dead_letters, report.deliveries];
    assert!(held.iter().zip(&reported).all(|(held, reported)| held <= reported), "seed {seed}: {held:?} {report:?}");
    let overruns = events.count(|kind| matches!(kind, EventKind::DrainOverrun { .. }));
    assert_eq!(overruns, reported.iter().sum::<usize>(), "seed {seed}");

    // Every caller leaves, so that only the drain waits for the work that is left.
    callers.shutdown().await;
    released.send_replace(true);
    let last_report = timeout(secs(20), drain.finish(secs(3600))).await;
    let last_report = last_report.unwrap_or_else(|_| panic!("seed {seed}: the drain missed the end of the work"));
    assert!(last_report.is_complete(), "seed {seed}: {last_report:?}");

    let [handled, sent, delivered] = [&handler, &failing_peer, &recovered_peer].map(Worker::seen);
    assert_eq!(handled.started.len(), handled.ended.len(), "seed {seed}: a handler outlasted the drain");
    assert_eq!(delivered.started.len(), delivered.ended.len(), "seed {seed}: a delivery outlasted the drain");
    let letters = store.list(&Filter::new(), None, REQUESTS as u32).await.unwrap();
    let stored: Vec<usize> =
        letters.iter().map(|letter| str::from_utf8(letter.body()).unwrap().parse().unwrap()).collect();
    for number in &sent.started {
        let copies = stored.iter().chain(&delivered.ended).filter(|&other| other == number).count();
        assert_eq!(copies, 1, "seed {seed}: request {number} must be either stored or delivered");
    }
    for &number in &handled.ended {
        let response = server.clone().oneshot(keyed_post(number)).await.unwrap();
        assert!(response.headers().contains_key("idempotent-replayed"), "seed {seed}: {number} got {response:?}");
    }
    sleep(ms(10)).await;
    assert_eq!(
        [handler.seen(), recovered_peer.seen()],
        [handled, delivered],
        "seed {seed}: work began after the drain"
    );
    report
}

#[tokio::test]
async fn every_piece_of_work_is_finished_or_reported() {
    let mut reports = Vec::new();
    for seed in seeds(20) {
        reports.push(run(seed).await);
    }
    assert!(reports.iter().any(|report| report.keyed_requests > 0));
    assert!(reports.iter().any(|report| report.dead_letters > 0));
    assert!(reports.iter().any(|report| report.deliveries > 0));
}
