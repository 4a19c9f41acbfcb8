//! A call that is made in the middle of another, such as the fetch of a token, has its own record and behaviour.

use seawall::Fallback;

use super::*;

on_both_stores!(
    a_token_fetch_in_a_hook_stays_out_of_the_record_and_keeps_its_fallback,
    a_keyed_post_that_is_still_running_at_the_deadline_is_kept,
);

async fn a_token_fetch_in_a_hook_stays_out_of_the_record_and_keeps_its_fallback(db: Db) {
    let server = upstream(|_, _| status(429)).await;
    let token_server = upstream(|_, _| status(502)).await;
    let cached = Fallback::response(Response::new("a cached token"));
    let token_client = HYPER.with(client_layer("retry.base_delay = '1ms'\nbreaker.enabled = false").fallback(cached));
    let tokens = Log::new();
    let layer = db.caller(HYPER, "retry.max_attempts = 2").await.layer.before_retry({
        let tokens = tokens.clone();
        move |retry| {
            let (client, url, tokens) = (token_client.clone(), token_server.url.clone(), tokens.clone());
            async move {
                tokens.push(client.get(&url).await.unwrap().status().as_u16());
                Ok(retry)
            }
        }
    });
    HYPER.with(layer.clone()).post(&server.url).await.unwrap();

    let letter = db.letters().await.pop().unwrap();
    assert_eq!(Vec::from_iter(letter.attempts().iter().map(|attempt| attempt.status)), [Some(429); 2]);
    assert!(!letter.may_have_run());

    redrive(&HYPER.with(layer)).run().await.unwrap();
    assert_eq!(tokens.all(), [200, 200]);
    assert!(!db.letters().await[0].may_have_run());
}

async fn a_keyed_post_that_is_still_running_at_the_deadline_is_kept(db: Db) {
    let server = upstream(|n, _| if n == 0 { Act::Reset } else { status(409) }).await;
    let client = db.caller(HYPER, "retry.max_attempts = 3\ntimeout.total = '1s'").await;
    let result = client.send(with_header(request(Method::POST, &server.url, "x"), "idempotency-key", "k")).await;
    assert!(receipt(&result).unwrap().is_ok());
    assert!(db.letters().await[0].may_have_run());
}
