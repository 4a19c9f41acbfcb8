//! Storing requests without sending them, and taking them back.

use std::time::SystemTime;

use futures_util::future::join_all;
use seawall::dead_letter::{Status, Transaction};
use seawall::event::EventKind;

use super::*;

on_both_stores!(
    an_enqueued_request_is_sent_only_by_a_redrive_and_not_before_its_time,
    a_key_makes_enqueueing_twice_harmless_until_it_expires,
    a_keyless_post_that_may_have_run_is_parked_unless_it_is_repeatable,
    only_a_record_that_has_never_run_can_be_withdrawn,
    a_batch_commits_whole_or_not_at_all,
    a_withdrawal_and_a_delivery_never_both_succeed,
    an_enqueue_wakes_a_redrive_in_the_same_process,
    a_redrive_finds_what_another_process_has_stored,
);

fn put(url: &str, body: &str) -> Request<Body> {
    request(Method::PUT, url, body.to_owned())
}

async fn an_enqueued_request_is_sent_only_by_a_redrive_and_not_before_its_time(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "").await;
    let layer = &client.layer;
    let now = layer.enqueue(with_header(request(Method::GET, &server.url, "now"), "authorization", "SECRET")).await;
    layer.enqueue(put(&server.url, "delayed")).delay(secs(600)).await.unwrap();
    layer.enqueue(put(&server.url, "timed")).not_before(SystemTime::now() + secs(1200)).await.unwrap();
    layer.enqueue(put(&server.url, "past")).not_before(SystemTime::now() - secs(1)).await.unwrap();
    layer.enqueue(put(&server.url, "never")).delay(std::time::Duration::MAX).await.unwrap();
    let letters = db.letters().await;
    assert_eq!((letters[0].id(), server.seen.len()), (now.unwrap().id(), 0));
    assert!(letters[0].request().unwrap().headers().is_empty());

    for (wait, sent) in [(0, 2), (500, 2), (101, 3), (600, 4)] {
        jump(secs(wait)).await;
        redrive(&client).force(true).run().await.unwrap();
        redrive(&client).filter(Filter::new().id(letters[2].id())).run().await.unwrap();
        assert_eq!(server.bodies(), ["now", "past", "delayed", "timed"][..sent]);
    }
}

async fn a_key_makes_enqueueing_twice_harmless_until_it_expires(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "").await;
    let enqueue =
        async |key: &str| client.layer.enqueue(put(&server.url, "")).dedup_key(key, secs(3600)).await.unwrap();
    let all = join_all((0..20).map(|_| enqueue("order-1"))).await;
    assert_eq!(all.iter().filter(|enqueued| !enqueued.is_duplicate()).count(), 1);
    assert!(all.iter().all(|enqueued| enqueued.id() == all[0].id()));
    assert_eq!(redrive(&client).run().await.unwrap().delivered, 1);

    assert_eq!((enqueue("order-1").await.id(), db.letters().await.len()), (all[0].id(), 0));
    let long = "k".repeat(600);
    assert!(!enqueue(&format!("{long}1")).await.is_duplicate());
    assert!(!enqueue(&format!("{long}2")).await.is_duplicate());
    jump(secs(3601)).await;
    assert!(!enqueue("order-1").await.is_duplicate());
}

async fn a_keyless_post_that_may_have_run_is_parked_unless_it_is_repeatable(db: Db) {
    let server = upstream(|_, seen| if seen.body == "killed" { Act::Stall } else { status(500) }).await;
    let events = Log::new();
    let client = HYPER.with(db.caller(HYPER, "").await.layer.on_event(events.listener()));
    let post = |body: &'static str| request(Method::POST, &server.url, body);
    client.layer.enqueue(post("keyless")).await.unwrap();
    client.layer.enqueue(with_options(post("marked"), CallOptions::new().repeatable(true))).await.unwrap();
    client.layer.enqueue(with_header(post("keyed"), "idempotency-key", "k")).await.unwrap();
    let report = redrive(&client).run().await.unwrap();
    assert_eq!((report.parked, report.failed), (1, 2));
    assert_eq!(db.letters().await[0].status(), Status::Parked);
    db.open().await.purge(&Filter::new(), 9).await.unwrap();

    // The same holds if nobody lives to record the attempt.
    client.layer.enqueue(post("killed")).await.unwrap();
    let mut process = Process::start("test_process", &[&db.settings("[client.test]")]);
    process.tell("redrive").await;
    until(async || server.seen.len() == 4).await;
    process.kill().await;
    jump(secs(61)).await;
    assert_eq!((redrive(&client).run().await.unwrap().parked, server.seen.len()), (1, 4));
    assert_eq!(events.count(|kind| matches!(kind, EventKind::Parked { .. })), 2);
}

async fn only_a_record_that_has_never_run_can_be_withdrawn(db: Db) {
    let server = upstream(|_, seen| status(seen.path[1..].parse().unwrap())).await;
    let client = db.caller(HYPER, "").await;
    for (code, outcome) in [(429, Ok(())), (500, Err(StoreErrorKind::TooLate)), (200, Err(StoreErrorKind::TooLate))] {
        let enqueued = client.layer.enqueue(put(&format!("{}/{code}", server.url), "")).await.unwrap();
        redrive(&client).filter(Filter::new().id(enqueued.id())).run().await.unwrap();
        assert_eq!(client.layer.withdraw(enqueued.id()).await.map_err(|error| error.kind()), outcome, "{code}");
    }
    assert_eq!(db.letters().await.len(), 1);
}

async fn a_batch_commits_whole_or_not_at_all(db: Db) {
    const URL: &str = "http://shop.invalid/";
    let policies = db.policies("[client.a]\n[client.b]\ndead_letter.max_records = 1").await;
    let a = policies.client("a").unwrap();
    let b = policies.client("b").unwrap();
    let first =
        Transaction::new().with(a.enqueue(put(URL, "a1"))).with(b.enqueue(put(URL, "b1"))).commit().await.unwrap();

    let keyed = || a.enqueue(put(URL, "a2")).dedup_key("k", secs(60));
    let start = || Transaction::new().with(a.withdraw(first[0].id())).with(keyed());
    let elsewhere = Db::sqlite();
    let failures = [
        (start().with(b.enqueue(put(URL, "b2"))), StoreErrorKind::Full),
        (start().with(b.enqueue(put(URL, "b2")).dedup_key("k", secs(60))), StoreErrorKind::Full),
        (start().with(a.withdraw(first[1].id())), StoreErrorKind::TooLate),
        (start().with(a.enqueue(put(URL, &"x".repeat(2 << 20)))), StoreErrorKind::Unstorable),
        (start().with(a.enqueue(put("/no-host", ""))), StoreErrorKind::Unstorable),
        (start().with(a.enqueue(put(URL, "")).dedup_key("", secs(1))), StoreErrorKind::Unstorable),
        (start().with(elsewhere.caller(HYPER, "").await.layer.enqueue(put(URL, ""))), StoreErrorKind::Unstorable),
        (start().with(client_layer("").enqueue(put(URL, ""))), StoreErrorKind::BadUrl),
    ];
    for (batch, kind) in failures {
        assert_eq!(batch.commit().await.unwrap_err().kind(), kind);
        assert_eq!(db.bodies().await, ["a1", "b1"]);
    }
    let swapped = start().with(b.withdraw(first[1].id())).with(b.enqueue(put(URL, "b2"))).commit().await.unwrap();
    assert_eq!(db.bodies().await, ["a2", "b2"]);
    assert_eq!(Vec::from_iter(db.letters().await.iter().map(Letter::id)), [swapped[0].id(), swapped[1].id()]);
    assert!(Transaction::new().commit().await.unwrap().is_empty());
}

async fn a_withdrawal_and_a_delivery_never_both_succeed(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "dead_letter.store_timeout = '60s'").await;
    let _task = redrive(&client).concurrency(8).spawn();
    let race = async |number: u64| {
        let body = number.to_string();
        let two = Transaction::new()
            .with(client.layer.enqueue(put(&server.url, &body)))
            .with(client.layer.enqueue(put(&server.url, &body)));
        let two = two.commit().await.unwrap();
        tokio::time::sleep(ms(number)).await;
        let withdrawal =
            Transaction::new().with(client.layer.withdraw(two[1].id())).with(client.layer.withdraw(two[0].id()));
        withdrawal.commit().await.map(drop).map_err(|error| error.kind())
    };
    let withdrawals = join_all((0..60).map(race)).await;
    let store = db.open().await;
    until(async || store.stats().await.unwrap().is_empty()).await;
    for (number, withdrawal) in withdrawals.into_iter().enumerate() {
        let sent = server.bodies().iter().filter(|body| **body == number.to_string()).count();
        assert!(matches!((withdrawal, sent), (Ok(()), 0) | (Err(StoreErrorKind::TooLate), 2)), "{withdrawal:?} {sent}");
    }
}

async fn an_enqueue_wakes_a_redrive_in_the_same_process(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "").await;
    // After its first look it does not look by itself again.
    let _task = redrive(&client).interval(secs(3600)).spawn();
    for (number, delay) in [0, 0, 100].into_iter().enumerate() {
        let enqueued_at = tokio::time::Instant::now();
        client.layer.enqueue(put(&server.url, "")).delay(ms(delay)).await.unwrap();
        until(async || server.seen.len() > number).await;
        assert!(server.seen.all()[number].at >= enqueued_at + ms(delay));
    }
}

async fn a_redrive_finds_what_another_process_has_stored(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "").await;
    let mut process = Process::start("test_process", &[&db.settings("[client.test]")]);
    process.tell("redrive").await;
    for (number, delay) in [0, 100].into_iter().enumerate() {
        client.layer.enqueue(put(&server.url, "")).delay(ms(delay)).await.unwrap();
        process.nth("reprocessed", number + 1).await;
    }
    assert_eq!(server.seen.len(), 2);
}
