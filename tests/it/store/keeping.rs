//! Which requests become records, and what a record holds.

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use seawall::dead_letter::Status;
use seawall::event::EventKind;
use seawall::{Control, ErrorKind, Fallback};

use super::*;

on_both_stores!(
    a_failure_is_stored_before_the_caller_hears_with_each_attempt,
    only_failed_writes_are_kept,
    a_record_is_resent_exactly_and_holds_no_credential,
    a_body_that_was_never_read_is_stored_whole_or_not_at_all,
    a_call_in_flight_has_a_leased_record_that_outlives_it,
    a_fallback_carries_the_receipt_and_never_passes_for_a_delivery,
    a_stored_request_is_not_sent_to_a_fallback_service_too,
    filters_pick_and_pages_follow_on,
);

async fn a_failure_is_stored_before_the_caller_hears_with_each_attempt(db: Db) {
    for (via, write_ahead) in [(HYPER, true), (Via { reqwest: true, h2: false, stack: false }, false)] {
        let server = upstream(|n, _| if n == 2 { Act::Reset } else { status([503, 429][n]) }).await;
        let (toml, events) = (format!("retry.max_attempts = 3\ndead_letter.write_ahead = {write_ahead}"), Log::new());
        let client = via.with(db.caller(via, &toml).await.layer.on_event(events.listener()));
        let options = CallOptions::new().tenant("acme").ordering_key("order-1");
        let result = client.send(with_options(request(Method::PUT, &server.url, "x"), options)).await;

        let (letter, receipt) = (db.letters().await.pop().unwrap(), receipt(&result).unwrap().unwrap());
        assert_eq!((letter.id(), letter.queue(), letter.status()), (receipt.id(), "test", Status::Pending));
        assert_eq!(
            (letter.tenant(), letter.ordering_key(), letter.may_have_run()),
            (Some("acme"), Some("order-1"), true)
        );
        let attempts = Vec::from_iter(letter.attempts().iter().map(|attempt| (attempt.status, attempt.may_have_run)));
        assert_eq!(attempts, [(Some(503), true), (Some(429), false), (None, true)]);
        assert_mentions(result.unwrap_err().error, &["kept as dead letter", receipt.id()]);
        assert_eq!(events.count(|kind| matches!(kind, EventKind::DeadLettered { .. })), 1);
    }
}

async fn only_failed_writes_are_kept(db: Db) {
    let ((server, set_status), client) = (switchable(500).await, db.caller(HYPER, "").await);
    assert_eq!(receipt(&client.get(&server.url).await), None);
    for answered in [201, 404] {
        set_status(answered);
        assert_eq!(receipt(&client.post(&server.url).await), None);
    }
    assert_eq!(db.letters().await.len(), 0);

    let keeps_all = db.caller(HYPER, "dead_letter.keep_permanent = true").await;
    assert!(receipt(&keeps_all.post(&server.url).await).unwrap().unwrap().is_parked());
    let (_port, refused) = closed_port();
    drop(client.post(&refused).await);
    let kept = Vec::from_iter(db.letters().await.iter().map(|letter| (letter.status(), letter.may_have_run())));
    assert_eq!(kept, [(Status::Parked, true), (Status::Pending, false)]);
}

async fn a_record_is_resent_exactly_and_holds_no_credential(db: Db) {
    const NASTY: &str = "'); DROP TABLE seawall_letters; --\x1b[2J";
    let ((server, set_status), (other, set_other)) = (switchable(503).await, switchable(503).await);
    let client = db.caller(HYPER, "dead_letter.secret_headers = ['x-signature']").await;
    let body = Vec::from_iter((0..100_000).map(|n| n as u8));
    let url = server.url.replace("://", "://user:SECRET@") + "/a%27b?c=';--";
    let mut put =
        with_options(request(Method::PUT, &url, body.clone()), CallOptions::new().tenant(NASTY).ordering_key("\0"));
    for name in ["authorization", "proxy-authorization", "cookie", "x-api-key", "api-key", "x-signature", "x-marked"] {
        put = with_header(put, name, "SECRET");
    }
    put.headers_mut().get_mut("x-marked").unwrap().set_sensitive(true);
    for value in [&b"\xff\xfe: a"[..], b"", b"b"] {
        put.headers_mut().append("x-odd", HeaderValue::from_bytes(value).unwrap());
    }
    client.send(put).await.unwrap();
    client.send(request(Method::PUT, &other.url, "")).await.unwrap();

    let letter = &db.open().await.list(&Filter::new().tenant(NASTY), None, 9).await.unwrap()[0];
    let stored = letter.request().unwrap();
    assert_eq!((letter.tenant(), stored.uri().to_string()), (Some(NASTY), url.replace("user:SECRET@", "")));
    assert_eq!(Vec::from_iter(stored.headers().keys()), ["x-odd"]);

    set_status(200);
    set_other(200);
    let fresh = async |letter: Letter| {
        let token = if letter.tenant() == Some(NASTY) { "fresh" } else { "another tenant's" };
        Ok(HeaderMap::from_iter([(http::header::AUTHORIZATION, token.parse()?)]))
    };
    assert_eq!(redrive(&client).credentials(&server.url.parse().unwrap(), fresh).run().await.unwrap().delivered, 2);
    let [first, second] = &server.seen.all()[..] else { panic!() };
    assert_eq!((&second.body, &second.path), (&Bytes::from(body), &first.path));
    assert_eq!(
        (second.headers.get_all("x-odd"), &second.headers["authorization"]),
        (first.headers.get_all("x-odd"), &"fresh".parse().unwrap())
    );
    assert!(!other.seen.all()[1].headers.contains_key("authorization"));
}

async fn a_body_that_was_never_read_is_stored_whole_or_not_at_all(db: Db) {
    let (server, client) = (upstream(|_, _| status(200)).await, db.caller(HYPER, "dead_letter.max_body = '10B'").await);
    let post =
        async |body| client.send(with_header(request(Method::POST, &server.url, body), "trailer", "x-sum")).await;
    // Over the limit, it still goes out whole.
    post(trickle(11, ms(1))).await.unwrap();
    client.layer.control(Control::ForceOpen);
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), "1".parse().unwrap())]);
    let refused = post(streamed(stream::iter(
        [Frame::data("12345".into()), Frame::data("67890".into()), Frame::trailers(trailers.clone())].map(Ok),
    )))
    .await;
    assert!(receipt(&refused).unwrap().is_ok() && refused.unwrap_err().kind() == ErrorKind::BreakerOpen);
    for unstorable in [trickle(11, ms(1)), cut_short()] {
        assert_eq!(receipt(&post(unstorable).await), Some(Err(StoreErrorKind::Unstorable)));
    }

    client.layer.control(Control::Reset);
    assert_eq!(redrive(&client).run().await.unwrap().delivered, 1);
    assert_eq!(
        (server.bodies(), &server.seen.all()[1].trailers),
        (vec!["x".repeat(11), "1234567890".into()], &Some(trailers))
    );
}

async fn a_call_in_flight_has_a_leased_record_that_outlives_it(db: Db) {
    let server = upstream(|n, _| if n == 0 { Act::Stall } else { status(200) }).await;
    let client = db.caller(HYPER, "retry.idempotency_key = 'generate'").await;
    let meanwhile = async {
        until(async || server.seen.len() == 1).await;
        let letter = &db.letters().await[0];
        assert_eq!((letter.status(), letter.may_have_run()), (Status::InFlight, true));
        assert_eq!(redrive(&client).force(true).run().await.unwrap(), Default::default());
        assert_eq!(db.open().await.purge(&Filter::new(), 9).await.unwrap(), 0);
    };
    tokio::select! { _ = client.post(&server.url) => unreachable!(), () = meanwhile => {} }

    until(async || redrive(&client).run().await.unwrap().delivered == 1).await;
    let keys = Vec::from_iter(server.seen.all().into_iter().map(|seen| seen.headers["idempotency-key"].clone()));
    assert_eq!((keys.len(), &keys[0]), (2, &keys[1]));
}

async fn a_fallback_carries_the_receipt_and_never_passes_for_a_delivery(db: Db) {
    let (server, via) = (upstream(|_, _| status(503)).await, Via { reqwest: true, h2: false, stack: false });
    let layer = db.caller(via, "").await.layer.fallback(Fallback::response(Response::new("later")));
    let result = via.with(layer.clone()).send(keyed(&server.url, "a")).await;
    assert!(receipt(&result).unwrap().is_ok() && result.unwrap().status() == 200);
    assert_eq!(layer.redrive_reqwest(reqwest_client(&layer)).unwrap().run().await.unwrap().failed, 1);
    assert_eq!(db.bodies().await, ["a"]);
}

async fn a_stored_request_is_not_sent_to_a_fallback_service_too(db: Db) {
    let (server, resent) = (upstream(|_, _| status(429)).await, Log::new());
    let log = resent.clone();
    let spare = tower::service_fn(move |request: Request<Body>| {
        log.push(request.method().clone());
        std::future::ready(Ok::<_, seawall::BoxError>(Response::new(Body::empty())))
    });
    let client = HYPER.with(db.caller(HYPER, "").await.layer.fallback(Fallback::service(spare)));
    // First the failure is a response, and then an error.
    for order in [Control::Reset, Control::ForceOpen] {
        client.layer.control(order);
        assert!(receipt(&client.post(&server.url).await).unwrap().is_ok());
        assert_eq!(client.get(&server.url).await.unwrap().status(), 200);
    }
    assert_eq!(resent.all(), [Method::GET; 2]);
}

async fn filters_pick_and_pages_follow_on(db: Db) {
    let ((_port, url), client, store) = (closed_port(), db.caller(HYPER, "").await, db.open().await);
    for body in ["a1", "b1", "a2"] {
        drop(client.send(keyed(&url, body)).await);
    }
    jump(secs(7200)).await;
    drop(client.send(keyed(&url, "a3")).await);

    let all = db.letters().await;
    let expected = [
        (Filter::new().queue("test").ordering_key("a"), 3),
        (Filter::new().queue("other"), 0),
        (Filter::new().older_than(secs(3600)), 3),
        (Filter::new().newer_than(secs(3600)), 1),
        (Filter::new().status(Status::Parked), 0),
        (Filter::new().id(all[0].id()).id(all[3].id()), 2),
    ];
    for (filter, count) in expected {
        assert_eq!(store.count(&filter).await.unwrap(), count, "{filter:?}");
    }
    assert_eq!(store.list(&Filter::new(), Some(&all[1]), 1).await.unwrap()[0].id(), all[2].id());
    let stats = &store.stats().await.unwrap()[0];
    assert!(stats.pending == 4 && stats.oldest_age.unwrap() >= secs(7200), "{stats:?}");

    let metrics = capture_metrics();
    let _watched = db.caller(HYPER, "").await;
    until(async || metrics.render().contains(r#"seawall_dead_letters{policy="test",status="pending"} 4"#)).await;
    assert_mentions(metrics.render(), &[r#"seawall_dead_letter_oldest_age_seconds{policy="test"} 72"#]);

    assert_eq!(store.purge(&Filter::new().ordering_key("a"), 2).await.unwrap(), 2);
    assert_eq!(db.bodies().await, ["b1", "a3"]);
}
