//! Orders that are given for a time, through the admin routes.

use serde_json::json;

use super::*;
use crate::admin::{Admin, call};

const ONE: &str = "https://one.test";
const TWO: &str = "https://two.test";

async fn join(redis: &Redis) -> Policies {
    let policies = policies(&redis.settings("[client.pay]"));
    until(async || policies.snapshot().fleet_connected == Some(true)).await;
    policies
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn an_order_ends_in_the_whole_fleet_when_its_process_drains_unless_another_has_replaced_it() {
    let redis = Redis::start().await;
    let (here, there) = (join(&redis).await, join(&redis).await);
    let admin = Admin::with_orders(&here);
    for key in [ONE, TWO] {
        let order = json!({ "order": "open", "policy": "pay", "key": key, "new_key": true, "for": "1h" });
        assert_eq!(admin.order(order).await["fleet_connected"], true);
        until(async || call(&there, "pay", key, 200).await == "breaker_open").await;
    }
    there.client("pay").unwrap().control_key(ONE, Control::ForceOpen).unwrap();
    until(async || admin.get("/orders").await.1.as_array().unwrap().len() == 1).await;

    here.drain().begin();
    until(async || call(&there, "pay", TWO, 200).await == "200").await;
    for process in [&here, &there] {
        assert_eq!(call(process, "pay", ONE, 200).await, "breaker_open");
    }
}
