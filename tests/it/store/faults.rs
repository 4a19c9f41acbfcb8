//! A store that errors, hangs or is full.

use seawall::event::EventKind;

use super::*;

on_both_stores!(
    a_full_queue_says_so_and_freed_space_is_used,
    parked_records_cannot_crowd_out_the_rest,
    calls_go_ahead_when_the_store_errors,
    a_store_that_hangs_holds_a_call_for_a_bounded_time,
);

async fn a_full_queue_says_so_and_freed_space_is_used(db: Db) {
    let (server, client) = (upstream(|_, _| status(503)).await, db.caller(HYPER, "dead_letter.max_records = 2").await);
    let post = async || receipt(&client.post(&server.url).await).unwrap().map(drop);
    assert_eq!([post().await, post().await, post().await], [Ok(()), Ok(()), Err(StoreErrorKind::Full)]);
    db.open().await.purge(&Filter::new(), 1).await.unwrap();
    assert_eq!((post().await, server.seen.len(), db.letters().await.len()), (Ok(()), 4, 2));
}

async fn parked_records_cannot_crowd_out_the_rest(db: Db) {
    let client = db.caller(HYPER, "dead_letter.max_records = 1\ndead_letter.keep_permanent = true").await;
    let server = upstream(|n, _| status([400, 400, 503][n])).await;
    let post = async || receipt(&client.post(&server.url).await).unwrap().map(|receipt| receipt.is_parked());
    assert_eq!([post().await, post().await, post().await], [Ok(true), Err(StoreErrorKind::Full), Ok(false)]);
    assert_eq!(db.letters().await.len(), 2);
}

async fn calls_go_ahead_when_the_store_errors(db: Db) {
    let ((server, set_status), events) = (switchable(200).await, Log::new());
    let client = HYPER.with(db.caller(HYPER, "").await.layer.on_event(events.listener()));
    db.raw().await.run("ALTER TABLE seawall_letters RENAME TO away").await;
    assert_eq!(client.post(&server.url).await.unwrap().status(), 200);
    assert!(events.count(|kind| matches!(kind, EventKind::StoreFailed { .. })) > 0);
    set_status(503);
    assert_eq!(receipt(&client.post(&server.url).await), Some(Err(StoreErrorKind::Unavailable)));

    db.raw().await.run("ALTER TABLE away RENAME TO seawall_letters").await;
    assert!(receipt(&client.post(&server.url).await).unwrap().is_ok());
}

async fn a_store_that_hangs_holds_a_call_for_a_bounded_time(db: Db) {
    let ((server, set_status), client) =
        (switchable(200).await, db.caller(HYPER, "dead_letter.store_timeout = '50ms'").await);
    let (store, lock) = (db.open().await, db.lock().await);
    assert_eq!(client.send(keyed(&server.url, "delivered")).await.unwrap().status(), 200);
    set_status(503);
    assert_eq!(receipt(&client.send(keyed(&server.url, "failed")).await), Some(Err(StoreErrorKind::Timeout)));

    // The writes land late, and leave no record of the call that succeeded.
    drop(lock);
    let settled = async || store.list(&Filter::new(), None, 9).await.unwrap();
    until(async || matches!(&settled().await[..], [only] if only.body() == b"failed" && only.attempts().len() == 1))
        .await;
}
