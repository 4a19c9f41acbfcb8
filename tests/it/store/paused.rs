//! The store in memory, on a paused clock. Times are compared exactly, since none may pass during a query.

use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use http::{Method, Request, Response};
use seawall::dead_letter::{Filter, Letter, Redrive, Status, Transaction};
use seawall::event::{Event, EventKind};
use seawall::{Body, BoxError, ClientLayer, Receipt, Store, StoreErrorKind};
use tokio::runtime::Handle;
use tokio::time::{Instant, advance, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

const HOUR: Duration = secs(3600);
const DAY: Duration = secs(24 * 3600);
const THREE_DAYS: &str = "dead_letter.max_age = '3d'\ndead_letter.redrive.delays = ['5s', '5m', '30m', '2h']";

/// A client policy with one attempt for each call, and a peer that answers by the time since the start.
struct Client {
    layer: ClientLayer,
    store: Store,
    peer: BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>,
    /// When each request arrived.
    arrivals: Log<Duration>,
    events: Log<Event>,
}

impl Client {
    fn new(toml: &str, status_at: fn(Duration) -> u16) -> Self {
        let usual = "dead_letter.enabled = true\nretry.max_attempts = 1";
        let policies = policies(&format!("store.url = 'sqlite::memory:'\n[client.test]\n{usual}\n{toml}"));
        let events = Log::new();
        let layer = policies.client("test").unwrap().on_event(events.listener());
        let start = Instant::now();
        let arrivals = Log::new();
        let log = arrivals.clone();
        let peer = BoxCloneSyncService::new(service_fn(move |_| {
            log.push(start.elapsed());
            std::future::ready(Ok(response(status_at(start.elapsed()))))
        }));
        Self { layer, store: policies.store().unwrap(), peer, arrivals, events }
    }

    async fn call(&self) -> Response<Body> {
        self.layer.layer(self.peer.clone()).oneshot(put()).await.unwrap()
    }

    fn redrive(&self) -> Redrive<Request<Body>> {
        self.layer.redrive(self.layer.layer(self.peer.clone())).unwrap()
    }

    async fn letters(&self) -> Vec<Letter> {
        self.store.list(&Filter::new(), None, 1000).await.unwrap()
    }

    fn store_failures(&self) -> usize {
        self.events.count(|kind| matches!(kind, EventKind::StoreFailed { .. }))
    }
}

fn put() -> Request<Body> {
    request(Method::PUT, "http://customer/hooks", "")
}

fn response(status: u16) -> Response<Body> {
    Response::builder().status(status).body(Body::empty()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn no_time_passes_while_the_store_opens_and_answers() {
    let start = Instant::now();
    let before = SystemTime::now();
    let client = Client::new("", |_| 200);
    let after = SystemTime::now();
    for _ in 0..200 {
        client.layer.enqueue(put()).await.unwrap();
    }
    let letters = client.letters().await;
    assert!((before - ms(1)..=after).contains(&letters[0].created_at()));
    assert_eq!(letters[0].created_at(), letters[199].created_at());
    assert_eq!(client.redrive().run().await.unwrap().delivered, 200);
    assert_eq!((start.elapsed(), client.store_failures()), (Duration::ZERO, 0));
}

#[tokio::test(start_paused = true)]
async fn one_pass_sends_a_delayed_record_from_the_moment_that_it_is_due() {
    let client = Client::new("", |_| 200);
    client.layer.enqueue(put()).delay(6 * HOUR).await.unwrap();
    let stored_at = client.letters().await[0].created_at();
    client.layer.enqueue(put()).not_before(stored_at + 400 * DAY).await.unwrap();

    for wait in [6 * HOUR, 400 * DAY - 6 * HOUR] {
        advance(wait - ms(1)).await;
        assert_eq!(client.redrive().run().await.unwrap().delivered, 0);
        sleep(ms(1)).await;
        assert_eq!(client.redrive().run().await.unwrap().delivered, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_redrive_keeps_to_its_schedule_until_the_peer_is_back() {
    let client = Client::new(THREE_DAYS, |time| if time < 2 * DAY { 500 } else { 200 });
    let task = client.redrive().spawn();
    client.layer.enqueue(put()).delay(6 * HOUR).await.unwrap();
    sleep(3 * DAY).await;

    let arrivals = client.arrivals.all();
    assert_eq!(arrivals[0], 6 * HOUR);
    let delays = [secs(5), secs(300), secs(1800)].into_iter().chain(std::iter::repeat(2 * HOUR));
    for (pair, delay) in arrivals.windows(2).zip(delays) {
        assert!((delay..=delay * 6 / 5 + ms(1)).contains(&(pair[1] - pair[0])), "{pair:?} for {delay:?}");
    }
    let report = task.stop(secs(1)).await;
    assert_eq!((report.delivered, report.failed as usize), (1, arrivals.len() - 1));
    assert_eq!((client.letters().await.len(), client.store_failures()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_kept_and_parked_after_three_days_with_the_times_of_its_attempts() {
    let client = Client::new(THREE_DAYS, |_| 500);
    let _task = client.redrive().spawn();
    sleep(DAY).await;
    assert!(matches!(Receipt::of(client.call().await.extensions()), Some(Ok(_))));
    sleep(3 * DAY - ms(1)).await;
    assert_eq!(client.letters().await[0].status(), Status::Pending);
    sleep(ms(2)).await;

    let letter = &client.letters().await[0];
    assert_eq!((letter.status(), client.store_failures()), (Status::Parked, 0));
    let attempts = letter.attempts().iter().map(|attempt| attempt.at.duration_since(letter.created_at()).unwrap());
    assert_eq!(Vec::from_iter(attempts.map(|age| DAY + age)), client.arrivals.all());
    assert_eq!(client.arrivals.all().last(), Some(&(4 * DAY)));
}

#[tokio::test(start_paused = true)]
async fn an_idle_redrive_does_not_wake_every_second() {
    let client = Client::new("", |_| 200);
    let _task = client.redrive().spawn();
    client.layer.enqueue(put()).delay(10 * DAY).await.unwrap();
    let parks = || Handle::current().metrics().worker_park_count(0);
    let before = parks();
    sleep(DAY).await;
    assert!(parks() - before < 2000, "{} times", parks() - before);
}

#[tokio::test(start_paused = true)]
async fn an_idle_redrive_finds_a_failed_call_or_a_requeued_record_at_its_next_poll() {
    let client = Client::new("dead_letter.max_redrives = 1", |_| 500);
    let _task = client.redrive().interval(HOUR).spawn();
    sleep(DAY + secs(10)).await;
    client.call().await;
    // An enqueue in another store is no reason to look sooner.
    Client::new("", |_| 200).layer.enqueue(put()).await.unwrap();
    sleep(DAY).await;
    assert_eq!(client.store.requeue(&Filter::new()).await.unwrap().requeued, 1);
    sleep(DAY).await;
    assert_eq!(client.arrivals.all(), [DAY + secs(10), DAY + HOUR, 2 * DAY + HOUR]);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_finds_a_record_that_has_grown_old_enough_for_its_filter() {
    let client = Client::new("", |_| 200);
    client.layer.enqueue(put()).await.unwrap();
    let _task = client.redrive().filter(Filter::new().older_than(secs(30))).spawn();
    sleep(secs(40)).await;
    assert_eq!(client.arrivals.all(), [secs(30)]);
}

#[tokio::test(start_paused = true)]
async fn moving_the_clock_by_hand_times_nothing_out() {
    let client = Client::new(THREE_DAYS, |_| 500);
    let _task = client.redrive().spawn();
    client.layer.enqueue(put()).await.unwrap();
    for _ in 0..200 {
        advance(HOUR).await;
    }
    assert_eq!((client.letters().await[0].status(), client.store_failures()), (Status::Parked, 0));
}

#[test]
fn the_same_seed_gives_the_same_schedule() {
    let arrivals = |seed| {
        paused_runtime().block_on(async {
            seawall::seed_jitter(seed);
            let client = Client::new(THREE_DAYS, |_| 500);
            let _task = client.redrive().concurrency(4).spawn();
            for _ in 0..4 {
                client.call().await;
            }
            sleep(6 * HOUR).await;
            client.arrivals.all()
        })
    };
    assert_eq!(arrivals(1), arrivals(1));
    assert_ne!(arrivals(1), arrivals(2));
}

#[tokio::test(start_paused = true)]
async fn dropped_futures_and_a_failed_batch_leave_the_store_and_the_clock_working() {
    let client = Client::new("", |_| 200);
    let hangs = client.layer.layer(service_fn(|_| std::future::pending::<Result<Response<Body>, BoxError>>()));
    assert!(timeout(secs(1), hangs.oneshot(put())).await.is_err());
    assert!(client.layer.enqueue(put()).into_future().now_or_never().is_none());
    let transaction = Transaction::new().with(client.layer.enqueue(put())).with(client.layer.withdraw("unknown"));
    assert_eq!(transaction.commit().await.unwrap_err().kind(), StoreErrorKind::TooLate);

    sleep(HOUR).await;
    assert_eq!((client.redrive().run().await.unwrap().delivered, client.store_failures()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_queries_lets_other_tasks_run() {
    let client = Client::new("", |_| 200);
    client.layer.enqueue(put()).await.unwrap();
    let _task = client.redrive().spawn();
    for _ in 0..5000 {
        if client.store.count(&Filter::new()).await.unwrap() == 0 {
            return;
        }
    }
    panic!("the redrive got no turn");
}

#[tokio::test(start_paused = true)]
async fn the_gauges_follow_writes_and_time() {
    let metrics = capture_metrics();
    let client = Client::new("", |_| 200);
    sleep(HOUR + secs(30)).await;
    client.layer.enqueue(put()).await.unwrap();
    sleep(secs(1)).await;
    assert_mentions(metrics.render(), &[r#"seawall_dead_letters{policy="test",status="pending"} 1"#]);
    sleep(2 * HOUR).await;
    assert_mentions(metrics.render(), &[r#"seawall_dead_letter_oldest_age_seconds{policy="test"} 7200"#]);
}

/// Posts one key to a handler that takes `handling`. Yields the status, and whether it was replayed.
fn keyed_server(toml: &str, handling: Duration) -> impl AsyncFn() -> (u16, bool) {
    let toml = format!("store.url = 'sqlite::memory:'\n[server.test]\nidempotency.caller = 'all'\n{toml}");
    let server = policies(&toml).server("test").unwrap().layer(service_fn(move |_: Request<Body>| async move {
        sleep(handling).await;
        Ok::<_, BoxError>(response(201))
    }));
    async move || {
        let post = with_header(request(Method::POST, "/orders", ""), "idempotency-key", "k");
        let response = server.clone().oneshot(post).await.unwrap();
        (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_replayed_until_it_expires() {
    let post = keyed_server("", Duration::ZERO);
    assert_eq!(post().await, (201, false));
    sleep(DAY - ms(1)).await;
    assert_eq!(post().await, (201, true));
    sleep(ms(1)).await;
    assert_eq!(post().await, (201, false));
}

#[tokio::test(start_paused = true)]
async fn a_key_is_leased_while_its_handler_runs_and_keeps_a_timeout_until_it_expires() {
    let post = keyed_server("idempotency.lease = '40s'\ntimeout.total = '105s'", HOUR);
    let duplicate = async {
        sleep(secs(95)).await;
        post().await
    };
    assert_eq!(tokio::join!(post(), duplicate), ((504, false), (409, false)));
    sleep(DAY - ms(1)).await;
    assert_eq!(post().await, (504, true));
    sleep(ms(1)).await;
    assert_eq!(post().await, (504, false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_also_works_on_several_threads_in_real_time() {
    let client = Client::new("", |_| 200);
    let _task = client.redrive().interval(ms(5)).spawn();
    let enqueues = (0..50).map(|_| tokio::spawn(client.layer.enqueue(put()).delay(ms(30)).into_future()));
    for enqueued in futures_util::future::join_all(enqueues).await {
        enqueued.unwrap().unwrap();
    }
    until(async || client.letters().await.is_empty()).await;
    assert_eq!(client.arrivals.len(), 50);
    assert!(client.arrivals.all()[0] >= ms(30));
}
