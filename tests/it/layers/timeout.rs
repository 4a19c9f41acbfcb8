use std::convert::Infallible;
use std::pin::pin;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, poll};
use seawall::{ErrorKind, RetryConfig, RetryLayer, StopReason, TimeoutLayer, time_left};
use tower::{Layer, ServiceExt, service_fn};

use super::*;
use crate::support::{client_layer, ms, secs};

#[tokio::test(start_paused = true)]
async fn attempts_share_the_total_and_the_error_names_it() {
    let peer = Peer::new();
    let retry = RetryLayer::for_errors(RetryConfig::default().base_delay(ms(0)).max_attempts(9)).unwrap();
    let service = (TimeoutLayer::new(ms(2500)), retry, TimeoutLayer::new(secs(1))).layer(peer.clone());

    let error = send(&service, Do::Hang).await.unwrap_err();

    assert_eq!((peer.call_times_ms(), peer.started.elapsed()), (vec![0, 1000, 2000], ms(2500)));
    assert_eq!((error.attempts().count(), error.attempts().stop_reason()), (3, Some(StopReason::Deadline)));
    assert!(error.to_string().starts_with("timed out after 2s 500ms"), "{error}");
    assert!(error.to_string().contains("total"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_preset_names_the_total_limit_and_its_policy() {
    let peer = Peer::new();
    let layer = client_layer("timeout = { total = '2.5s', attempt = '1s' }\nretry.base_delay = '0s'");
    let inner = peer.clone().map_request(|_| Do::Hang).map_response(|_| http::Response::new(String::new()));

    let error = layer.layer(inner).oneshot(http::Request::new(String::new())).await.unwrap_err();

    assert_eq!((peer.call_times_ms(), peer.started.elapsed()), (vec![0, 1000, 2000], ms(2500)));
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Timeout, Some("timeout.total")));
    assert!(error.to_string().starts_with("test: timed out after 2s 500ms (timeout.total)"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_sooner_deadline_wins_in_either_order() {
    for (outer, inner) in [(1, 5), (5, 1)] {
        let layers = (TimeoutLayer::new(secs(outer)), TimeoutLayer::new(secs(inner)));
        let reader = layers.layer(service_fn(async |()| Ok::<_, Infallible>(time_left())));
        assert_eq!(reader.oneshot(()).await.unwrap(), Some(secs(1)));

        let started = Instant::now();
        assert_eq!(send(&layers.layer(Peer::new()), Do::Hang).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!((started.elapsed(), time_left()), (secs(1), None));
    }
}

/// Inner timeouts borrow the outer one's timer. These are the shapes in which that could lose a wake-up.
#[tokio::test(start_paused = true)]
async fn nested_timeouts_fire_however_their_futures_are_driven() {
    let within = |limit| TimeoutLayer::new(secs(limit)).layer(Peer::new()).oneshot(Do::Hang);
    let handler = service_fn(async |()| {
        let started = Instant::now();
        let mut own_wakers: FuturesUnordered<_> = [within(2), within(1)].into_iter().collect();
        let mut times = Vec::new();
        while own_wakers.next().await.is_some() {
            times.push(started.elapsed());
        }
        let _ = tokio::join!(within(2), within(1));
        times.push(started.elapsed());

        let mut moved = Box::pin(within(1));
        assert!(poll!(&mut moved).is_pending());
        drop(tokio::spawn(moved).await);
        times.push(started.elapsed());
        assert_eq!(times, [secs(1), secs(2), secs(4), secs(5)]);

        assert!(poll!(pin!(within(1))).is_pending());
        pending::<Result<(), Infallible>>().await
    });

    let started = Instant::now();
    let error = TimeoutLayer::new(secs(20)).layer(handler).oneshot(()).await.unwrap_err();
    assert_eq!((error.kind(), started.elapsed()), (ErrorKind::Timeout, secs(20)));
}

#[tokio::test(start_paused = true)]
async fn an_inner_future_that_is_always_busy_still_times_out() {
    let busy = service_fn(async |()| -> Result<(), Infallible> {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    });
    let call = tokio::spawn(TimeoutLayer::new(secs(1)).layer(busy).oneshot(()));
    for _ in 0..5 {
        tokio::task::yield_now().await;
        tokio::time::advance(ms(600)).await;
    }
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_already_too_late_is_not_made() {
    let (peer, layer) = (Peer::new(), TimeoutLayer::new(secs(1)));
    let service = layer.layer(peer.clone());
    layer.handle().set_limit(ms(0));

    let error = send(&service, Do::Succeed).await.unwrap_err();

    assert_eq!((error.kind(), error.is_refusal(), peer.calls.len()), (ErrorKind::Timeout, true, 0));
}
