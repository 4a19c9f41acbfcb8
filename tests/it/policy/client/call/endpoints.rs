//! Which endpoint each request goes to, and how soon.

use seawall::http::EndpointState;

use super::*;

fn with_standby(settings: &str, script: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> Scripted {
    Scripted::new(&format!("{WITH_STANDBY}\n{settings}"), script)
}

/// `a` gives `replies` in turn, and then succeeds as `b` does.
fn a_gives(replies: &'static [Reply]) -> impl Fn(&Arrival) -> Reply + Send + Sync + 'static {
    let requests = Log::new();
    move |arrival| {
        let scripted = (arrival.host == "a").then(|| replies.get(requests.push(()))).flatten();
        scripted.copied().unwrap_or(reply(200).after(10))
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_fails_over_at_once_and_backs_off_when_it_has_been_everywhere() {
    let client = with_standby("retry.max_attempts = 4", |_| reply(500));
    client.get("http://orders").await;
    assert_eq!(client.timeline(), "a@0 b@0 a@200 b@600");
}

#[tokio::test(start_paused = true)]
async fn a_failover_counts_as_an_attempt() {
    let settings = "logical_name = 'orders'\nendpoints = ['http://a', 'http://b', 'http://c']\nretry.max_attempts = 2";
    let client = Scripted::new(settings, |_| reply(500));
    client.get("http://orders").await;
    assert_eq!(client.times(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_must_stay_backs_off_though_another_endpoint_is_sound() {
    let client = with_standby("", |_| reply(500));
    client.send(keyed_post("http://orders")).await.unwrap();
    assert_eq!(client.timeline(), "a@0 a@100 a@300 a@700");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_shut_off_or_has_asked_for_a_pause_is_not_tried() {
    let client = with_standby("", |_| reply(200));
    client.layer.control_key("http://a", Control::ForceOpen).unwrap();
    client.get("http://orders").await;
    assert_eq!((client.timeline(), client.refusals()), ("b@0".to_owned(), 0));

    let client = with_standby("retry_after.strict = true", a_gives(const { &[reply(429).asking_to_wait(5)] }));
    client.get("http://orders").await;
    client.get("http://orders").await;
    sleep(secs(7)).await;
    client.get("http://orders").await;
    assert_eq!(client.timeline(), "a@0 b@0 b@10 a@7020");
}

#[tokio::test(start_paused = true)]
async fn a_call_backs_off_if_every_endpoint_would_refuse_it() {
    let client = with_standby("breaker = { consecutive_failures = 1, open_for = '200ms' }", |_| reply(500));
    client.layer.control_key("http://b", Control::ForceOpen).unwrap();
    assert_eq!(client.send(get("http://orders")).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
    assert_eq!((client.timeline(), client.now(), client.refusals()), ("a@0".to_owned(), 100, 1));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_read_moves_on_if_its_endpoint_leaves_the_list_while_it_waits() {
    let settings = "logical_name = 'orders'\nendpoints = ['http://a']";
    let client = Scripted::new(settings, a_gives(const { &[reply(200), reply(429)] }));
    client.get("http://orders").await;
    let call = client.start(get("http://orders"));
    sleep(ms(50)).await;
    client.layer.set_endpoints(["http://b"]).unwrap();
    assert_eq!(call.await.unwrap().unwrap(), 200);
    assert_eq!(client.timeline(), "a@0 a@0 b@100");
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_queues_while_its_endpoint_leaves_moves_on_only_if_it_may_run_twice() {
    let cases = [(get("http://orders"), "a@0 a@50 b@1050", 0), (keyed_post("http://orders"), "a@0 a@50", 1)];
    for (request, timeline, refusals) in cases {
        let settings = "logical_name = 'orders'\nendpoints = ['http://a']\nbulkhead.max_concurrent = 1";
        let client = Scripted::new(settings, a_gives(const { &[reply(500), reply(200).after(1000)] }));
        let call = client.start(request);
        sleep(ms(50)).await;
        client.start(get("http://orders"));
        sleep(ms(450)).await;
        client.layer.set_endpoints(["http://b"]).unwrap();
        drop(call.await.unwrap());
        assert_eq!((&*client.timeline(), client.refusals()), (timeline, refusals));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_success_tells_how_quick_an_endpoint_is() {
    for (status, latencies) in [(200, [Some(ms(30)), None]), (404, [None, None]), (500, [None, Some(ms(10))])] {
        let client = with_standby("", move |arrival| match &*arrival.host {
            "a" => reply(status).after(30),
            _ => reply(200).after(10),
        });
        client.get_at_once(10, "http://orders").await;
        let endpoints = client.layer.snapshot().endpoints;
        assert_eq!(Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.latency)), latencies, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_of_failures_is_ended_by_any_other_answer_but_not_by_a_caller_who_left() {
    const FAILURE: Reply = reply(500);
    let cases: [(&[Reply], _); 3] = [
        (const { &[FAILURE, FAILURE, reply(429), FAILURE] }, EndpointState::Healthy),
        (const { &[FAILURE, FAILURE, reply(404), FAILURE] }, EndpointState::Healthy),
        (&[FAILURE, FAILURE, Reply::HANG, FAILURE], EndpointState::Failing),
    ];
    for (replies, state) in cases {
        let client = with_standby("retry.max_attempts = 1", a_gives(replies));
        for _ in replies {
            drop(client.send(with_options(get("http://orders"), CallOptions::new().timeout(ms(100)))).await);
        }
        assert_eq!(client.layer.snapshot().endpoints[0].state, state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_must_return_to_an_endpoint_waits_as_long_as_that_one_asked() {
    let replies = [reply(500).asking_to_wait(5), reply(500), reply(200)];
    let settings = "logical_name = 'orders'\nendpoints = ['http://a', 'http://b']";
    let client = Scripted::new(settings, move |arrival| replies[arrival.number]);
    let call = client.start(get("http://orders"));
    sleep(ms(50)).await;
    client.layer.set_endpoints([format!("http://{}", client.arrivals.all()[0].host)]).unwrap();
    assert_eq!(call.await.unwrap().unwrap(), 200);
    assert_eq!(client.times(), [0, 0, 5000]);
}
