//! What the layers make of a log.

use super::*;

#[tokio::test]
async fn no_library_gets_exactly_what_the_log_got_however_slow() {
    let hits = traffic(10, 10, |hit, place| hit.took_ms = if place % 10 == 0 { 95_000 } else { 40 });
    let Replay { none, seawall, .. } = replay(csv(&hits), &[]).await;
    assert_eq!(["successes", "upstream_requests"].map(|figure| number(&none[figure])), [100.0; 2]);
    assert_eq!(["p50_ms", "p99_ms"].map(|figure| number(&none[figure])), [40.0, 95_000.0]);
    assert!(number(&seawall["p99_ms"]) <= 30_000.0, "{seawall}");
}

#[tokio::test]
async fn a_retry_draws_on_its_own_route_at_its_own_time() {
    let flaky = traffic(60, 20, |hit, place| hit.status = if place % 10 == 3 { 503 } else { 200 });
    assert!(number(&replay(csv(&flaky), &[]).await.seawall["success_rate"]) > 0.99);

    let one_broken_route = traffic(60, 20, |hit, place| {
        if place % 10 == 3 {
            hit.path = "/report";
            hit.status = 503;
        }
    });
    let naive = replay(csv(&one_broken_route), &[]).await.naive;
    assert_eq!(["successes", "upstream_requests"].map(|figure| number(&naive[figure])), [1080.0, 1440.0]);

    // Only at the outage's two ends can a retry meet a success.
    let rescued = number(&replay(csv(&outage()), &[]).await.naive["successes"]) - 800.0;
    assert!((1.0..15.0).contains(&rescued), "{rescued}");

    let posts = Vec::from_iter(flaky.iter().map(|&hit| Hit { method: "POST", ..hit }));
    assert_eq!(replay(csv(&posts), &[]).await.seawall["successes"], 1080);
}

#[tokio::test]
async fn each_opening_is_listed_by_the_logs_clock_with_what_it_spared_and_refused() {
    let log = lines(&outage(), Hit::nginx);
    let Replay { none, seawall, .. } = replay(&log, &[]).await;
    assert_eq!(none["openings"], serde_json::json!([]));
    let openings = seawall["openings"].as_array().unwrap();
    for opening in openings {
        assert_mentions(&opening["from"], &["2026-03-01T14:00:2", "+01:00"]);
        assert_mentions(&opening["until"], &["2026-03-01T14:00:4"]);
    }
    for figure in ["failures_spared", "good_calls_refused"] {
        assert_eq!(openings.iter().map(|opening| number(&opening[figure])).sum::<f64>(), number(&seawall[figure]));
    }
    assert!((200.0..400.0).contains(&number(&seawall["failures_spared"])), "{seawall}");
    assert!((1.0..80.0).contains(&number(&seawall["good_calls_refused"])), "{seawall}");
    assert_eq!(seawall["false_trips"], 0);

    let parts = ["| 2026-03-01 14:00:2", "failures spared", "cannot show how the peer would have answered less load"];
    assert_mentions(simulate(&log, &[]).await.out, &parts);
    let unfinished = replay(&log, &["--until", "14:00:35"]).await.seawall;
    assert!(unfinished["openings"][0]["from"].is_string() && unfinished["openings"][0]["until"].is_null());
}

#[tokio::test]
async fn one_hosts_outage_refuses_no_call_to_another() {
    let mut hits = outage();
    hits.extend(traffic(60, 20, |hit, _| hit.host = "search.example"));
    let seawall = replay(csv(&hits), &[]).await.seawall;
    assert!(number(&seawall["successes"]) > 1200.0 + 720.0, "{seawall}");
    assert_mentions(&seawall["openings"], &["shop.example"]);
    assert!(!seawall["openings"].to_string().contains("search.example"));
}

#[tokio::test]
async fn a_routes_own_breaker_is_named_with_its_route() {
    let mut hits = outage();
    hits.extend(traffic(60, 20, |hit, _| hit.path = "/search"));
    let seawall = replay(csv(&hits), &[]).await.seawall;
    assert_eq!(seawall["openings"][0]["breaker"], "shop.example GET /orders/{id}");
    assert_eq!(seawall["openings"][0]["failures_spared"], seawall["failures_spared"]);
    assert!(number(&seawall["failures_spared"]) > 200.0 && number(&seawall["successes"]) > 1920.0, "{seawall}");
}

#[tokio::test]
async fn many_processes_each_learn_of_an_outage_by_themselves() {
    let spared =
        async |clients| number(&replay(csv(&outage()), &["--clients", clients]).await.seawall["failures_spared"]);
    assert!(spared("20").await < spared("1").await / 2.0);
}

#[tokio::test]
async fn a_server_policy_has_the_logs_routes_and_callers() {
    let breaker = scratch("[server.a.breaker]");
    let seawall = replay(csv(&outage()), &["--config", &breaker.path]).await.seawall;
    assert_eq!(seawall["openings"][0]["breaker"], "GET /orders/{id}");
    assert!(number(&seawall["openings"][0]["failures_spared"]) > 200.0, "{seawall}");

    let limit = scratch("[server.a]\nrate_limit.rate = '5/s'");
    let two_callers = |hit: &Hit| hit.nginx().replace(".9 ", if hit.at_ms % 100 == 0 { ".8 " } else { ".9 " });
    let log = lines(&traffic(60, 20, |_, _| {}), two_callers);
    let seawall = replay(log, &["--config", &limit.path]).await.seawall;
    assert!((580.0..620.0).contains(&number(&seawall["good_calls_refused"])), "{seawall}");
}

#[tokio::test]
async fn years_between_two_lines_take_no_time() {
    let log = "time,status\n1999-01-01T00:00:00Z,503\n2026-03-01T13:00:00Z,200\n";
    assert_eq!(replay(log, &[]).await.counts(), [2, 1, 0]);
}

#[tokio::test]
async fn the_report_draws_the_log_and_shades_each_opening() {
    const SHADE: &str = "#FCECC4";
    let page = async |hits: &[Hit]| {
        let report = scratch("");
        simulate(csv(hits), &["--report", &report.path]).await;
        std::fs::read_to_string(&report.path).unwrap()
    };
    let with_outage = page(&outage()).await;
    let parts = ["Errors in the log", "Latency in the log", "13:00:20", "failures spared", "less load", SHADE];
    assert_mentions(&with_outage, &parts);
    assert!(!with_outage.contains("<script") && !with_outage.contains("src=") && !with_outage.contains("href="));
    assert!(!page(&outage()[..1]).await.contains(SHADE));
}

#[tokio::test]
async fn a_report_replaces_an_earlier_one_and_never_a_log() {
    let log = scratch(csv(&outage()[..5]));
    let ran = seawall(&["simulate", "--log", &log.path, "--report", &log.path]).await;
    assert_mentions(ran.err, &["is not a report"]);
    assert_eq!(std::fs::read_to_string(&log.path).unwrap(), csv(&outage()[..5]));

    let earlier = scratch("<!doctype html>\n<html>");
    assert_eq!(seawall(&["simulate", "--log", &log.path, "--report", &earlier.path]).await.code, Some(0));
}

#[tokio::test]
async fn the_output_names_the_settings_tried_and_the_failures_that_a_breaker_may_not_count() {
    let log = csv(&traffic(5, 10, |hit, place| hit.status = [200, 200, 429, 429, 500][place as usize % 5]));
    let under = async |policy| simulate(&log, &["--config", &scratch(policy).path]).await.out;
    let parts = [r#"client.a (breaker.failure_rate = "10%")"#, "20 of the log's 30 failures are 429s"];
    assert_mentions(under("client.a.breaker.failure_rate = '10%'").await, &parts);
    assert_mentions(under("[client.a]").await, &["no breaker.failure_rate"]);
    assert_mentions(under("[server.a]").await, &["server.a (the defaults)", "has no breaker"]);
}

#[tokio::test]
async fn a_policy_that_loses_to_no_library_is_said_to() {
    let log = csv(&traffic(5, 10, |hit, _| hit.took_ms = 2000));
    let under = async |policy| simulate(&log, &["--config", &scratch(policy).path]).await.out;
    assert_mentions(under("client.a.timeout.total = '1s'").await, &["than with no library: 0.00% against 100.00%"]);
    assert!(!under("[client.a]").await.contains("than with no library"));
}
