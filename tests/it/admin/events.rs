//! The snapshot, the settings and the recent events.

use seawall::{Control, Settings};
use tokio::time::sleep;

use super::*;

const ONE_ATTEMPT: &str = "[client.a]\nretry.max_attempts = 1\nbreaker.enabled = false";

async fn events(admin: &Admin) -> Vec<Value> {
    serde_json::from_value(admin.get("/events").await.1).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_and_the_settings_are_those_in_force_under_any_prefix() {
    let policies = policies("[client.a]\nretry.max_attempts = 7");
    let admin = Admin(Router::new().nest("/ops", policies.admin()));
    call(&policies, "a", "http://one.test/", 200).await;
    assert_eq!(admin.get("/ops/snapshot").await, (200, serde_json::to_value(policies.snapshot()).unwrap()));

    policies.apply(Settings::from_toml("[client.a]\nretry.max_attempts = 2").unwrap()).unwrap();
    let (_, settings) = admin.get("/ops/settings").await;
    assert_eq!(settings["client"]["a"]["retry"]["max_attempts"], 2);
    assert_eq!(settings["client"]["a"]["timeout"]["total"], "30s", "a default is written out");
}

#[tokio::test(start_paused = true)]
async fn healthy_calls_leave_no_event_and_repeats_are_counted_in_one() {
    let policies = policies(ONE_ATTEMPT);
    let admin = Admin(policies.admin());
    for _ in 0..100 {
        call(&policies, "a", "http://one.test/", 200).await;
    }
    assert_eq!(events(&admin).await, [] as [Value; 0]);

    for _ in 0..100 {
        call(&policies, "a", "http://one.test/", 500).await;
        sleep(ms(100)).await;
    }
    let all = events(&admin).await;
    let [event] = &all[..] else { panic!("{all:?}") };
    assert_eq!([&event["kind"], &event["policy"], &event["key"]], ["gave_up", "client.a", "http://one.test"]);
    assert_eq!([&event["cause"], &event["detail"]], ["status_500", "max_attempts"]);
    assert_eq!([&event["count"], &event["age_ms"], &event["first_age_ms"]], [100, 100, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_one_kind_is_bounded_and_pushes_out_no_other() {
    let policies = policies(ONE_ATTEMPT);
    let admin = Admin(policies.admin());
    policies.client("a").unwrap().control_key("http://first.test", Control::ForceClosed).unwrap();
    for number in 0..1000 {
        call(&policies, "a", &format!("http://{number}.test/"), 500).await;
    }
    let all = events(&admin).await;
    assert_eq!(all.len(), 1 + 32);
    assert_eq!([&all[0]["key"], &all[32]["key"]], ["http://first.test", "http://999.test"]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_a_reload_adds_is_heard_once_however_many_routers_there_are() {
    let policies = policies("[server.b]");
    let (first, _second) = (Admin(policies.admin()), policies.admin());
    policies.apply(Settings::from_toml(ONE_ATTEMPT).unwrap()).unwrap();
    call(&policies, "a", "http://one.test/", 500).await;
    let all = events(&first).await;
    let kinds = Vec::from_iter(all.iter().map(|event| &event["kind"]));
    assert_eq!(kinds, ["reloaded", "gave_up"]);
    assert!(all.iter().all(|event| event["count"] == 1));
}
