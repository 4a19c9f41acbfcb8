use futures_util::poll;
use seawall::{BulkheadConfig, BulkheadLayer, ErrorKind, TimeoutLayer};
use tower::Layer;

use super::*;
use crate::support::{ms, secs};

fn one_at_a_time() -> BulkheadConfig {
    BulkheadConfig::default().max_concurrent(1)
}

fn load(layer: &BulkheadLayer) -> (u32, u32) {
    let snapshot = layer.handle().snapshot();
    (snapshot.running, snapshot.queued)
}

#[tokio::test(start_paused = true)]
async fn no_permit_or_place_leaks_however_waiters_and_the_holder_end() {
    for holder_does in [Do::Succeed, Do::Hang, Do::Panic] {
        let layer = BulkheadLayer::new(one_at_a_time().max_wait(secs(1))).unwrap();
        let service = layer.layer(Peer::new());
        let holder = start(&service, holder_does).await;
        let (mut timing_out, mut dropped) = (Vec::new(), Vec::new());
        for _ in 0..25 {
            timing_out.push(tokio::spawn(start(&service, Do::Succeed).await));
            dropped.push(Box::pin(start(&service, Do::Succeed).await));
        }
        assert!(poll!(&mut dropped[0]).is_pending());
        assert_eq!(load(&layer), (1, 50));

        drop(dropped);
        for waiter in timing_out {
            let error = waiter.await.unwrap().unwrap_err();
            assert_eq!((error.kind(), error.setting()), (ErrorKind::BulkheadFull, Some("bulkhead.max_wait")));
        }
        assert_eq!(service.get_ref().started.elapsed(), secs(1));
        let holder = tokio::spawn(holder);
        sleep(ms(1)).await;
        holder.abort();
        drop(holder.await);

        assert_eq!(load(&layer), (0, 0), "{holder_does:?}");
        send(&service, Do::Succeed).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_dropped_just_after_it_was_served_passes_the_permit_on() {
    let layer = BulkheadLayer::new(one_at_a_time()).unwrap();
    let service = layer.layer(Peer::new());
    let (holder, served) = (start(&service, Do::Hang).await, start(&service, Do::Hang).await);
    let next = tokio::spawn(start(&service, Do::Succeed).await);
    sleep(ms(1)).await;

    drop((holder, served));

    next.await.unwrap().unwrap();
    assert_eq!((service.get_ref().call_times_ms(), load(&layer)), (vec![0, 1], (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn of_50000_callers_one_runs_ten_wait_and_the_rest_are_refused_at_once() {
    let layer = BulkheadLayer::new(one_at_a_time().max_queue(10)).unwrap();
    let (service, mut pending, mut refused) = (layer.layer(Peer::new()), Vec::new(), 0);
    for _ in 0..50_000 {
        let mut call = Box::pin(start(&service, Do::Hang).await);
        match poll!(&mut call) {
            Poll::Pending => pending.push(call),
            Poll::Ready(result) => refused += usize::from(result.unwrap_err().setting() == Some("bulkhead.max_queue")),
        }
    }
    assert_eq!((service.get_ref().calls.len(), pending.len(), refused, load(&layer)), (1, 11, 49_989, (1, 10)));
}

#[tokio::test(start_paused = true)]
async fn waiters_run_in_order_and_a_newcomer_does_not_overtake() {
    let order = Log::new();
    let inner = tower::service_fn(async |number: u32| {
        order.push(number);
        sleep(ms(10)).await;
        Ok::<_, Down>(())
    });
    let service = BulkheadLayer::new(one_at_a_time()).unwrap().layer(inner);
    let first = start(&service, 0).await;
    let mut calls = Vec::new();
    for number in 1..5 {
        calls.push(start(&service, number).await);
    }
    first.await.unwrap();
    calls.push(start(&service, 5).await);
    calls.reverse();

    futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(order.all(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_call_never_waits_past_its_deadline() {
    let layer = BulkheadLayer::new(one_at_a_time().max_wait(secs(60))).unwrap();
    let peer = Peer::new();
    let _holder = start(&layer.layer(peer.clone()), Do::Hang).await;

    let error = send(&(TimeoutLayer::new(secs(2)), &layer).layer(peer.clone()), Do::Succeed).await.unwrap_err();

    assert_eq!((error.kind(), error.is_refusal(), peer.started.elapsed()), (ErrorKind::BulkheadFull, true, secs(2)));
    assert_eq!(load(&layer), (1, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_holds_across_threads() {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    static RUNNING: AtomicU32 = AtomicU32::new(0);

    let layer = BulkheadLayer::new(BulkheadConfig::default().max_concurrent(3).max_wait(Duration::MAX)).unwrap();
    let service = layer.layer(tower::service_fn(async |()| {
        let others = RUNNING.fetch_add(1, SeqCst);
        tokio::task::yield_now().await;
        RUNNING.fetch_sub(1, SeqCst);
        Ok::<_, Down>(others)
    }));
    let tasks = (0..16).map(|_| {
        let mut service = service.clone();
        tokio::spawn(async move {
            for _ in 0..500 {
                assert!(service.call(()).await.unwrap() < 3);
            }
        })
    });

    futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(load(&layer), (0, 0));
}
