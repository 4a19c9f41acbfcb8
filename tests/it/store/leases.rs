//! Claims on idempotency keys, as time passes.

use std::convert::Infallible;
use std::sync::{Arc, Barrier};

use seawall::http::Caller as Who;
use seawall::{IdempotencyConfig, IdempotencyLayer};
use tower::{Layer, ServiceExt, service_fn};

use super::keys::{Api, is_replay};
use super::*;

on_both_stores!(
    a_stalled_process_loses_its_claim_and_cannot_touch_the_next,
    a_lease_is_renewed_and_a_handler_that_timed_out_does_not_run_again
);

async fn a_stalled_process_loses_its_claim_and_cannot_touch_the_next(db: Db) {
    for (path, late_status) in [("/overwrite", 200), ("/free", 503)] {
        let config = IdempotencyConfig::default().caller(Who::All).lease(secs(10));
        let post = move || with_header(request(Method::POST, path, ""), "idempotency-key", "k");
        let reply = |status: u16| Ok::<_, Infallible>(Response::builder().status(status).body(Body::empty()).unwrap());
        let (claimed, resume) = (Log::new(), Arc::new(Barrier::new(2)));

        // A has a runtime of its own, which its handler blocks, renewals and all. Its clock starts level with B's.
        let (url, a_config, log, stall) = (db.url.clone(), config.clone(), claimed.clone(), Arc::clone(&resume));
        let now = tokio::time::Instant::now();
        let a = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                jump(now.duration_since(tokio::time::Instant::now())).await;
                let layer =
                    IdempotencyLayer::new(Store::open(&url).await.unwrap().idempotency_keys(), a_config).unwrap();
                let handler = service_fn(move |_| {
                    log.push(());
                    stall.wait();
                    std::future::ready(reply(late_status))
                });
                layer.layer(handler).oneshot(post()).await.unwrap().status()
            })
        });
        let b = IdempotencyLayer::new(db.open().await.idempotency_keys(), config).unwrap();
        let running = Log::new();
        let (log, done) = (running.clone(), Arc::new(tokio::sync::Notify::new()));
        let finish = Arc::clone(&done);
        let b = b.layer(service_fn(move |_| {
            let (_, done) = (log.push(()), Arc::clone(&done));
            async move { (done.notified().await, reply(201)).1 }
        }));
        until(async || claimed.len() == 1).await;

        jump(secs(5)).await;
        assert_eq!(b.clone().oneshot(post()).await.unwrap().status(), 409);
        jump(secs(6)).await;
        let admitted = tokio::spawn(b.clone().oneshot(post()));
        until(async || running.len() == 1).await;
        resume.wait();
        until(async || a.is_finished()).await;
        assert_eq!(a.join().unwrap(), late_status);

        assert_eq!(b.clone().oneshot(post()).await.unwrap().status(), 409);
        finish.notify_one();
        admitted.await.unwrap().unwrap();
        assert_eq!(b.oneshot(post()).await.unwrap().status(), 201);
    }
}

async fn a_lease_is_renewed_and_a_handler_that_timed_out_does_not_run_again(db: Db) {
    let api = Api::start(&db, "idempotency.lease = '40s'\ntimeout.total = '100s'").await;
    let meanwhile = async {
        until(async || api.runs.len() == 1).await;
        for _ in 0..6 {
            jump(secs(15)).await;
            assert_eq!(api.post("/wait").await.status(), 409);
        }
        jump(secs(11)).await;
    };
    assert_eq!(tokio::join!(api.post("/wait"), meanwhile).0.status(), 504);

    jump(secs(41)).await;
    api.gate.add_permits(1);
    let duplicate = api.post("/wait").await;
    assert!(is_replay(&duplicate));
    assert_eq!(duplicate.status(), 504);
    assert_eq!(api.runs.len(), 1);
}
