//! A panic in a user's code does not stop a redrive.

use super::*;

on_both_stores!(a_panic_in_on_fate_is_reported_and_the_redrive_goes_on, a_panic_in_a_hook_or_service_fails_one_record);

async fn a_panic_in_on_fate_is_reported_and_the_redrive_goes_on(db: Db) {
    let server = upstream(|_, _| status(200)).await;
    let events = Log::new();
    let layer = db.caller(HYPER, "").await.layer.on_event(events.listener());
    for body in ["a", "b", "c"] {
        layer.enqueue(request(Method::POST, &server.url, body)).await.unwrap();
    }
    let redrive = layer.redrive_reqwest(layer.reqwest(bare_reqwest()).unwrap()).unwrap();
    let task = redrive.on_fate(|_, _| panic!("a bug")).spawn();
    until(async || server.seen.len() == 3).await;
    assert_eq!(task.stop(secs(30)).await.delivered, 3);
    assert_eq!(events.count(|kind| kind.to_string().contains("on_fate panicked")), 3);
}

async fn a_panic_in_a_hook_or_service_fails_one_record(db: Db) {
    let events = Log::new();
    let layer = db.caller(HYPER, "").await.layer.on_event(events.listener());
    for body in ["hook", "service", "sound"] {
        layer.enqueue(request(Method::POST, "http://a.invalid/", body)).await.unwrap();
    }
    let service = tower::service_fn(async |request: Request<Body>| {
        assert_ne!(request.body().as_bytes(), Some(&b"service"[..]));
        Ok::<_, seawall::BoxError>(Response::new(Body::empty()))
    });
    let hook = async |letter: Letter| {
        assert_ne!(letter.body(), b"hook");
        Ok(http::HeaderMap::new())
    };
    let redrive = layer.redrive(service).unwrap().credentials(&"http://a.invalid".parse().unwrap(), hook);
    assert_eq!(redrive.run().await.unwrap().delivered, 1);

    let [unsent, sent] = &db.letters().await[..] else { panic!() };
    assert!(!unsent.may_have_run() && sent.may_have_run());
    assert_mentions(&unsent.attempts()[0].outcome, &["panicked"]);
    assert_mentions(&sent.attempts()[0].outcome, &["panicked"]);
    assert_eq!(events.count(|kind| kind.to_string().contains("panicked while")), 2);
}
