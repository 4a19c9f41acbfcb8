//! Redis dies, stalls or holds junk.

use super::*;

async fn assert_all_get(fleet: &mut [Process], url: &str, outcome: &str) {
    for process in fleet {
        assert_eq!(process.get(url, "t").await, outcome);
    }
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn when_redis_is_killed_each_goes_on_alone_and_sharing_resumes() {
    let ((server, set_status), mut redis) = (switchable(500).await, Redis::start().await);
    let mut fleet =
        redis.four("breaker = { consecutive_failures = 1, open_for = '200ms' }\nrate_limit.rate = '1000/s'").await;
    assert_all_get(&mut fleet[..2], &server.url, "500").await;
    all_see(&fleet, "breaker open ").await;
    redis.server.kill().await.unwrap();

    // Nobody is left waiting for a turn to probe.
    set_status(200);
    for process in &mut fleet {
        until(async || process.get(&server.url, "t").await == "200").await;
    }
    fleet[0].tell("control force_open").await;
    assert_all_get(&mut fleet[1..], &server.url, "200").await;

    let _restarted = Redis::on(redis.port.clone()).await;
    all_see(&fleet, "breaker forced_open ").await;
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn no_call_waits_for_a_redis_that_has_stalled() {
    let (server, redis) = (upstream(|_, _| status(200)).await, Redis::start().await);
    let mut fleet = redis.four("rate_limit.rate = '1000/s'").await;
    redis.signal("-STOP").await;
    while fleet.iter().any(|process| process.said("lost").is_empty()) {
        assert_all_get(&mut fleet, &server.url, "200").await;
    }
    assert_all_get(&mut fleet, &server.url, "200").await;

    redis.signal("-CONT").await;
    fleet[0].tell("control force_open").await;
    all_see(&fleet, "breaker forced_open ").await;
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn junk_fails_no_call_and_stops_no_sharing() {
    let (server, redis) = (upstream(|_, _| status(200)).await, Redis::start().await);
    redis.run(&["SET", "seawall:shop:facts", "not a sorted set"]).await;
    let mut fleet = Vec::from(redis.four("").await);
    redis.run(&["ZADD", "seawall:shop:facts", "inf", "{\"subject\":", "1e300", "[]", "-5", "old"]).await;
    let unknown_policy = r#"{"from":1,"message":{"assert":{"fact":{"subject":{"policy":"x","key":"y"},"claim":"down"},"ttl_ms":18446744073709551615}}}"#;
    for junk in
        ["", "{}", "\u{1b}[2J", r#"{"from":1,"message":{"from_the_future":1}}"#, unknown_policy, &"[".repeat(100_000)]
    {
        redis.run(&["PUBLISH", "seawall:shop:news", junk]).await;
    }
    fleet.push(redis.member("").await);
    assert_all_get(&mut fleet, &server.url, "200").await;

    redis.run(&["DEL", "seawall:shop:facts"]).await;
    redis.run(&["LPUSH", "seawall:shop:facts", "a list now"]).await;
    fleet[0].tell("control force_open").await;
    all_see(&fleet, "breaker forced_open ").await;
    assert!(fleet.iter().all(|process| process.said("lost").is_empty()));
}
