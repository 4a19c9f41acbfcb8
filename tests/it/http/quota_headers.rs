//! Headers that tell of a spent quota, through the README's own clients.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use http::Method;
use seawall::ClientLayer;
use tokio::time::Instant;
use tower::ServiceExt;

use crate::support::*;

/// The status of a GET through the default policy, or `None` if the call failed.
async fn get(layer: &ClientLayer, is_reqwest: bool, url: &str) -> Option<u16> {
    let status = if is_reqwest {
        layer.reqwest(bare_reqwest()).unwrap().get(url).send().await.ok()?.status()
    } else {
        hyper_client(layer).oneshot(request(Method::GET, url, "")).await.ok()?.status()
    };
    Some(status.as_u16())
}

#[tokio::test(start_paused = true)]
async fn a_429_with_only_the_common_rate_limit_headers_is_waited_out() {
    pace_the_clock();
    let now = Duration::from_secs(1_772_532_000);
    let date = "Tue, 03 Mar 2026 10:00:00 GMT";
    let resets = ["5".to_owned(), (now + secs(5)).as_secs().to_string(), (now + secs(5)).as_millis().to_string()];
    let cases = resets.into_iter().flat_map(|reset| [(false, reset.clone()), (true, reset)]);
    join_all(cases.map(async |(is_reqwest, reset)| {
        let renews_at = Instant::now() + secs(5);
        let name = reset.clone();
        let server = upstream(move |_, _| {
            let spent = [("date", date), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)];
            if Instant::now() < renews_at { answer(429, &spent, "") } else { status(200) }
        });
        let server = server.await;
        let result = get(&ClientLayer::default(), is_reqwest, &server.url).await;
        assert_eq!((result, server.seen.len()), (Some(200), 2), "{name}");
    }))
    .await;
}

#[tokio::test]
async fn a_response_from_a_cache_pauses_nothing() {
    let in_15_minutes = (UNIX_EPOCH.elapsed().unwrap() + secs(900)).as_secs().to_string();
    let cases = [
        (200, vec![("age", "120"), ("ratelimit-remaining", "0"), ("ratelimit-reset", "900")]),
        (200, vec![("age", "0"), ("ratelimit", "default;r=0;t=900")]),
        (429, vec![("age", "120"), ("retry-after", "900")]),
        (429, vec![("age", "1"), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", in_15_minutes.leak())]),
    ];
    // By default one 429 holds no other call back, whether or not it is from a cache.
    let policies = ["", "retry_after.strict = true"];
    for (code, headers) in cases {
        for (policy, is_reqwest) in policies.into_iter().flat_map(|policy| [(policy, false), (policy, true)]) {
            let cached = headers.clone();
            let server = upstream(move |before, _| if before == 0 { answer(code, &cached, "") } else { status(200) });
            let url = format!("{}/login", server.await.url);
            let layer = client_layer(policy);
            assert_eq!(get(&layer, is_reqwest, &url).await, Some(code), "{headers:?}");
            assert_eq!(get(&layer, is_reqwest, &url).await, Some(200), "{headers:?}");
        }
    }
}

/// Some caches give every response that they pass on an age of zero.
#[tokio::test]
async fn a_429_that_a_cache_has_only_passed_on_starts_a_pause() {
    let server = upstream(|_, _| answer(429, &[("age", "0"), ("retry-after", "900")], "")).await;
    let layer = client_layer("retry_after.strict = true");
    assert_eq!(get(&layer, false, &server.url).await, Some(429));
    assert_eq!((get(&layer, false, &server.url).await, server.seen.len()), (None, 1));
}
