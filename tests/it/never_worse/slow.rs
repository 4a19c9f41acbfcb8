//! Calls that are slow and healthy, over real sockets.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::BodyExt;
use seawall::{ErrorKind, is_timeout};

use super::*;

/// Answers each request `delay` after its head, and counts them.
async fn answering_after(delay: impl Fn(usize) -> Duration + Clone + Send + Sync + 'static) -> (String, Log<()>) {
    let heads = Log::new();
    let log = heads.clone();
    let url = raw_upstream(move |_| {
        let delay = delay(log.push(()));
        async move {
            sleep(delay).await;
            status(200)
        }
    });
    (url.await, heads)
}

/// Reads `piece` bytes of each request's body every 10 ms, and counts the requests.
async fn reading_slowly(piece: usize) -> (String, Log<()>) {
    let heads = Log::new();
    let log = heads.clone();
    let url = raw_upstream(move |request| {
        log.push(());
        async move {
            let mut body = request.into_body();
            while let Some(Ok(frame)) = body.frame().await {
                sleep(ms(10).mul_f64(frame.data_ref().map_or(0, Bytes::len) as f64 / piece as f64)).await;
            }
            status(200)
        }
    });
    (url.await, heads)
}

#[tokio::test(start_paused = true)]
async fn a_get_that_takes_twelve_seconds_succeeds() {
    pace_the_clock();
    through_both_clients(1, async |client| {
        let (url, heads) = answering_after(|_| secs(12)).await;
        let start = Instant::now();
        let successes = client.in_turn([url]).await;
        assert_took(start, secs(12));
        assert!(heads.len() <= 2);
        successes
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_get_whose_first_connection_hangs_is_rescued_after_ten_seconds() {
    pace_the_clock();
    each_client(async |via| {
        let (url, _) = answering_after(|n| secs(if n == 0 { 3600 } else { 0 })).await;
        let start = Instant::now();
        let response = via.with(ClientLayer::default()).get(&url).await.unwrap();
        assert_took(start, secs(10));
        assert_eq!(attempts(&response).count(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_second_request_is_sent_beside_one_that_must_go_alone() {
    let one_attempt = client_layer("retry.max_attempts = 1");
    let waits = client_layer("timeout.slow_attempt = 'wait'");
    let cases = [(ClientLayer::default(), Method::PUT), (one_attempt, Method::GET), (waits, Method::GET)];
    for (layer, method) in cases {
        let peer = Peer::new(|_, _| (reply(200, &[]), secs(25)));
        assert!(peer.client(Some(&layer)).succeeds(request(method, "http://peer/", "")).await);
        assert_eq!(peer.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_post_gets_all_of_a_short_total() {
    pace_the_clock();
    each_client(async |via| {
        let (url, heads) = answering_after(|_| ms(1500)).await;
        let post = with_header(request(Method::POST, &url, "an order"), "idempotency-key", "k");
        assert_eq!(via.caller("timeout.total = '3s'").send(post).await.unwrap().status(), 200);
        assert_eq!(heads.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_limit_gives_way_to_the_requests_own_unless_it_is_hard() {
    pace_the_clock();
    let (url, _) = answering_after(|_| secs(35)).await;
    let call = async |layer: Option<ClientLayer>| {
        let mut request = request(Method::POST, &url, "");
        request.extensions_mut().insert(OwnTimeout(secs(120)));
        Sender::reqwest(layer.as_ref()).succeeds(request).await
    };
    let hard = client_layer("timeout.stretch = false");
    assert_eq!(tokio::join!(call(None), call(Some(ClientLayer::default())), call(Some(hard))), (true, true, false));
}

#[tokio::test(start_paused = true)]
async fn a_steady_upload_from_memory_is_sent_once_however_long_it_takes() {
    pace_the_clock();
    let upload = Bytes::from(vec![0; 20 << 20]);
    through_both_clients(1, async |client| {
        // 40 s at half a MiB a second.
        let (url, heads) = reading_slowly(5243).await;
        let succeeded = client.succeeds(request(Method::PUT, &url, upload.clone())).await;
        assert_eq!(heads.len(), 1);
        succeeded.into()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_takes_a_minute_is_sent_once_and_one_that_stalls_times_out() {
    pace_the_clock();
    let steady = through_both_clients(1, async |client| {
        let (url, heads) = reading_slowly(1 << 20).await;
        let succeeded = client.succeeds(request(Method::PUT, &url, trickle(60, secs(1)))).await;
        assert_eq!(heads.len(), 1);
        succeeded.into()
    });
    let stalled = each_client(async |via| {
        let (url, _) = reading_slowly(1 << 20).await;
        let pieces =
            stream::iter(0..5).then(async |_| sleep(secs(1)).await).map(|()| Ok(Frame::data(Bytes::from("x"))));
        let body = streamed(pieces.chain(stream::pending()));
        let start = Instant::now();
        let failed = via.with(ClientLayer::default()).send(request(Method::PUT, &url, body)).await.unwrap_err();
        assert_took(start, secs(35));
        assert_eq!(failed.kind(), ErrorKind::Timeout);
    });
    tokio::join!(steady, stalled);
}

#[tokio::test(start_paused = true)]
async fn one_call_tells_both_kinds_of_timeout_from_other_errors() {
    pace_the_clock();
    let server = upstream(|_, _| Act::Stall).await;
    let client = reqwest_client(&client_layer("timeout.total = '2s'\nretry.max_attempts = 1"));
    let ours = client.get(&server.url).send().await.unwrap_err();
    let reqwests = client.get(&server.url).timeout(secs(1)).send().await.unwrap_err();
    let (_port, closed) = closed_port();
    let refused = client.get(closed).send().await.unwrap_err();
    assert_eq!([&ours, &reqwests, &refused].map(|error| is_timeout(error)), [true, true, false]);
    assert!(ours.is_middleware() && reqwests.is_timeout());
}

#[tokio::test(start_paused = true)]
async fn twelve_thousand_quick_calls_at_once_all_succeed() {
    assert_eq!(modelled(cases::quick_burst).await, (12_000, 12_000));
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_that_works_only_once_is_not_lost_to_the_refusal_of_its_copy() {
    assert_eq!(modelled(cases::slow_link_that_works_once).await, (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_failure_does_not_keep_the_permit_that_its_copy_waits_for() {
    let failure = Response::builder().status(500).body(trickle(1, secs(1))).unwrap();
    let mut first = Some((failure, secs(12)));
    let peer = Peer::new(move |_, _| first.take().unwrap_or_else(|| (reply(200, &[]), ms(1))));
    let layer = client_layer("bulkhead = { max_concurrent = 1, hold = 'body' }");
    assert_eq!(peer.client(Some(&layer)).in_turn(["http://peer/"]).await, 1);
}
