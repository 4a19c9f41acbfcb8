//! When the protection is on, and what it tells callers and operators.

use http::Method;
use seawall::event::EventKind;
use seawall::policy::OverloadConfig;
use seawall::{ErrorKind, ServerConfig};
use tokio::time::{Instant, sleep};

use super::load::*;
use super::{Site, site};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn only_a_switch_turns_shedding_off() {
    let cases = [
        ("", true),
        ("bulkhead.max_queue = 10", true),
        ("overload.enabled = false", false),
        ("bulkhead.max_concurrent = 1024", true),
        ("bulkhead.adaptive = false", true),
        ("bulkhead.enabled = false", true),
        ("enabled = false\noverload.enabled = true", false),
        ("bulkhead.max_concurrent = 1024\noverload.enabled = false", false),
        ("extends = 'base'\n[server.base]\noverload.enabled = false", false),
    ];
    for (settings, sheds) in cases {
        let pool = Pool::new(5);
        let site = site(settings, move |_| pool.clone().work(50));
        assert_eq!(run(&site, [callers("/", 300, 0..5)]).await.count(503) > 0, sheds, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shed_request_is_quickly_told_to_come_back_and_the_operator_is_told_too() {
    const LIMIT: &str = r#"seawall_route_limit{policy="test",key="POST /orders*"}"#;
    let (pool, events, errors) = (Pool::new(5), Log::new(), Log::leaked());
    let (log, metrics) = (capture_log("seawall=info"), capture_metrics());
    let layer = server_layer("").error_response(|problem| _ = errors.push(problem.error().to_string()));
    let site = Site::new(layer.on_event(events.listener()), move |_| pool.clone().work(50));
    let probe = async {
        sleep(secs(8)).await;
        let overload = site.layer.snapshot().overload.unwrap();
        let route = &overload.routes["POST /orders*"];
        assert!(overload.shedding && route.shedding && (10..=50).contains(&route.limit), "{overload:?}");
        assert_mentions(metrics.render(), &[r#"seawall_overloaded{policy="test"} 1"#, LIMIT]);
        assert!(!metrics.render().contains(&format!("{LIMIT} 0")));
        loop {
            let sent = Instant::now();
            let response = site.send(request(Method::POST, "/orders/7", "")).await;
            if response.status() == 503 {
                assert!(sent.elapsed() < ms(450));
                return response;
            }
        }
    };
    let posts = Callers { method: Method::POST, ..callers("/orders", 300, 0..10) };
    let (_, refusal) = tokio::join!(run(&site, [posts]), probe);
    assert_eq!([&refusal.headers()["retry-after"], &refusal.headers()["x-should-retry"]], ["1", "true"]);

    assert_mentions(&errors.all()[0], &["overloaded for POST /orders*"]);

    // The limit ends though no request comes, and nobody asks.
    sleep(secs(3)).await;
    assert_mentions(metrics.render(), &[r#"seawall_overloaded{policy="test"} 0"#, &format!("{LIMIT} 0")]);
    for message in ["overloaded: running", "refused", "no longer overloaded"] {
        let text = log.text();
        assert!(text.lines().any(|line| line.contains(message) && line.contains("POST /orders*")), "{message}: {text}");
    }
    assert!(!site.is_limited());
    assert_eq!(events.count(|kind| matches!(kind, EventKind::Overloaded { .. })), 1);
    assert_eq!(events.count(|kind| matches!(kind, EventKind::OverloadEnded { .. })), 1);
    let refusals = events.count(|kind| matches!(kind, EventKind::Refused { .. }));
    assert_eq!(events.count(|kind| matches!(kind, EventKind::Refused { reason: ErrorKind::Overloaded, .. })), refusals);
    let covers_refusals = |unserved: u64| (refusals..3000).contains(&(unserved as usize));
    let ends =
        events.count(|kind| matches!(kind, EventKind::OverloadEnded { unserved, .. } if covers_refusals(*unserved)));
    assert_eq!(ends, 1);
}

#[tokio::test(start_paused = true)]
async fn switching_it_off_lifts_the_limit_at_once() {
    let pool = Pool::new(5);
    let site = site("", move |_| pool.clone().work(50));
    let operator = async {
        sleep(secs(5)).await;
        assert!(site.is_limited());
        site.layer.set_config(ServerConfig::default().overload(OverloadConfig::default().enabled(false))).unwrap();
        assert!(!site.is_limited());
    };
    let (calls, ()) = tokio::join!(run(&site, [callers("/", 300, 0..8)]), operator);
    assert_eq!(calls.sent_in(5..8).count(503), 0);
}
