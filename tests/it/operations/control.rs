use seawall::{BreakerState, Control, ErrorKind};
use serde_json::json;
use tokio::time::sleep;

use super::get;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_snapshot_shows_every_policy_as_json() {
    let policies = policies("[client.a]\nretry.enabled = false\n[server.b]");
    for status in [200, 500, 429] {
        get(&policies.client("a").unwrap(), &format!("https://user:pw@API:443/{status}")).await.unwrap();
    }
    sleep(secs(1)).await;
    let snapshot = serde_json::to_value(policies.snapshot()).unwrap();
    let origin = &snapshot["client"]["a"]["origins"]["https://api"];
    let breaker = &origin["breaker"];
    assert_eq!(
        json!([breaker["state"], breaker["calls"], breaker["failure_rate"], origin["budget"]]),
        json!(["closed", 2, 0.5, 100])
    );
    assert_eq!(origin["pause"], json!({ "paused": 1, "waiting": 0, "time_left_ms": 49_000 }));
    assert_eq!(snapshot["server"]["b"]["bulkhead"], json!({ "limit": 1024, "running": 0, "queued": 0 }));
}

#[tokio::test(start_paused = true)]
async fn an_order_holds_for_one_key_or_for_all_and_for_later_ones() {
    let layer = client_layer("");
    let is_refused = async |url| get(&layer, url).await.is_err_and(|error| error.kind() == ErrorKind::BreakerOpen);
    layer.control_key("HTTP://a:80/any/path", Control::ForceOpen).unwrap();
    assert_eq!((is_refused("http://a/200").await, is_refused("http://b/200").await), (true, false));

    layer.control(Control::ForceOpen);
    sleep(secs(3600)).await;
    assert!(is_refused("http://b/200").await && is_refused("http://new/200").await);
    layer.control(Control::ForceClosed);
    for _ in 0..50 {
        assert!(!is_refused("http://a/500").await);
    }
    layer.control(Control::Reset);
    assert!(layer.snapshot().origins.values().all(|origin| origin.breaker.state == BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_pause_can_be_lifted() {
    let layer = client_layer("");
    get(&layer, "http://a/429").await.unwrap();
    assert_eq!(get(&layer, "http://a/200").await.unwrap_err().kind(), ErrorKind::Paused);
    layer.control_key("http://a", Control::Resume).unwrap();
    get(&layer, "http://a/200").await.unwrap();
}
