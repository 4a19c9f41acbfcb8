//! What the breaker is told of each result.

use super::*;

/// Whether the breaker opens when the first 12 of `calls` requests fail after `failing_after`, and the rest succeed later.
async fn opens(settings: &str, calls: usize, failing_after: u64) -> bool {
    let settings = format!("{settings}\nretry.max_attempts = 1");
    let client = Scripted::new(&settings, move |arrival| match arrival.number {
        ..12 => reply(500).after(failing_after),
        _ => reply(200).after(5000),
    });
    client.get_at_once(calls, "http://a").await;
    client.has_opened()
}

#[tokio::test(start_paused = true)]
async fn quick_failures_are_weighed_against_the_requests_that_are_still_running() {
    assert!(!opens("", 40, 10).await);
    assert!(!opens("", 40, 1000).await);
    assert!(opens("", 40, 1001).await);
    // After 12 failures, the others are a match for them only if there are more than 12.
    assert!(opens("", 24, 10).await);
    assert!(!opens("", 25, 10).await);
}

#[tokio::test(start_paused = true)]
async fn the_permits_of_a_batch_are_not_taken_for_running_requests() {
    assert!(opens("batch = true\nthrottling.enabled = false", 40, 10).await);
}

#[tokio::test(start_paused = true)]
async fn a_503_is_no_failure_among_successes_and_is_one_without_them() {
    for (first, share) in [(200, 0.0), (404, 0.0), (501, 0.5)] {
        let client = Scripted::new("retry.max_attempts = 1", move |arrival| reply([first, 503][arrival.number]));
        client.get("http://a").await;
        client.get("http://a").await;
        assert_eq!(client.origin("http://a").breaker.failure_rate, share, "after {first}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_500_that_is_not_counted_as_a_failure_is_still_no_sign_of_life() {
    let settings = "retry.max_attempts = 1\nbreaker.failure_statuses = [502]";
    let client = Scripted::new(&format!("{settings}\nthrottling.max_attempts = 10"), |arrival| {
        reply(if arrival.number == 0 { 500 } else { 429 })
    });
    client.get("http://a").await;
    client.get("http://a").await;
    assert_eq!(client.times().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_503s_of_a_first_burst_count_after_all_if_no_success_comes() {
    for (last, counted) in [(503, 5), (200, 1)] {
        let client = Scripted::new("", move |arrival| match arrival.number {
            4 => reply(last).after(20),
            _ => reply(503).after(10),
        });
        let _calls = Vec::from_iter((0..5).map(|_| client.start(get("http://a"))));
        sleep(ms(115)).await;
        assert_eq!(client.origin("http://a").breaker.calls, counted, "{last}");
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_may_follow_a_redirect_shut_only_their_route_unless_the_origin_fails_too() {
    for (first, other_route) in [(Reply::RESET, Some(200)), (reply(500), None)] {
        let settings = "retry.max_attempts = 1";
        let mut client = Scripted::new(settings, move |arrival| match arrival.number {
            0 => first,
            _ if arrival.path == "/download" => Reply::RESET,
            _ => reply(200),
        });
        client.layer = client.layer.follows_redirects(true);
        for _ in 0..10 {
            client.get("http://a/download").await;
        }
        assert_eq!(client.send(get("http://a/download")).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
        assert_eq!(client.get("http://a/other").await, other_route);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_not_retried_has_an_event_unless_its_timeout_has_one() {
    for (answer, failures) in [(reply(507), 1), (Reply::HANG, 0)] {
        let client = Scripted::new("", move |_| answer);
        client.get("http://a").await;
        assert_eq!(client.events.count(|kind| matches!(kind, EventKind::Failed { .. })), failures);
    }
}
