use seawall::{BreakerConfig, BulkheadConfig, BulkheadLayer, CircuitBreakerLayer, ErrorKind, KeyedLayer};
use tower::{Layer, ServiceBuilder, ServiceExt};

use super::*;

fn by_key(request: &(u32, Do)) -> u32 {
    request.0
}

fn peer() -> impl Service<(u32, Do), Response = Reply, Error = Down> + Clone {
    Peer::new().map_request(|(_, request): (u32, Do)| request)
}

#[tokio::test(start_paused = true)]
async fn an_open_key_and_a_busy_one_outlive_100000_passers_by() {
    let layer = KeyedLayer::new(1000, by_key, |_| {
        Ok(ServiceBuilder::new()
            .layer(CircuitBreakerLayer::for_errors(BreakerConfig::default().consecutive_failures(1))?)
            .layer(BulkheadLayer::new(BulkheadConfig::default().max_concurrent(1).max_queue(0))?))
    })
    .unwrap();
    let service = layer.layer(peer());
    send(&service, (0, Do::Fail)).await.unwrap_err();
    let _holder = start(&service, (1, Do::Hang)).await;

    for key in 2..100_002 {
        send(&service, (key, Do::Succeed)).await.unwrap();
    }

    assert!((800..=1000).contains(&layer.keys().len()), "{}", layer.keys().len());
    assert_eq!(send(&service, (0, Do::Succeed)).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
    assert_eq!(send(&service, (1, Do::Succeed)).await.unwrap_err().kind(), ErrorKind::BulkheadFull);
}

#[tokio::test(start_paused = true)]
async fn keys_go_in_the_order_idle_open_forced_and_never_while_in_flight() {
    let make = |_: &u32| CircuitBreakerLayer::for_errors(BreakerConfig::default().consecutive_failures(1));
    let layer = KeyedLayer::new(4, by_key, make).unwrap();
    let service = layer.layer(peer());
    for request in [(0, Do::Succeed), (1, Do::Fail), (2, Do::Succeed), (3, Do::Succeed), (2, Do::Succeed)] {
        drop(send(&service, request).await);
    }
    layer.get(&0).unwrap().handle().force_open();

    let mut in_flight = Vec::new();
    for (newcomer, evicted) in [(10, 3), (11, 2), (12, 1), (13, 0)] {
        assert!(layer.keys().contains(&evicted));
        in_flight.push(start(&service, (newcomer, Do::Hang)).await);
        assert!(!layer.keys().contains(&evicted) && layer.keys().len() == 4, "{:?}", layer.keys());
    }

    let error = send(&service, (14, Do::Succeed)).await.unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::TooManyKeys, Some("max_keys")));
    in_flight.pop();
    send(&service, (14, Do::Succeed)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_open_key_that_nobody_calls_any_more_goes_before_a_live_one() {
    let make = |_: &u32| CircuitBreakerLayer::for_errors(BreakerConfig::default().consecutive_failures(1));
    let layer = KeyedLayer::new(2, by_key, make).unwrap();
    let service = layer.layer(peer());
    send(&service, (0, Do::Fail)).await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(3600)).await;
    for key in [1, 2] {
        send(&service, (key, Do::Succeed)).await.unwrap();
    }
    assert!(layer.get(&0).is_none() && layer.get(&1).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_setting_for_one_key_fails_only_its_calls() {
    let layer = KeyedLayer::new(4, by_key, |&key| BulkheadLayer::new(BulkheadConfig::default().max_concurrent(key)));
    let service = layer.unwrap().layer(peer());

    assert!(send(&service, (0, Do::Succeed)).await.unwrap_err().to_string().contains("max_concurrent"));
    send(&service, (1, Do::Succeed)).await.unwrap();
}
