//! A stored PUT or DELETE never undoes a later one.

use std::sync::Arc;

use http_body_util::BodyExt;
use reqwest_middleware::ClientWithMiddleware;
use seawall::dead_letter::Status;
use seawall::event::EventKind;
use seawall::http::HttpDeadLetterConfig;
use seawall::{ClientLayer, DeadLetterLayer, ErrorKind};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt};

use super::*;

on_both_stores!(
    a_later_write_parks_a_stored_one_for_good,
    a_later_write_that_may_have_run_parks_a_stored_one,
    a_later_write_that_was_turned_down_leaves_a_stored_one,
    other_urls_tenants_and_methods_are_left_alone,
    stored_writes_to_one_url_go_out_one_by_one_in_order,
    several_redrives_deliver_all_stored_writes_to_one_url_in_order,
    a_later_record_that_is_delivered_parks_an_earlier_one,
    a_record_that_waits_for_a_stuck_store_is_superseded_too,
    a_write_waits_for_the_redrive_of_an_earlier_one,
    a_write_is_stored_behind_a_redrive_that_hangs,
    no_redrive_starts_while_a_later_write_is_in_flight,
    a_write_that_fails_after_a_later_one_succeeded_is_parked,
    a_later_write_that_is_not_stored_parks_a_stored_one,
    a_policy_that_only_enqueues_supersedes_too,
    a_write_made_while_the_store_is_stuck_parks_a_stored_one,
    a_later_write_whose_process_died_parks_a_stored_one,
    a_delayed_write_counts_from_when_it_is_due,
    a_record_of_an_earlier_release_is_superseded_too,
    a_record_of_format_3_is_superseded,
    the_standalone_layer_supersedes_too,
);

/// A server that answers with the status in the header `x-status` while it is failing, and otherwise with 200.
/// It holds back its answer to a body that begins with "slow" until `release` is called.
struct Documents {
    url: String,
    arrived: Log<String>,
    answered_ok: Log<String>,
    is_failing: Arc<std::sync::atomic::AtomicBool>,
    gate: Arc<Semaphore>,
}

impl Documents {
    async fn start() -> Self {
        let server = Self {
            url: String::new(),
            arrived: Log::new(),
            answered_ok: Log::new(),
            is_failing: Arc::new(true.into()),
            gate: Arc::new(Semaphore::new(0)),
        };
        let shared =
            (server.arrived.clone(), server.answered_ok.clone(), server.is_failing.clone(), server.gate.clone());
        let origin = raw_upstream(move |request| {
            let (arrived, answered_ok, is_failing, gate) = shared.clone();
            async move {
                let asked = request.headers().get("x-status").map(|code| code.to_str().unwrap().parse().unwrap());
                let body = String::from_utf8(request.collect().await.unwrap().to_bytes().into()).unwrap();
                arrived.push(body.clone());
                if body.starts_with("slow") {
                    gate.acquire().await.unwrap().forget();
                }
                match asked {
                    Some(code) if code != 200 && is_failing.load(std::sync::atomic::Ordering::SeqCst) => status(code),
                    _ => {
                        answered_ok.push(body);
                        status(200)
                    }
                }
            }
        });
        Self { url: origin.await + "/doc", ..server }
    }

    fn recover(&self) {
        self.is_failing.store(false, std::sync::atomic::Ordering::SeqCst);
    }

    fn release(&self) {
        self.gate.add_permits(1);
    }

    async fn wait_for(&self, arrivals: usize) {
        until(async || self.arrived.len() == arrivals).await;
    }
}

/// One process, set up as the README has it.
struct Program {
    layer: ClientLayer,
    client: ClientWithMiddleware,
}

impl Program {
    async fn start(db: &Db, toml: &str) -> Self {
        let layer = db.caller(HYPER, toml).await.layer;
        Self { client: layer.reqwest(bare_reqwest()).unwrap(), layer }
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        body: &str,
        status: u16,
    ) -> Result<reqwest::Response, seawall::Error> {
        Ok(self.client.request(method, url).header("x-status", status).body(body.to_owned()).send().await?)
    }

    async fn put(&self, url: &str, body: &str, status: u16) -> reqwest::Response {
        self.send(Method::PUT, url, body, status).await.unwrap()
    }

    fn redrive(&self) -> Redrive<Request<Body>> {
        self.layer.redrive_reqwest(self.client.clone()).unwrap()
    }

    async fn delivered(&self) -> u64 {
        self.redrive().run().await.unwrap().delivered
    }
}

async fn superseded(db: &Db) -> Vec<String> {
    let is_superseded = |letter: &Letter| {
        letter.status() == Status::Parked && letter.attempts().iter().any(|tried| tried.outcome.contains("superseded"))
    };
    let letters = db.letters().await.into_iter().filter(is_superseded);
    letters.map(|letter| String::from_utf8_lossy(letter.body()).into_owned()).collect()
}

async fn a_later_write_parks_a_stored_one_for_good(db: Db) {
    let server = Documents::start().await;
    Program::start(&db, "").await.put(&server.url, "v1", 503).await;
    let restarted = Program::start(&db, "").await;
    let events = Log::new();
    let _listening = restarted.layer.clone().on_event(events.listener());
    restarted.put(&server.url, "v2", 200).await;
    server.recover();

    assert_eq!(restarted.delivered().await, 0);
    assert_eq!(superseded(&db).await, ["v1"]);
    assert_eq!(
        events.count(|kind| matches!(kind, EventKind::Parked { outcome, .. } if outcome.contains("superseded"))),
        1
    );
    assert_mentions(seawall(&["dlq", "list", "--store", &db.url]).await.out, &["superseded"]);

    let moved = Db::sqlite();
    let export = scratch(seawall(&["dlq", "export", "--store", &db.url]).await.out);
    seawall(&["dlq", "import", &export.path, "--store", &moved.url]).await;
    for db in [&db, &moved] {
        assert_eq!(db.open().await.requeue(&Filter::new()).await.unwrap().requeued, 0);
        seawall(&["dlq", "redrive", "--status", "parked", "--force", "--store", &db.url]).await;
    }
    assert_eq!(server.answered_ok.all(), ["v2"]);

    let by_id = restarted.redrive().filter(Filter::new().id(db.letters().await[0].id()));
    assert_eq!(by_id.run().await.unwrap().delivered, 0);
    assert_eq!(by_id.force(true).run().await.unwrap().delivered, 1);
}

async fn a_later_write_that_may_have_run_parks_a_stored_one(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    let other_url = format!("{}/other", server.url);
    program.send(Method::DELETE, &server.url, "delete", 503).await.unwrap();
    program.put(&server.url, "v2", 502).await;
    // Its caller takes the document to be gone, so the stored PUT must not bring it back.
    program.put(&other_url, "create", 503).await;
    program.send(Method::DELETE, &other_url, "", 404).await.unwrap();
    server.recover();

    program.delivered().await;
    assert_eq!(server.answered_ok.all(), ["v2"]);
    assert_eq!(superseded(&db).await, ["delete", "create"]);
}

async fn a_later_write_that_was_turned_down_leaves_a_stored_one(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.put(&server.url, "v1", 503).await;
    program.put(&server.url, "invalid", 422).await;
    server.recover();
    assert_eq!(program.delivered().await, 1);
}

async fn other_urls_tenants_and_methods_are_left_alone(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.put(&server.url, "v1", 503).await;
    program.put(&format!("{}?part=2", server.url), "", 200).await;
    program.send(Method::POST, &server.url, "", 200).await.unwrap();
    program.client.put(&server.url).with_extension(CallOptions::new().tenant("acme")).send().await.unwrap();
    server.recover();
    assert_eq!(program.delivered().await, 1);
}

async fn stored_writes_to_one_url_go_out_one_by_one_in_order(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "dead_letter.redrive.per_origin = 8").await;
    program.put(&server.url, "v1", 503).await;
    program.layer.enqueue(request(Method::PUT, &server.url, "slow v2")).await.unwrap();
    program.put(&server.url, "v3", 503).await;
    server.recover();

    let other_process = async {
        until(async || server.arrived.all().contains(&"slow v2".into())).await;
        assert_eq!(Program::start(&db, "").await.delivered().await, 0);
        server.release();
    };
    tokio::join!(program.delivered(), other_process);
    assert_eq!(server.answered_ok.all(), ["v1", "slow v2", "v3"]);
}

async fn several_redrives_deliver_all_stored_writes_to_one_url_in_order(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    let versions = Vec::from_iter((0..30).map(|n| format!("v{n}")));
    for version in &versions {
        program.layer.enqueue(request(Method::PUT, &server.url, version.clone())).await.unwrap();
    }
    let mut workers = Vec::new();
    for _ in 0..3 {
        workers.push(Program::start(&db, "").await.redrive().concurrency(4).interval(ms(20)));
    }
    let _tasks = Vec::from_iter(workers.into_iter().map(Redrive::spawn));
    until(async || server.answered_ok.all().last() == versions.last()).await;
    assert_eq!(server.answered_ok.all(), versions);
}

async fn a_record_that_waits_for_a_stuck_store_is_superseded_too(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "dead_letter.store_timeout = '1s'").await;
    let lock = db.lock().await;
    program.put(&server.url, "v1", 503).await;
    program.put(&server.url, "v2", 200).await;
    drop(lock);
    until(async || superseded(&db).await == ["v1"]).await;
}

async fn a_later_record_that_is_delivered_parks_an_earlier_one(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.put(&server.url, "v1", 503).await;
    program.layer.enqueue(request(Method::PUT, &server.url.replace("http", "HTTP"), "v2")).await.unwrap();
    assert_eq!(program.delivered().await, 1);
    server.recover();
    assert_eq!(program.delivered().await, 0);
    assert_eq!(superseded(&db).await, ["v1"]);
}

async fn a_write_waits_for_the_redrive_of_an_earlier_one(db: Db) {
    let server = Documents::start().await;
    let worker = Program::start(&db, "").await;
    let program = Program::start(&db, "dead_letter.store_timeout = '20s'").await;
    worker.layer.enqueue(request(Method::PUT, &server.url, "slow v1")).await.unwrap();
    let _task = worker.redrive().spawn();
    server.wait_for(1).await;
    let release = async {
        tokio::time::sleep(ms(500)).await;
        server.release();
    };
    tokio::join!(program.put(&server.url, "v2", 200), release);
    until(async || server.answered_ok.len() == 2).await;
    assert_eq!(server.answered_ok.all(), ["slow v1", "v2"]);
}

async fn a_write_is_stored_behind_a_redrive_that_hangs(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "dead_letter.store_timeout = '2s'").await;
    program.layer.enqueue(request(Method::PUT, &server.url, "slow v1")).await.unwrap();
    let _task = program.redrive().spawn();
    server.wait_for(1).await;
    let refused = program.send(Method::PUT, &server.url, "v2", 200).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Backlog);
    assert!(refused.receipt().unwrap().is_ok());
    server.release();
    until(async || server.answered_ok.len() == 2).await;
    assert_eq!(server.answered_ok.all(), ["slow v1", "v2"]);
}

async fn no_redrive_starts_while_a_later_write_is_in_flight(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.put(&server.url, "v1", 503).await;
    server.recover();
    let worker = async {
        server.wait_for(2).await;
        assert_eq!(Program::start(&db, "").await.delivered().await, 0);
        server.release();
    };
    tokio::join!(program.put(&server.url, "slow v2", 200), worker);
    assert_eq!(superseded(&db).await, ["v1"]);
}

async fn a_write_that_fails_after_a_later_one_succeeded_is_parked(db: Db) {
    for write_ahead in [true, false] {
        let server = Documents::start().await;
        let program = Program::start(&db, &format!("dead_letter.write_ahead = {write_ahead}")).await;
        let later = async {
            server.wait_for(1).await;
            program.put(&server.url, "v2", 200).await;
            server.release();
        };
        let (failed, ()) = tokio::join!(program.put(&server.url, "slow v1", 503), later);
        assert!(Receipt::of(failed.extensions()).unwrap().unwrap().is_parked());
    }
    assert_eq!(superseded(&db).await, ["slow v1"; 2]);
}

async fn a_later_write_that_is_not_stored_parks_a_stored_one(db: Db) {
    let settings = ["dead_letter.max_body = '4B'", "dead_letter.write_ahead = false", "dead_letter.methods = ['POST']"];
    for toml in settings {
        let server = Documents::start().await;
        let program = Program::start(&db, toml).await;
        program.layer.enqueue(request(Method::PUT, &server.url, "v1")).await.unwrap();
        program.put(&server.url, "a long v2", 200).await;
        assert_eq!(program.delivered().await, 0, "{toml}");
    }
    assert_eq!(superseded(&db).await, ["v1"; 3]);
}

async fn a_policy_that_only_enqueues_supersedes_too(db: Db) {
    let server = Documents::start().await;
    let layer = db.policies("[client.test]").await.client("test").unwrap();
    let program = Program { client: layer.reqwest(bare_reqwest()).unwrap(), layer };
    program.layer.enqueue(request(Method::PUT, &server.url, "v1")).await.unwrap();
    program.put(&server.url, "v2", 200).await;
    assert_eq!(program.delivered().await, 0);
    assert_eq!(superseded(&db).await, ["v1"]);
}

async fn a_write_made_while_the_store_is_stuck_parks_a_stored_one(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "dead_letter.store_timeout = '1s'").await;
    program.put(&server.url, "v1", 503).await;
    let lock = db.lock().await;
    program.put(&format!("{}/other", server.url), "", 200).await;
    program.put(&server.url, "v2", 200).await;
    server.recover();
    drop(lock);
    program.delivered().await;
    assert_eq!(server.answered_ok.all(), ["", "v2"]);
    until(async || superseded(&db).await == ["v1"]).await;
}

async fn a_later_write_whose_process_died_parks_a_stored_one(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.put(&server.url, "v1", 503).await;
    program.put(&server.url, "v2", 503).await;
    // This is what a process leaves that is killed during its call.
    let killed =
        "UPDATE seawall_letters SET in_flight = 1, leased_until = created_at, attempts = '[]' WHERE position = 2";
    assert_eq!(db.raw().await.run(killed).await, 1);
    server.recover();
    program.delivered().await;
    assert_eq!(server.answered_ok.all(), ["v2"]);
    assert_eq!(superseded(&db).await, ["v1"]);
}

/// A compensation is enqueued before the step that it is meant to undo.
async fn a_delayed_write_counts_from_when_it_is_due(db: Db) {
    let server = Documents::start().await;
    let program = Program::start(&db, "").await;
    program.layer.enqueue(request(Method::DELETE, &server.url, "cancel")).delay(secs(600)).await.unwrap();
    program.put(&server.url, "reserve", 200).await;
    jump(secs(601)).await;
    assert_eq!(program.delivered().await, 1);

    program.layer.enqueue(request(Method::PUT, &server.url, "v1")).delay(secs(600)).await.unwrap();
    jump(secs(601)).await;
    program.put(&server.url, "v2", 200).await;
    assert_eq!(superseded(&db).await, ["v1"]);
}

/// The fixture has two PUTs to `/orders/1`. One is delayed until the year 2200, and one is parked.
async fn a_record_of_an_earlier_release_is_superseded_too(db: Db) {
    super::schema::load_fixture(&db, 2).await;
    let shop = Documents::start().await;
    let layer = db.caller(HYPER, "").await.layer;
    let client = layer.reqwest(bare_reqwest().proxy(reqwest::Proxy::http(&shop.url).unwrap())).unwrap();
    client.put("http://shop.invalid/orders/1").send().await.unwrap();
    let [delayed, parked] = &db.letters().await[..] else { panic!() };
    assert_eq!(delayed.status(), Status::Pending);
    assert_eq!(superseded(&db).await, [String::from_utf8_lossy(parked.body())]);
}

/// The fixture has a pending PUT of the tenant `acme` to `/orders/1`, and one that is superseded.
async fn a_record_of_format_3_is_superseded(db: Db) {
    super::schema::load_fixture(&db, 3).await;
    assert_eq!(superseded(&db).await, ["superseded"]);
    let shop = Documents::start().await;
    let layer = db.caller(HYPER, "").await.layer;
    let client = layer.reqwest(bare_reqwest().proxy(reqwest::Proxy::http(&shop.url).unwrap())).unwrap();
    let put = client.put("http://shop.invalid/orders/1?a=1").with_extension(CallOptions::new().tenant("acme"));
    put.send().await.unwrap();
    assert_eq!(superseded(&db).await, ["pending", "superseded"]);
}

async fn the_standalone_layer_supersedes_too(db: Db) {
    let server = Documents::start().await;
    let layer = DeadLetterLayer::for_http(db.open().await.queue("test"), HttpDeadLetterConfig::default()).unwrap();
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http();
    for (body, status) in [("v1", "503"), ("v2", "200")] {
        let put = with_header(request(Method::PUT, &server.url, body), "x-status", status);
        layer.layer(client.clone()).oneshot(put).await.unwrap();
    }
    server.recover();
    assert_eq!(layer.redrive(client).run().await.unwrap().delivered, 0);
    assert_eq!(superseded(&db).await, ["v1"]);
}
