//! Peers that are partly broken, or that were down a moment ago.

use seawall::BreakerState;

use super::*;

#[tokio::test]
async fn a_few_calls_to_a_broken_path_do_not_shut_out_the_others() {
    through_both_clients(20, async |client| {
        let server = upstream(|_, seen| status(if seen.path == "/broken" { 500 } else { 200 })).await;
        client.in_turn(times(4, &format!("{}/broken", server.url))).await;
        client.in_turn(times(20, &server.url)).await
    })
    .await;
}

/// Three calls in ten go to a path that always fails, and that answers much sooner than the others.
#[tokio::test(start_paused = true)]
async fn a_path_that_takes_a_third_of_the_calls_and_fails_them_harms_no_other() {
    let urls = || (0..3000).map(|n| format!("http://peer/{}", if n % 10 < 3 { "broken" } else { "good" }));
    for gap in [ms(1), ms(20), ms(400)] {
        let mixed = async |layer: Option<&ClientLayer>| {
            let peer = Peer::new(|request, _| match request.uri().path() {
                "/broken" => (reply(500, &[]), ms(1)),
                _ => (reply(200, &[]), ms(500)),
            });
            peer.client(layer).steadily(gap, urls()).await.into_iter().filter(|&succeeded| succeeded).count()
        };
        assert_eq!(side_by_side(mixed).await, (2100, 2100), "a call every {gap:?}");
    }
}

#[tokio::test]
async fn a_redirect_to_a_host_that_is_down_fails_only_those_calls() {
    let (_port, refusing) = closed_port();
    let failing = upstream(|_, _| status(500)).await;
    for elsewhere in [refusing, failing.url] {
        let redirected = async |layer: Option<&ClientLayer>| {
            let elsewhere = elsewhere.clone();
            let server = upstream(move |_, seen| match seen.path.starts_with("/files/") {
                true => answer(302, &[("location", &elsewhere)], ""),
                false => status(200),
            });
            let url = server.await.url;
            let client = Sender::reqwest(layer);
            client.at_once((0..30).map(|n| format!("{url}/files/{n}"))).await;
            client.at_once(times(20, &format!("{url}/orders"))).await
        };
        assert_eq!(side_by_side(redirected).await, (20, 20));
    }
}

#[tokio::test]
async fn a_host_that_refuses_reqwests_connections_on_many_routes_is_shut_out_on_all() {
    let (_port, url) = closed_port();
    let layer = client_layer("retry.max_attempts = 1");
    let client = Sender::reqwest(Some(&layer));
    client.in_turn(('a'..='l').map(|name| format!("{url}/{name}"))).await;
    let error = client.send(get(&format!("{url}/new"))).await.unwrap_err();
    assert_eq!(seawall::Error::find(&*error).unwrap().kind(), seawall::ErrorKind::BreakerOpen);
}

#[tokio::test(start_paused = true)]
async fn a_passing_failure_of_a_cdn_or_an_overloaded_api_is_retried() {
    for status in [421, 425, 520, 521, 522, 523, 524, 529] {
        for method in [Method::GET, Method::POST] {
            let mut statuses = [status, 200].into_iter();
            let peer = Peer::new(move |_, _| (reply(statuses.next().unwrap(), &[]), ms(1)));
            let is_safe = method == Method::GET || status < 500;
            let succeeded =
                peer.client(Some(&ClientLayer::default())).succeeds(request(method, "http://peer/", "")).await;
            assert_eq!(succeeded, is_safe, "{status}");
        }
    }
}

/// Down from the tenth second to the seventieth, in the way that `down` says.
fn outage(down: fn() -> (Response<Body>, Duration)) -> Peer {
    Peer::new(move |_, now| if (secs(10)..secs(70)).contains(&now) { down() } else { (reply(200, &[]), ms(20)) })
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_back_is_used_within_three_seconds() {
    let kinds: [fn() -> _; 3] =
        [|| (reply(500, &[]), ms(1)), || (reply(503, &[]), ms(1)), || (reply(200, &[]), secs(3600))];
    for (kind, down) in kinds.into_iter().enumerate() {
        seawall::seed_jitter(kind as u64);
        let peer = outage(down);
        let outcomes = peer.client(Some(&ClientLayer::default())).steadily(ms(20), times(5500, "http://peer/")).await;
        assert!(outcomes[73 * 50..].iter().all(|&succeeded| succeeded), "kind {kind}");
        let while_open = peer.requests.all().iter().filter(|(_, at)| (secs(50)..secs(70)).contains(at)).count();
        assert!(while_open <= 100, "kind {kind}: {while_open} requests for 1000 calls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_after_an_outage_that_ended_unseen_all_succeeds() {
    let later = async |layer: Option<&ClientLayer>| {
        let client = outage(|| (reply(500, &[]), ms(1))).client(layer);
        sleep(secs(60)).await;
        client.at_once(times(50, "http://peer/")).await;
        let state = layer.map(|layer| layer.snapshot().origins["http://peer"].breaker.state);
        assert_ne!(state, Some(BreakerState::Closed));
        sleep(secs(20)).await;
        client.at_once(times(100, "http://peer/")).await
    };
    assert_eq!(side_by_side(later).await, (100, 100));
}

#[tokio::test(start_paused = true)]
async fn retries_count_in_a_breaker_whose_threshold_was_written() {
    for (settings, calls) in [("", 1), ("breaker.failure_rate = '90%'", 3), ("breaker.count_retries = true", 3)] {
        let layer = client_layer(settings);
        Peer::new(|_, _| (reply(500, &[]), ms(1))).client(Some(&layer)).in_turn(["http://peer/"]).await;
        assert_eq!(layer.snapshot().origins["http://peer"].breaker.calls, calls, "{settings}");
    }
}
