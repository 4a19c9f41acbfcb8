//! The copy that is sent beside an attempt which is slow.

use super::*;

const ONE_ENDPOINT: &str = "logical_name = 'orders'\nendpoints = ['http://a']";

fn first_hangs(arrival: &Arrival) -> Reply {
    if arrival.number == 0 { Reply::HANG } else { reply(200) }
}

fn put() -> Request<Body> {
    request(Method::PUT, "http://orders", "an order")
}

#[tokio::test(start_paused = true)]
async fn a_hung_read_gets_a_backup_only_if_it_has_an_attempt_left() {
    let no_retry = CallOptions::new().no_retry();
    let cases = [
        ("", CallOptions::new(), "a@0 a@10000"),
        ("", no_retry, "a@0"),
        ("retry.max_attempts = 1", CallOptions::new(), "a@0"),
    ];
    for (settings, options, timeline) in cases {
        let client = Scripted::new(settings, first_hangs);
        drop(client.send(with_options(get("http://a"), options)).await);
        assert_eq!(client.timeline(), timeline, "{settings}");
    }

    for (max_attempts, timeline) in [(2, "a@0 a@100"), (3, "a@0 a@100 a@10100")] {
        let settings = format!("retry.max_attempts = {max_attempts}");
        let client = Scripted::new(&settings, |arrival| if arrival.number == 0 { reply(500) } else { Reply::HANG });
        client.get("http://a").await;
        assert_eq!(client.timeline(), timeline);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_write_gets_a_backup_only_if_the_caller_marked_it() {
    let cases = [
        (WITH_STANDBY, with_options(put(), CallOptions::new().hedge(true)), "a@0 b@10000"),
        (WITH_STANDBY, put(), "a@0"),
        (ONE_ENDPOINT, put(), "a@0"),
        ("", put(), "orders@0"),
        (WITH_STANDBY, keyed_post("http://orders"), "a@0"),
        (WITH_STANDBY, with_options(put(), CallOptions::new().hedge(false)), "a@0"),
        (WITH_STANDBY, with_header(put(), "upgrade", "websocket"), "a@0"),
    ];
    for (settings, request, timeline) in cases {
        let client = Scripted::new(settings, first_hangs);
        drop(client.send(request).await);
        assert_eq!(client.timeline(), timeline, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_only_for_reads() {
    for (request, timeline) in [(get("http://orders"), "a@0 b@100"), (put(), "a@0")] {
        let client = Scripted::new(&format!("{WITH_STANDBY}\nhedge.after = '100ms'"), first_hangs);
        let is_read = request.method().is_safe();
        assert_eq!(client.send(request).await.ok(), is_read.then_some(200));
        assert_eq!(client.timeline(), timeline);
    }
}

#[tokio::test(start_paused = true)]
async fn when_both_fail_the_caller_gets_the_one_that_asks_for_the_longer_wait_and_else_the_earlier_one() {
    // The backup leaves at 10 s.
    let cases = [
        (reply(500).after(11_000), reply(502).asking_to_wait(2).after(2000), 502),
        (reply(500).asking_to_wait(5).after(11_000), reply(502).asking_to_wait(2).after(2000), 500),
        (reply(500).after(11_000), reply(502).after(2000), 500),
        (reply(500).after(12_000), reply(502).after(1000), 502),
    ];
    for (first, backup, status) in cases {
        let client = Scripted::new("retry.max_attempts = 2", move |arrival| [first, backup][arrival.number]);
        assert_eq!(client.get("http://a").await, Some(status));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_paid_for_unless_it_is_a_backup_that_leaves_a_lagging_endpoint_for_a_sound_one() {
    // The settings, the calls that hang at `a`, when their copies have left, and the tokens that those took.
    let cases = [
        ("", 1, 10_001, 1),
        ("", 3, 10_001, 0),
        ("retry.budget.burst = 100", 3, 10_001, 0),
        ("hedge.after = '6s'", 3, 6001, 3),
    ];
    for (settings, calls, later, tokens) in cases {
        let client = Scripted::new(&format!("{WITH_STANDBY}\n{settings}"), |_| Reply::HANG);
        let _calls = Vec::from_iter((0..calls).map(|_| client.start(get("http://orders"))));
        sleep(ms(later)).await;
        assert_eq!(client.times().len(), 2 * calls);
        assert_eq!(client.origin("http://a").budget, Some(10 - tokens), "{settings}, {calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn among_many_late_reads_only_those_that_a_later_one_has_overtaken_get_a_backup() {
    for (last, requests) in [(Reply::HANG, 6), (reply(200).after(10), 11)] {
        let client = Scripted::new("", move |arrival| if arrival.number == 5 { last } else { Reply::HANG });
        client.get_at_once(6, "http://a").await;
        assert_eq!(client.times().len(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_learns_its_percentile_from_answers_and_not_from_failures() {
    let settings = "hedge.after = 'p90'\nbreaker.enabled = false\nretry.statuses = []";
    for (status, is_hedged) in [(200, true), (500, false)] {
        let client = Scripted::new(settings, move |arrival| match &*arrival.path {
            "/hangs" => Reply::HANG,
            _ => reply(status).after(10),
        });
        client.get_at_once(200, "http://a").await;
        client.start(get("http://a/hangs"));
        sleep(ms(500)).await;
        assert_eq!(client.times_of("/hangs").len() > 1, is_hedged, "{status}");
    }
}
