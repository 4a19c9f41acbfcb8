//! `/ready`. The tests with a real database are in `store::readiness`.

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::*;

const TRIPS_AT_ONCE: &str = "retry.max_attempts = 1\nbreaker.consecutive_failures = 1\nbreaker.open_for = '5s'";

fn not_ready(reason: &str) -> (u16, Value) {
    (503, json!({ "ready": false, "reasons": [reason] }))
}

#[tokio::test(start_paused = true)]
async fn draining_fails_readiness() {
    let policies = policies("[client.a]");
    let admin = Admin(policies.admin());
    assert_eq!(admin.get("/ready").await, (200, json!({ "ready": true, "reasons": [] })));
    policies.drain().begin();
    assert_eq!(admin.get("/ready").await, not_ready("the process is draining"));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_fails_readiness_only_if_its_policy_is_named_and_only_until_it_needs_calls() {
    let policies = policies(&format!(
        "[client.vital]\n{TRIPS_AT_ONCE}\n[client.other]\n{TRIPS_AT_ONCE}\n[client.trial]\n{TRIPS_AT_ONCE}\nbreaker.shadow = true"
    ));
    let options = AdminOptions::default().ready_requires("vital").ready_requires("client.trial");
    let (strict, usual) = (Admin(policies.admin_with(options).unwrap()), Admin(policies.admin()));
    for policy in ["other", "trial"] {
        call(&policies, policy, "http://one.test", 500).await;
    }
    assert_eq!(policies.snapshot().breakers().filter(|(.., breaker)| !breaker.state.is_closed()).count(), 2);
    assert_eq!(strict.get("/ready").await.0, 200);

    call(&policies, "vital", "http://one.test", 500).await;
    assert_eq!(strict.get("/ready").await, not_ready("client.vital has an open breaker"));
    assert_eq!(usual.get("/ready").await.0, 200);
    sleep(secs(10)).await;
    assert_eq!(strict.get("/ready").await.0, 200);

    let misspelt = policies.admin_with(AdminOptions::default().ready_requires("vitla")).unwrap_err();
    assert_mentions(misspelt, &[r#"the nearest is "client.vital""#]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_answers_holds_no_check_for_a_second() {
    let (_silent, url) = listen().await;
    let policies = policies(&format!("store.url = '{}/shop'\n[client.a]", url.replace("http://", "postgres://app@")));
    let admin = Admin(policies.admin_with(AdminOptions::default().ready_requires_store()).unwrap());
    for _ in 0..3 {
        let start = Instant::now();
        assert_eq!(admin.get("/ready").await, not_ready("the store did not answer in time"));
        assert_eq!(admin.get("/status").await.1["readiness"]["ready"], false);
        assert!(start.elapsed() < secs(1));
    }
}
