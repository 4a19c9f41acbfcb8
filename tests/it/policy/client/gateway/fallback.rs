//! When a client's call turns to its fallback, and what it does if that has no answer.

use seawall::http::{HttpFallback, is_fallback};
use seawall::{ErrorKind, Fallback, TimeoutLayer};

use super::*;

/// The status that a call ended with, whether that is the fallback's, and the milliseconds that it took.
type Ended = (Option<u16>, bool, u128);

async fn call(layer: &ClientLayer, peer: &Peer, repeatable: bool, deadline: Duration) -> Ended {
    let started = Instant::now();
    let response = TimeoutLayer::new(deadline).layer(layer.layer(peer.clone())).oneshot(post(repeatable)).await.ok();
    let from_fallback = response.as_ref().is_some_and(|response| is_fallback(response.headers()));
    (response.map(|response| response.status().as_u16()), from_fallback, started.elapsed().as_millis())
}

/// A peer that gives `answer` the number of earlier requests, and the log of its requests.
fn scripted<F>(answer: impl Fn(usize) -> F + Clone + Send + Sync + 'static) -> (Peer, Log<()>)
where
    F: Future<Output = Answer> + Send + 'static,
{
    let requests = Log::new();
    let log = requests.clone();
    (peer(move |_| answer(log.push(()))), requests)
}

fn spare(delay: Duration) -> HttpFallback {
    Fallback::service(peer(move |_| reply_after(delay, 200)))
}

fn constant() -> HttpFallback {
    Fallback::response(Response::new("[]"))
}

#[tokio::test(start_paused = true)]
async fn no_kind_of_fallback_waits_for_a_peer_that_throttles() {
    for fallback in [spare(ms(0)), Fallback::from_fn(|_| reply_after(ms(0), 200)), constant()] {
        let layer = client_layer("").fallback(fallback);
        let (a, requests) = scripted(async |_| throttle(2));
        for _ in 0..10 {
            assert_eq!(call(&layer, &a, false, Duration::MAX).await, (Some(200), true, 0));
        }
        assert!(requests.len() < 10, "a pause spares the peer");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_fallback_has_no_answer_goes_on_as_if_it_had_none() {
    let (down, asked) = scripted(|_| reply_after(ms(10), 503));
    for fallback in [Fallback::service(down), Fallback::from_fn(async |_| Err("not cached".into()))] {
        let layer = client_layer("").fallback(fallback.clone());
        let (a, _) = scripted(async |earlier| if earlier == 0 { throttle(2) } else { reply_after(ms(0), 200).await });
        assert!(matches!(call(&layer, &a, false, Duration::MAX).await, (Some(200), false, 2000..2500)));

        let layer = client_layer("rate_limit.rate = '1/s'").fallback(fallback);
        call(&layer, &a, false, Duration::MAX).await;
        assert_eq!(call(&layer, &a, false, Duration::MAX).await, (Some(200), false, 1000));
    }
    assert_eq!(asked.len(), 2, "once for each call that needed it");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_its_turn_unless_its_fallback_is_somewhere_else_to_go() {
    let only_for_timeouts = spare(ms(0)).when(|failed| failed.kind() == Some(ErrorKind::Timeout));
    for limit in ["rate_limit.rate = '1/s'", "bulkhead.max_concurrent = 1"] {
        for (fallback, second) in [
            (spare(ms(0)), (Some(200), true, 0)),
            (constant(), (Some(200), false, 2000)),
            (only_for_timeouts.clone(), (Some(200), false, 2000)),
        ] {
            let layer = client_layer(limit).fallback(fallback);
            let a = peer(|_| reply_after(secs(1), 200));
            let ended = spaced(2, ms(0), async |_| call(&layer, &a, false, Duration::MAX).await).await;
            assert_eq!(ended, [(Some(200), false, 1000), second], "{limit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_though_it_has_a_fallback() {
    let layer = client_layer("batch = true").fallback(spare(ms(0)));
    let (a, _) = scripted(async |earlier| if earlier == 0 { throttle(2) } else { reply_after(ms(0), 200).await });
    assert!(matches!(call(&layer, &a, false, Duration::MAX).await, (Some(200), false, 2000..)));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_starts_beside_a_call_that_has_used_half_of_an_inherited_deadline() {
    let hung = peer(|_| reply_after(secs(3600), 200));
    let layer = || client_layer("").fallback(spare(secs(12)));
    assert_eq!(call(&layer(), &hung, true, secs(30)).await, (Some(200), true, 27_000));
    assert_eq!(call(&layer(), &hung, false, secs(30)).await, (None, false, 30_000), "the POST may have run");

    let slow = peer(|_| reply_after(secs(25), 200));
    assert_eq!(call(&layer(), &slow, true, secs(30)).await, (Some(200), false, 25_000), "the call is not cut short");
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_slow_by_nature_is_not_raced_once_that_is_known() {
    let (b, asked) = scripted(|_| reply_after(secs(20), 200));
    let layer = client_layer("").fallback(Fallback::service(b));
    let a = peer(|_| reply_after(secs(20), 200));
    for _ in 0..10 {
        assert_eq!(call(&layer, &a, true, secs(30)).await, (Some(200), false, 20_000));
    }
    assert_eq!(asked.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_may_have_run_under_a_key_of_ours_never_reaches_another_service() {
    let (b, asked) = scripted(|_| reply_after(ms(0), 200));
    let settings = "retry.idempotency_key = 'generate'\nrate_limit.rate = '1/s'";
    let layer = client_layer(settings).fallback(Fallback::service(b));
    let (a, requests) =
        scripted(async |earlier| if earlier == 0 { reply_after(ms(0), 500).await } else { throttle(1) });
    let response = send(&layer, &a, request(Method::POST, "http://a/chat", "an order")).await.unwrap();
    assert_eq!((response.status().as_u16(), asked.len()), (429, 0));
    assert!(requests.len() > 2);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_only_its_own_peer_may_repeat_is_retried_there_before_a_function_is_asked() {
    let layer =
        client_layer("retry.idempotency_key = 'generate'").fallback(Fallback::from_fn(|_| reply_after(ms(0), 203)));
    let (a, _) = scripted(async |earlier| {
        let status = if earlier == 0 { 503 } else { 200 };
        Ok(Response::builder().status(status).header("retry-after", 1).body(Body::empty())?)
    });
    let response = send(&layer, &a, request(Method::POST, "http://a/chat", "an order")).await.unwrap();
    assert_eq!(response.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_a_service_is_asked_before_a_retry_and_a_function_only_if_time_is_short() {
    let function = || Fallback::from_fn(|_| reply_after(ms(0), 200));
    for (fallback, fails_after, is_asked) in [
        (spare(ms(0)), ms(10), true),
        (function(), ms(900), false),
        (function(), ms(1100), true),
        (constant(), ms(1100), false),
    ] {
        let layer = client_layer("").fallback(fallback);
        let (a, _) = scripted(move |earlier| reply_after(fails_after, if earlier == 0 { 500 } else { 200 }));
        let (status, from_fallback, _) = call(&layer, &a, true, secs(10)).await;
        assert_eq!((status, from_fallback), (Some(200), is_asked), "{fails_after:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_is_asked_at_once_after_a_429_that_names_no_wait() {
    let layer = client_layer("").fallback(Fallback::from_fn(|_| reply_after(ms(0), 200)));
    let a = peer(|_| reply_after(ms(0), 429));
    assert_eq!(call(&layer, &a, true, Duration::MAX).await, (Some(200), true, 0));
}

#[tokio::test(start_paused = true)]
async fn the_failed_response_of_a_fallback_is_used_only_if_the_peer_has_no_final_answer() {
    for (last, expected) in [(500, (Some(502), true)), (404, (Some(404), false))] {
        let layer = client_layer("").fallback(Fallback::service(peer(|_| reply_after(ms(0), 502))));
        let (a, _) = scripted(move |earlier| reply_after(ms(0), if earlier == 0 { 500 } else { last }));
        let (status, from_fallback, _) = call(&layer, &a, true, Duration::MAX).await;
        assert_eq!((status, from_fallback), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_constant_never_takes_the_place_of_a_slow_answer() {
    let layer = client_layer("").fallback(constant());
    let slow = peer(|_| reply_after(secs(25), 200));
    assert_eq!(call(&layer, &slow, true, secs(30)).await, (Some(200), false, 25_000));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_gets_a_tenth_of_the_deadline_however_slow_the_peer_usually_is() {
    let layer = client_layer("").fallback(spare(secs(1)));
    let (a, _) = scripted(|earlier| reply_after(secs(if earlier < 10 { 15 } else { 3600 }), 200));
    for _ in 0..10 {
        call(&layer, &a, true, Duration::MAX).await;
    }
    assert_eq!(call(&layer, &a, true, secs(15)).await, (Some(200), true, 14_500));
}
