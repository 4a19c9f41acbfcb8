//! The order in which queues serve and shed, under random arrivals, drops and reloads.
//!
//! Nothing but the queue holds a call back here, so what is seen from outside shows exactly when each call waited.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use http::{Method, Request, Response};
use seawall::{Body, CallOptions, Policies, Settings};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use super::{PRIORITIES, seeds};
use crate::support::*;

const TOTAL: Duration = ms(600);
/// The workers behind the overloaded server's handler.
const WORKERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Queue {
    Client,
    Batch,
    Server,
    /// The limit that a server finds for itself.
    Overload,
}

impl Queue {
    fn settings(self, random: &mut Rng) -> Settings {
        let bulkhead =
            format!("bulkhead = {{ max_concurrent = {}, max_queue = {} }}", random.u32(1..=4), random.u32(1..=12));
        // A retry has no back-off, so it queues again as soon as its attempt has ended.
        let client = "[client.test]
            retry = { base_delay = '0s', budget.enabled = false }
            breaker.enabled = false
            throttling.enabled = false";
        let server = "[server.test]\npriority.header = 'x-priority'";
        let text = match self {
            Self::Client => format!("{client}\n{bulkhead}"),
            Self::Batch => format!("{client}\n{bulkhead}\nbatch = true"),
            Self::Server => format!("{server}\n{bulkhead}\noverload.enabled = false"),
            Self::Overload => server.to_owned(),
        };
        Settings::from_toml(&format!("{text}\ntimeout.total = '{TOTAL:?}'")).unwrap()
    }

    /// The longest time between two calls, in milliseconds. An overload shows only against an earlier calm.
    fn longest_gap(self, number: usize) -> u64 {
        match (self, number) {
            (Self::Overload, ..100) => 60,
            (Self::Overload, _) => 6,
            _ => 30,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Served,
    /// It found the queue full, or lost its place.
    Shed,
    Left,
}

#[derive(Clone, Debug)]
struct Wait {
    /// 0 is the highest priority.
    rank: usize,
    time: Range<Instant>,
    ending: Ending,
}

impl Wait {
    /// What happens within one instant has no order that could be checked.
    fn spans(&self, time: Instant) -> bool {
        self.time.start < time && time < self.time.end
    }
}

/// Notes the waits of one call.
struct Recorder {
    rank: usize,
    waiting_since: Mutex<Option<Instant>>,
    waits: Log<Wait>,
}

impl Recorder {
    fn begin(&self) {
        *self.waiting_since.lock().unwrap() = Some(Instant::now());
    }

    fn end(&self, ending: Ending) {
        if let Some(since) = self.waiting_since.lock().unwrap().take() {
            self.waits.push(Wait { rank: self.rank, time: since..Instant::now(), ending });
        }
    }
}

fn call(
    queue: Queue,
    policies: &Policies,
    workers: &Arc<Semaphore>,
    waits: &Log<Wait>,
    random: &mut Rng,
) -> impl Future<Output = ()> + use<> {
    let rank = random.usize(..PRIORITIES.len());
    let (priority, name) = PRIORITIES[rank];
    let request = with_header(request(Method::PUT, "http://peer/", ""), "x-priority", name);
    let request = with_options(request, CallOptions::new().priority(priority));
    let patience = if random.u8(..5) == 0 { ms(random.u64(..200)) } else { secs(3600) };
    let work = ms(random.u64(20..60));
    let status = if queue != Queue::Overload && random.u8(..8) == 0 { 500 } else { 200 };

    let recorder = Arc::new(Recorder { rank, waiting_since: Mutex::new(None), waits: waits.clone() });
    let shared = (Arc::clone(&recorder), Arc::clone(workers));
    let inner = service_fn(move |_: Request<Body>| {
        let (recorder, workers) = shared.clone();
        async move {
            recorder.end(Ending::Served);
            let _worker = workers.acquire().await.unwrap();
            sleep(work).await;
            // If no retry follows, this wait ends in the same instant.
            recorder.begin();
            Response::builder().status(status).body(Body::empty())
        }
    });
    let policies = policies.clone();
    async move {
        let started = Instant::now();
        recorder.begin();
        let is_refused = async {
            if matches!(queue, Queue::Client | Queue::Batch) {
                let result = policies.client("test").unwrap().layer(inner).oneshot(request).await;
                result.is_err_and(|error| error.is_refusal())
            } else {
                policies.server("test").unwrap().layer(inner).oneshot(request).await.unwrap().status() == 503
            }
        };
        let is_refused = timeout(patience, is_refused).await.unwrap_or(false);
        let has_time_left = queue == Queue::Batch || started.elapsed() < TOTAL;
        recorder.end(if is_refused && has_time_left { Ending::Shed } else { Ending::Left });
    }
}

async fn run(queue: Queue, seed: u64) -> Vec<Wait> {
    seawall::seed_jitter(seed);
    let mut random = Rng::with_seed(seed);
    let policies = Policies::new(queue.settings(&mut random)).unwrap();
    let workers = Arc::new(Semaphore::new(WORKERS));
    let waits = Log::new();
    let mut calls = JoinSet::new();
    for number in 0..if queue == Queue::Overload { 800 } else { 300 } {
        calls.spawn(call(queue, &policies, &workers, &waits, &mut random));
        if random.u8(..50) == 0 {
            policies.apply(queue.settings(&mut random)).unwrap();
        }
        sleep(ms(random.u64(..=queue.longest_gap(number)))).await;
    }
    calls.join_all().await;

    let snapshot = policies.snapshot();
    let origins = snapshot.client.values().flat_map(|client| client.origins.values());
    let bulkheads =
        origins.map(|origin| &origin.bulkhead).chain(snapshot.server.values().map(|server| &server.bulkhead));
    for bulkhead in bulkheads {
        assert_eq!((bulkhead.running, bulkhead.queued), (0, 0), "seed {seed}");
    }
    for overload in snapshot.server.values().flat_map(|server| &server.overload) {
        assert_eq!((overload.running, overload.queued), (0, 0), "seed {seed}");
    }
    waits.all()
}

/// Returns how often, in the average run, a call went ahead of a lower one that had come before it.
fn check_order(queue: Queue, usual_seeds: u64) -> usize {
    let mut overtakes = 0;
    for seed in seeds(usual_seeds) {
        let waits = paused_runtime().block_on(run(queue, seed));
        for wait in waits.iter().filter(|wait| wait.ending != Ending::Left) {
            for other in waits.iter().filter(|other| other.spans(wait.time.end)) {
                let came_first = other.time.start < wait.time.start;
                // Under overload the newest may go first, and each priority is shed after a wait of its own.
                let is_in_order = match (wait.ending, queue) {
                    (Ending::Served, Queue::Overload) => other.rank >= wait.rank,
                    (Ending::Served, _) => other.rank > wait.rank || (other.rank == wait.rank && !came_first),
                    (_, Queue::Overload) => true,
                    _ => other.rank <= wait.rank,
                };
                assert!(is_in_order, "seed {seed}: {wait:?} ended during {other:?}");
                overtakes += usize::from(wait.ending == Ending::Served && other.rank > wait.rank && came_first);
            }
        }
    }
    let average = overtakes / seeds(usual_seeds).count();
    println!("{queue:?}: {average} overtakes");
    average
}

#[test]
fn a_clients_queue_serves_the_highest_first_and_sheds_the_lowest_first() {
    assert!(check_order(Queue::Client, 6) > 50);
    assert!(check_order(Queue::Batch, 6) > 50);
}

#[test]
fn a_servers_queue_serves_the_highest_first_and_sheds_the_lowest_first() {
    assert!(check_order(Queue::Server, 6) > 50);
}

#[test]
fn an_overloaded_server_serves_the_highest_first() {
    assert!(check_order(Queue::Overload, 2) > 50);
}
