use futures_util::future::join_all;
use seawall::{BulkheadConfig, BulkheadLayer, ErrorKind, RetryAfterConfig, RetryAfterLayer, TimeoutLayer};
use tower::Layer;

use super::*;
use crate::support::{ms, secs};

fn pause(config: RetryAfterConfig) -> RetryAfterLayer<Classifier> {
    RetryAfterLayer::new(config, classify as Classifier).unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_wait_out_a_pause_and_leave_spread_out() {
    let (peer, layer) = (Peer::new(), pause(RetryAfterConfig::default()));
    let service = layer.layer(peer.clone());
    assert_eq!(send(&service, Do::Throttle(secs(10))).await.unwrap().status, 429);

    let watch = async {
        sleep(secs(1)).await;
        let snapshot = layer.handle().snapshot();
        assert_eq!((snapshot.paused, snapshot.waiting, snapshot.time_left), (1, 100, Some(secs(9))));
    };
    tokio::join!(join_all((0..100).map(|_| send(&service, Do::Succeed))), watch);

    let times = &peer.call_times_ms()[1..];
    assert!(times.len() == 100 && times.iter().all(|time| (10_000..=12_001).contains(time)), "{times:?}");
    assert!(times[0] < 10_500 && times[99] > 11_500, "{times:?}");
    assert_eq!(layer.handle().snapshot().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_is_refused_at_once() {
    let (peer, layer) = (Peer::new(), pause(RetryAfterConfig::default().max_waiting(1)));
    let service = layer.layer(peer.clone());
    repeat(&service, Do::Throttle(secs(10)), 1).await;

    let hurried = send(&TimeoutLayer::new(secs(10)).layer(service.clone()), Do::Succeed).await.unwrap_err();
    assert_eq!((hurried.kind(), hurried.retry_after()), (ErrorKind::Paused, Some(secs(10))));
    let _waiter = start(&service, Do::Succeed).await;
    assert_eq!(send(&service, Do::Succeed).await.unwrap_err().setting(), Some("retry_after.max_waiting"));
    assert_eq!((peer.calls.len(), peer.started.elapsed()), (1, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn an_absurd_hint_pauses_for_max_wait_only() {
    let service = pause(RetryAfterConfig::default()).layer(Peer::new());
    repeat(&service, Do::Throttle(Duration::MAX), 1).await;
    send(&service, Do::Succeed).await.unwrap();
    assert_eq!(service.get_ref().call_times_ms(), [0, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_later_hint_lengthens_a_pause_and_a_shorter_one_does_not_cut_it() {
    let service = pause(RetryAfterConfig::default()).layer(Peer::new());
    let (longer, shorter) =
        (start(&service, Do::Throttle(secs(20))).await, start(&service, Do::Throttle(secs(1))).await);
    repeat(&service, Do::Throttle(secs(5)), 1).await;
    let waiter = tokio::spawn(start(&service, Do::Succeed).await);
    sleep(secs(1)).await;

    assert!(longer.await.is_ok() && shorter.await.is_ok() && waiter.await.unwrap().is_ok());
    assert!((21_000..=25_001).contains(&service.get_ref().call_times_ms()[3]));
}

#[tokio::test(start_paused = true)]
async fn a_call_already_queued_in_a_bulkhead_obeys_the_pause_without_holding_a_permit() {
    let bulkhead = BulkheadLayer::new(BulkheadConfig::default().max_concurrent(1)).unwrap();
    let peer = Peer::new();
    let service = (pause(RetryAfterConfig::default()), &bulkhead).layer(peer.clone());
    let throttled = start(&service, Do::Throttle(secs(10))).await;
    let queued = tokio::spawn(start(&service, Do::Succeed).await);
    let hurried = tokio::spawn(start(&TimeoutLayer::new(secs(5)).layer(service.clone()), Do::Succeed).await);
    sleep(ms(1)).await;

    throttled.await.unwrap();
    assert_eq!(hurried.await.unwrap().unwrap_err().kind(), ErrorKind::Paused);
    send(&bulkhead.layer(peer.clone()), Do::Succeed).await.unwrap();
    queued.await.unwrap().unwrap();

    let times = peer.call_times_ms();
    assert!(times[..2] == [0, 1] && (10_001..=12_002).contains(&times[2]), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn resume_or_switching_it_off_lifts_the_pause() {
    let layer = pause(RetryAfterConfig::default());
    let service = layer.layer(Peer::new());
    repeat(&service, Do::Throttle(secs(10)), 1).await;
    layer.handle().resume();
    repeat(&service, Do::Throttle(secs(10)), 1).await;
    layer.handle().set_config(RetryAfterConfig::default().enabled(false)).unwrap();
    repeat(&service, Do::Throttle(secs(10)), 2).await;
    assert_eq!(service.get_ref().call_times_ms(), [0; 4]);
}
