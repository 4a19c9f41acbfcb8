//! Peers that refuse what is over a quota, and do not say for how long.

use seawall::event::EventKind;

use super::*;

fn quotas() -> [Quota; 6] {
    [
        Quota::window(100, secs(1)),
        Quota::window(45, secs(1)),
        Quota::window(150, secs(10)),
        Quota::bucket(50.0, 1.0),
        Quota::bucket(20.0, 40.0),
        Quota::bucket(400.0, 20.0),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_burst_over_a_quota_all_succeeds_at_little_cost() {
    for (seed, quota) in quotas().into_iter().enumerate() {
        for (status, latency) in [(429, ms(10)), (429, secs(4)), (503, ms(10)), (503, ms(500)), (529, secs(4))] {
            seawall::seed_jitter(seed as u64);
            let bare = Peer::with_quota(quota, status, latency).client(None).at_once(times(350, "http://peer/")).await;
            let events = Log::new();
            let layer = ClientLayer::default().on_event(events.listener());
            let peer = Peer::with_quota(quota, status, latency);
            let protected = peer.client(Some(&layer)).at_once(times(350, "http://peer/")).await;

            let case = format!("{quota:?}, {status}, {latency:?}: {} requests", peer.requests.len());
            assert!(bare <= 150 && protected == 350, "{case}: {bare} bare, {protected} protected");
            assert!(peer.requests.len() <= 875, "{case}");
            assert_eq!(events.count(|kind| matches!(kind, EventKind::BreakerChanged { .. })), 0, "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_all_succeeds_when_the_peer_says_how_long_to_wait_too() {
    let burst = async |layer: Option<&ClientLayer>| {
        let mut quota = Quota::window(50, secs(1));
        let peer = Peer::new(move |_, now| match quota.take(now) {
            true => (reply(200, &[]), ms(10)),
            false => (reply(429, &[("retry-after", "1")]), ms(1)),
        });
        peer.client(layer).at_once((0..350).map(|n| format!("http://peer/items/{n}"))).await
    };
    assert_eq!(side_by_side(burst).await, (50, 350));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_sends_one_request_after_another_waits_for_the_next_window() {
    let crawl = async |layer: Option<&ClientLayer>| {
        let peer = Peer::with_quota(Quota::window(10, secs(2)), 429, ms(10));
        peer.client(layer).in_turn((0..100).map(|n| format!("http://peer/pages/{n}"))).await
    };
    assert_eq!(side_by_side(crawl).await, (10, 100));
}

#[tokio::test(start_paused = true)]
async fn steady_demand_above_a_quota_uses_all_of_it() {
    for status in [429, 503] {
        for quota in [Quota::window(50, secs(1)), Quota::bucket(50.0, 10.0)] {
            let steady = async |layer: Option<&ClientLayer>| {
                let peer = Peer::with_quota(quota, status, ms(30));
                let outcomes = peer.client(layer).steadily(ms(10), times(6000, "http://peer/")).await;
                assert!(peer.requests.len() < 2 * 6000, "{status}, {quota:?}: {} requests", peer.requests.len());
                outcomes.into_iter().filter(|&succeeded| succeeded).count()
            };
            side_by_side(steady).await;
        }
    }
}

fn with_a_throttled_path(status: u16) -> Peer {
    Peer::new(move |request, _| (reply(if request.uri().path() == "/limited" { status } else { 200 }, &[]), ms(5)))
}

fn alternating(count: usize) -> impl Iterator<Item = String> {
    ["http://peer/good", "http://peer/limited"].into_iter().map(String::from).cycle().take(count)
}

#[tokio::test(start_paused = true)]
async fn a_path_that_is_always_throttled_leaves_the_others_alone_and_gets_little_load() {
    for status in [429, 503] {
        let peer = with_a_throttled_path(status);
        let outcomes = peer.client(Some(&ClientLayer::default())).steadily(ms(5), alternating(4000)).await;
        assert!(outcomes.iter().step_by(2).all(|&succeeded| succeeded));
        // Each first attempt left as it would have without seawall.
        let good = peer.requests.all().into_iter().filter(|(path, _)| path == "/good").map(|(_, at)| at);
        assert!(good.eq((0..2000).map(|number| ms(10) * number)));
        assert!(peer.requests_to("/limited") <= 3000, "{status}: {} requests", peer.requests_to("/limited"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_soon_stops_waiting_for_a_path_that_is_always_throttled() {
    let peer = with_a_throttled_path(429);
    let start = Instant::now();
    assert_eq!(peer.client(Some(&ClientLayer::default())).in_turn(alternating(200)).await, 100);
    assert!(peer.requests_to("/limited") <= 310 && start.elapsed() < secs(50), "after {:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn with_no_successes_the_budget_bounds_the_resends_and_a_503_is_a_failure() {
    for (status, opens) in [(429, false), (503, true)] {
        let layer = ClientLayer::default();
        let peer = Peer::new(move |_, _| (reply(status, &[]), ms(5)));
        let start = Instant::now();
        peer.client(Some(&layer)).at_once(times(2000, "http://peer/")).await;
        assert!(peer.requests.len() <= 2150 && start.elapsed() < secs(2), "{status}: {}", peer.requests.len());
        assert_eq!(!layer.snapshot().origins["http://peer"].breaker.state.is_closed(), opens);
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_resent_after_a_429_and_never_after_a_503() {
    for (status, successes) in [(429, 100), (503, 20)] {
        let peer = Peer::with_quota(Quota::window(20, secs(1)), status, ms(10));
        let client = peer.client(Some(&ClientLayer::default()));
        let posts = (0..100).map(|_| client.succeeds(request(Method::POST, "http://peer/", "an order")));
        assert_eq!(join_all(posts).await.into_iter().filter(|&succeeded| succeeded).count(), successes);
        assert!(status == 429 || peer.requests.len() == 100);
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_user_wrote_still_binds() {
    let burst = async |settings, status| {
        let layer = client_layer(settings);
        let peer = Peer::with_quota(Quota::window(10, secs(20)), status, ms(10));
        peer.client(Some(&layer)).at_once(times(60, "http://peer/")).await;
        let is_open = !layer.snapshot().origins["http://peer"].breaker.state.is_closed();
        (peer.requests.len(), is_open)
    };
    assert_eq!(burst("retry.max_attempts = 1", 429).await, (60, false));
    assert!(burst("retry.max_attempts = 2", 429).await.0 <= 110);
    assert_eq!(burst("retry.budget = { burst = 5, ratio = 0, min_per_second = 0 }", 429).await, (65, false));
    assert!(burst("breaker.failure_statuses = [503]", 503).await.1);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_turn_never_comes_gets_its_last_response_in_time() {
    let layer = client_layer("timeout.total = '5s'");
    let peer = Peer::with_quota(Quota::window(10, secs(60)), 429, ms(10));
    let client = peer.client(Some(&layer));
    let start = Instant::now();
    let watch = async {
        sleep(secs(2)).await;
        layer.snapshot().origins["http://peer"].throttled
    };
    let (results, waiting) = tokio::join!(join_all((0..100).map(|_| client.send(get("http://peer/")))), watch);
    assert_eq!(results.iter().filter(|result| matches!(result, Ok(429))).count(), 90);
    assert!(start.elapsed() <= secs(5) && waiting > 80, "{waiting} were waiting");
}
