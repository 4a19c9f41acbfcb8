use futures_util::future::join_all;
use seawall::{ErrorKind, Rate, RateLimitConfig, RateLimitLayer, RetryAfterConfig, RetryAfterLayer, TimeoutLayer};
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder};

use super::*;
use crate::support::{assert_mentions, ms, secs};

fn ten_a_second() -> RateLimitConfig {
    RateLimitConfig::default().rate(Rate::per_second(10))
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_at_once_and_the_rest_are_spaced_or_refused() {
    let peer = Peer::new();
    let service = RateLimitLayer::new(ten_a_second().burst(3).max_wait(ms(200))).unwrap().layer(peer.clone());
    let results = join_all((0..50).map(|_| send(&service, Do::Succeed))).await;

    assert_eq!(peer.call_times_ms(), [0, 0, 0, 100, 200]);
    let refusal = results[49].as_ref().unwrap_err();
    assert_eq!((refusal.kind(), refusal.retry_after()), (ErrorKind::RateLimited, Some(ms(300))));
    // The refusals used up nothing, and a long quiet earns no more than the burst.
    sleep(secs(60)).await;
    join_all((0..4).map(|_| send(&service, Do::Succeed))).await;
    assert_eq!(peer.call_times_ms()[5..], [60_200, 60_200, 60_200, 60_300]);
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_past_its_deadline() {
    let (limit, start) = (RateLimitLayer::new(ten_a_second().burst(1)).unwrap(), Instant::now());
    let service = ServiceBuilder::new().layer(TimeoutLayer::new(ms(50))).layer(limit).service(Peer::new());
    send(&service, Do::Succeed).await.unwrap();
    assert_eq!(send(&service, Do::Succeed).await.unwrap_err().setting(), Some("deadline"));
    assert_eq!(start.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_for_the_deadline_says_so_in_words() {
    let limit = RateLimitLayer::new(ten_a_second().burst(1)).unwrap();
    let service = ServiceBuilder::new().layer(TimeoutLayer::new(ms(50))).layer(limit).service(Peer::new());
    send(&service, Do::Succeed).await.unwrap();
    let refusal = send(&service, Do::Succeed).await.unwrap_err();
    assert_mentions(refusal, &["the call's time limit left no room to wait"]);
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_what_was_used() {
    let (layer, peer) = (RateLimitLayer::new(ten_a_second().burst(4)).unwrap(), Peer::new());
    repeat(&layer.layer(peer.clone()), Do::Succeed, 3).await;
    layer.handle().set_config(RateLimitConfig::default().rate(Rate::per_second(1)).burst(4)).unwrap();
    assert_eq!(layer.handle().snapshot().available, 1);
    repeat(&layer.layer(peer.clone()), Do::Succeed, 2).await;
    assert_eq!(peer.call_times_ms(), [0, 0, 0, 0, 1000]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_obey_a_pause_and_leave_it_spaced() {
    let (pause, peer) =
        (RetryAfterLayer::new(RetryAfterConfig::default(), classify as Classifier).unwrap(), Peer::new());
    let service = (pause, RateLimitLayer::new(ten_a_second().burst(1)).unwrap()).layer(peer.clone());
    let mut calls = Vec::new();
    for request in [Do::Throttle(secs(2)), Do::Succeed, Do::Succeed, Do::Succeed] {
        calls.push(start(&service, request).await);
    }
    join_all(calls).await;
    let times = peer.call_times_ms();
    assert!(times[1] >= 2000 && times[2] >= times[1] + 100 && times[3] >= times[2] + 100, "{times:?}");
}

#[test]
fn rates_are_read_as_people_write_them() {
    for (text, calls, seconds) in [("100/s", 100, 1), ("20 / Min", 20, 60), ("5/10s", 5, 10), ("7 per hour", 7, 3600)] {
        let rate: Rate = text.parse().unwrap();
        assert_eq!((rate, rate.to_string().parse().unwrap()), (Rate::new(calls, secs(seconds)), rate));
    }
    for text in ["100", "0/s", "1/0s", "-1/s", "0.5/s", "/s", "1/"] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
    assert!(RateLimitLayer::new(RateLimitConfig::default()).unwrap_err().to_string().starts_with("rate: is missing"));
}
