//! A store that takes no writes, because another process has locked it.

use seawall::event::EventKind;

use super::*;

on_both_stores!(
    a_call_waits_for_the_store_no_longer_than_its_time_limit,
    a_stuck_store_holds_up_one_call_and_a_bounded_number_of_bytes
);

async fn a_stuck_store_holds_up_one_call_and_a_bounded_number_of_bytes(db: Db) {
    // This upstream keeps no bodies.
    let url = raw_upstream(async |request| {
        let code = request.uri().path()[1..].parse().unwrap();
        drop(http_body_util::BodyExt::collect(request.into_body()).await);
        status(code)
    })
    .await;
    let events = Log::new();
    let settings = "dead_letter.store_timeout = '50s'\ntimeout.total = '1h'";
    let client = HYPER.with(db.caller(HYPER, settings).await.layer.on_event(events.listener()));
    // Each has a URL of its own, so that none supersedes another.
    let put = async |code: u16, size: usize| {
        client.send(request(Method::PUT, &format!("{url}/{code}?{}", fastrand::u64(..)), vec![0; size])).await
    };
    let store = db.open().await;
    let lock = db.lock().await;

    let (first, ()) = tokio::join!(put(200, 1), async {
        tokio::time::sleep(ms(100)).await;
        jump(secs(50)).await;
    });
    assert_eq!(first.unwrap().status(), 200);

    // The clock is not moved again, so a call that waited for the store would use up this limit.
    let calls = async {
        assert_eq!(receipt(&put(200, 1).await), None);
        let mut receipts = Vec::new();
        for _ in 0..80 {
            receipts.push(receipt(&put(503, 1_000_000).await).unwrap());
        }
        receipts
    };
    let receipts = tokio::time::timeout(secs(45), calls).await.expect("a call waited for the store");
    let waiting = receipts.iter().filter(|receipt| **receipt == Err(StoreErrorKind::Timeout)).count();
    let not_kept = receipts.iter().filter(|receipt| **receipt == Err(StoreErrorKind::Unavailable)).count();
    assert_eq!((waiting, not_kept), (66, 14), "64 MiB may wait");
    assert!(events.count(|kind| kind.to_string().contains("is stuck")) > 0);

    drop(lock);
    until(async || {
        store.stats().await.unwrap().first().is_some_and(|stats| (stats.pending, stats.in_flight) == (66, 0))
    })
    .await;
    assert_eq!(events.count(|kind: &EventKind| kind.to_string().contains("takes writes again")), 1);
    assert!(receipt(&put(503, 1).await).unwrap().is_ok());
}

async fn a_call_waits_for_the_store_no_longer_than_its_time_limit(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "dead_letter.store_timeout = '1h'\ntimeout.total = '20s'").await;
    let _lock = db.lock().await;
    let (response, ()) = tokio::join!(client.post(&server.url), async {
        tokio::time::sleep(ms(100)).await;
        jump(secs(20)).await;
        tokio::time::timeout(secs(15), until(async || server.seen.len() == 1)).await.expect("it still waits");
    });
    assert_eq!(response.unwrap().status(), 200);
}
