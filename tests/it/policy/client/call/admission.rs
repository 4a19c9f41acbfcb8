//! What holds a request back before it is sent.

use seawall::Priority;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_call_that_is_already_too_late_ends_as_a_timeout_whatever_the_breaker_says() {
    let client = Scripted::new("", |_| reply(200));
    client.layer.control(Control::ForceOpen);
    let late = with_options(get("http://a"), CallOptions::new().timeout(Duration::ZERO));
    assert_eq!(client.send(late).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(client.refusals(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_begins_while_a_call_waits_holds_it_too() {
    let limits = ["bulkhead.max_concurrent = 1", "rate_limit = { rate = '1/s', burst = 1 }"];
    for (limit, batch) in limits.into_iter().flat_map(|limit| [(limit, false), (limit, true)]) {
        let settings = format!("{limit}\nbatch = {batch}\nretry.max_attempts = 1\nretry_after.strict = true");
        let client = Scripted::new(&settings, |arrival| match arrival.number {
            0 => reply(429).asking_to_wait(5).after(10),
            _ => reply(200),
        });
        assert_eq!(client.get_at_once(2, "http://a").await, [Some(429), Some(200)]);
        assert!((5010..7000).contains(&client.times()[1]), "{settings}: {}", client.timeline());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_on_our_side_does_not_make_a_call_slow() {
    for limit in ["bulkhead.max_concurrent = 1", "rate_limit = { rate = '10/s', burst = 1 }"] {
        for (latency, share) in [(100, 0.0), (151, 1.0)] {
            let settings = format!("{limit}\nbreaker.slow_call.over = '150ms'");
            let client = Scripted::new(&settings, move |_| reply(200).after(latency));
            client.get_at_once(5, "http://a").await;
            assert_eq!(client.origin("http://a").breaker.slow_call_rate, share, "{limit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_an_open_breaker_without_being_refused() {
    let settings = "batch = true\nbreaker = { consecutive_failures = 1, open_for = '5s' }";
    let client = Scripted::new(settings, |arrival| reply(if arrival.number == 0 { 500 } else { 200 }));
    assert_eq!(client.get("http://a").await, Some(200));
    assert!((5000..6500).contains(&client.times()[1]), "{}", client.timeline());
    assert_eq!(client.refusals(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_uses_no_turn_of_its_rate_limit_while_the_breaker_is_open() {
    let settings = "batch = true\nrate_limit = { rate = '1/min', burst = 2 }
                    breaker = { consecutive_failures = 1, open_for = '5s' }";
    let client = Scripted::new(settings, |arrival| reply(if arrival.number == 0 { 500 } else { 200 }));
    assert_eq!(client.get("http://a").await, Some(200));
    assert!(client.times()[1] < 6500, "{}", client.timeline());
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_while_the_breaker_ramps_up() {
    let settings = "batch = true\nbreaker = { consecutive_failures = 1, open_for = '1s', probes = 1, ramp_up = '10s' }";
    let client = Scripted::new(settings, |arrival| reply(if arrival.number == 0 { 500 } else { 200 }));
    assert_eq!(client.get("http://a").await, Some(200));
    assert_eq!(client.get_at_once(20, "http://a").await, [Some(200); 20]);
    assert_eq!(client.refusals(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_refused_once_the_breaker_has_been_open_for_its_whole_limit() {
    for (later, refused_at) in [(9999, 10_000), (10_000, 10_000)] {
        let client = Scripted::new("batch = true\nbatch_max_wait = '10s'", |_| reply(200));
        client.get("http://a").await;
        client.layer.control(Control::ForceOpen);
        sleep(ms(later)).await;
        assert_eq!(client.send(get("http://a")).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
        assert!((refused_at..refused_at + 100).contains(&client.now()), "{later}: {}", client.now());
    }
}

#[tokio::test(start_paused = true)]
async fn chaos_adds_its_latency_before_the_request_or_after_it_and_under_the_time_limit() {
    for (stage, sent_at) in [("before", 2000), ("after", 0)] {
        let chaos = format!("chaos = {{ stage = '{stage}', latency = {{ add = '2s', rate = '100%' }} }}");
        let client = Scripted::new(&chaos, |_| reply(200));
        assert_eq!(client.get("http://a").await, Some(200));
        assert_eq!((client.times(), client.now()), (vec![sent_at], 2000));

        let hurried = with_options(request(Method::POST, "http://a", ""), CallOptions::new().timeout(secs(1)));
        assert_eq!(client.send(hurried).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(client.now(), 3000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_again_if_the_breaker_opens_while_it_waits_for_its_turn() {
    let settings = "batch = true\nrate_limit = { rate = '1/s', burst = 1 }\nretry.max_attempts = 1
                    breaker = { consecutive_failures = 1, open_for = '5s' }";
    let client = Scripted::new(settings, |arrival| reply(if arrival.number == 0 { 500 } else { 200 }).after(10));
    assert_eq!(client.get_at_once(2, "http://a").await, [Some(500), Some(200)]);
    assert_eq!(client.refusals(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_grows_on_answers_and_not_on_error_statuses() {
    let settings = "bulkhead.adaptive = true\nbreaker.enabled = false\nretry.max_attempts = 1";
    for (status, grows) in [(200, true), (500, false)] {
        let client = Scripted::new(settings, move |_| reply(status).after(10));
        client.get("http://a").await;
        let first_limit = client.origin("http://a").bulkhead.limit.unwrap();
        let caller = async || {
            for _ in 0..100 {
                client.get("http://a").await;
            }
        };

        join_all((0..first_limit).map(|_| caller())).await;

        let limit = client.origin("http://a").bulkhead.limit.unwrap();
        assert_eq!(limit > first_limit, grows, "{status}: from {first_limit} to {limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_quick_success_raises_the_limit_of_a_batch_and_each_timeout_lowers_it() {
    let settings = "batch = true\nretry.max_attempts = 1\ntimeout.attempt = '1s'";
    for (answer, limit) in [(reply(200), 35), (reply(404), 32), (Reply::HANG, 29)] {
        let client = Scripted::new(settings, move |_| answer);
        client.get_at_once(3, "http://a").await;
        assert_eq!(client.origin("http://a").bulkhead.limit, Some(limit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_the_bulkhead_names_the_setting_that_had_no_room() {
    for (max_queue, setting) in [(0, "bulkhead.max_concurrent"), (1, "bulkhead.max_queue")] {
        let settings = format!("bulkhead = {{ max_concurrent = 1, max_queue = {max_queue} }}");
        let client = Scripted::new(&settings, |_| reply(200).after(100));
        let critical = with_options(get("http://a"), CallOptions::new().priority(Priority::Critical));
        let calls = [get("http://a"), get("http://a"), critical].map(|request| client.send(request));
        let refusal = join_all(calls).await.remove(1).unwrap_err();
        assert_eq!(refusal.setting(), Some(setting));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_the_cost_limit_does_not_make_a_call_slow() {
    let settings = "cost_limit = { rate = '1/s', burst = 1 }\nbreaker.slow_call.over = '150ms'";
    let client = Scripted::new(settings, |_| reply(200).after(100));
    client.get_at_once(3, "http://a").await;
    assert_eq!((client.times(), client.origin("http://a").breaker.slow_call_rate), (vec![0, 1000, 2000], 0.0));
}
