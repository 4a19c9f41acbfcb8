//! Who may give an order, what it reaches, and when it ends.

use seawall::{Control, Settings};
use serde_json::json;
use tokio::time::sleep;

use super::*;

const ONE: &str = "https://one.test";
const TWO: &str = "https://two.test";
const REFUSED: &str = "breaker_open";

/// A policy `pay` that has called two origins.
async fn program() -> (Policies, Admin) {
    let policies = policies("[client.pay]\n[client.both]\n[server.both]");
    let admin = Admin::with_orders(&policies);
    assert_eq!(call_both(&policies).await, ["200", "200"]);
    (policies, admin)
}

async fn call_both(policies: &Policies) -> [String; 2] {
    [call(policies, "pay", ONE, 200).await, call(policies, "pay", TWO, 200).await]
}

fn open_all() -> Value {
    json!({ "order": "open", "policy": "pay" })
}

#[tokio::test(start_paused = true)]
async fn orders_are_off_without_a_token_and_with_a_blank_one() {
    let (policies, _) = program().await;
    let blank = ["", " ", "\n", " \t\r\n"].map(|token| policies.admin_with(AdminOptions::default().token(token)));
    for router in blank.into_iter().map(Result::unwrap).chain([policies.admin()]) {
        for authorization in ["", "Bearer", "Bearer ", "Bearer  ", "Bearer x"] {
            let (status, answer) = Admin(router.clone()).order_with(authorization, open_all()).await;
            assert_eq!(status, 403);
            assert_mentions(&answer["error"], &["orders are off"]);
        }
    }
    assert_eq!(call_both(&policies).await, ["200", "200"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_whole_token_is_accepted() {
    let (policies, admin) = program().await;
    for wrong in ["", "Bearer ", "Bearer open", "Bearer open-sesame2", "Bearer OPEN-SESAME", "Basic open-sesame", TOKEN]
    {
        assert_eq!(admin.order_with(wrong, open_all()).await.0, 401, "{wrong:?}");
    }
    assert_eq!(admin.send(request(Method::POST, "/orders", open_all().to_string())).await.0, 401);
    assert_eq!(call_both(&policies).await, ["200", "200"]);

    // A secret that is read from a file ends in a newline.
    let from_file = Admin(policies.admin_with(AdminOptions::default().token("open-sesame\n")).unwrap());
    assert_eq!(from_file.order_with("bearer open-sesame", open_all()).await.0, 200);
    assert_eq!(call_both(&policies).await, [REFUSED, REFUSED]);

    let options = AdminOptions::default().token("two\nlines");
    assert!(!format!("{options:?}").contains("lines"));
    assert_mentions(policies.admin_with(options).unwrap_err(), &["token", "one line"]);
}

#[tokio::test(start_paused = true)]
async fn an_order_expires_on_time_and_both_ends_are_logged() {
    let log = capture_log("info");
    let (policies, admin) = program().await;
    admin.order(json!({ "order": "open", "policy": "pay", "key": "one.test", "for": "5M" })).await;
    sleep(secs(299)).await;
    // A reload leaves it alone.
    policies.apply(Settings::from_toml("[client.pay]\nbreaker.min_calls = 5").unwrap()).unwrap();
    assert_eq!(call_both(&policies).await, [REFUSED, "200"]);
    let expected = json!([{ "order": "open", "policy": "client.pay", "key": ONE, "time_left_ms": 1000 }]);
    assert_eq!(admin.get("/orders").await.1, expected);

    sleep(ms(1001)).await;
    assert_eq!(call_both(&policies).await, ["200", "200"]);
    assert_eq!(admin.get("/orders").await.1, json!([]));
    assert_mentions(log.text(), &["an operator gave the order `open` for 5m", "the order `open` has expired", ONE]);
    assert!(!log.text().contains(TOKEN));
}

#[tokio::test(start_paused = true)]
async fn an_expiry_undoes_no_later_order() {
    let timed = |key: Option<&str>, time| json!({ "order": "open", "policy": "pay", "key": key, "for": time });

    let (policies, admin) = program().await;
    admin.order(timed(Some(ONE), "1m")).await;
    admin.order(timed(Some(ONE), "10m")).await;
    admin.order(timed(Some(TWO), "1m")).await;
    policies.client("pay").unwrap().control_key(TWO, Control::ForceOpen).unwrap();
    sleep(secs(120)).await;
    assert_eq!(call_both(&policies).await, [REFUSED, REFUSED]);
    sleep(secs(600)).await;
    assert_eq!(call_both(&policies).await, ["200", REFUSED]);

    let (policies, admin) = program().await;
    admin.order(timed(None, "1m")).await;
    assert_eq!(call(&policies, "pay", "https://later.test", 200).await, REFUSED);
    admin.order(timed(Some(ONE), "10m")).await;
    sleep(secs(120)).await;
    assert_eq!(call_both(&policies).await, [REFUSED, "200"]);
    assert_eq!(call(&policies, "pay", "https://latest.test", 200).await, "200");
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_order_expires_follows_its_policy_again() {
    let (policies, admin) = program().await;
    admin.order(open_all()).await;
    admin.order(json!({ "order": "close", "policy": "pay", "key": ONE, "for": "1m" })).await;
    assert_eq!(call_both(&policies).await, ["200", REFUSED]);
    sleep(secs(61)).await;
    assert_eq!(call_both(&policies).await, [REFUSED, REFUSED]);
    admin.order(json!({ "order": "reset", "policy": "pay" })).await;
    assert_eq!(call_both(&policies).await, ["200", "200"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_not_been_called_must_be_marked_as_new() {
    let (policies, admin) = program().await;
    let mut order = json!({ "order": "open", "policy": "pay", "key": "https://app:hunter2@new.test/a?b" });
    let (status, answer) = admin.try_order(order.clone()).await;
    assert_eq!(status, 404);
    assert!(!answer.to_string().contains("hunter2"), "{answer}");
    order["new_key"] = true.into();
    assert_eq!(admin.order(order).await["keys"], json!(["https://new.test"]));
    assert_eq!(call(&policies, "pay", "https://new.test", 200).await, REFUSED);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_order_does_nothing_and_says_why() {
    let (policies, admin) = program().await;
    let wrong = [
        (json!({ "policy": "pya" }), 404, r#"unknown policy "pya"; the nearest is "client.pay""#),
        (json!({ "policy": "both" }), 404, r#"say "client.both" or "server.both""#),
        (json!({ "key": "twoo.test" }), 404, r#"the nearest is "https://two.test""#),
        (json!({ "key": " " }), 400, "the key is empty"),
        (json!({ "new_key": true }), 400, "names none"),
        (json!({ "order": "opne" }), 400, "expected one of `open`"),
        (json!({ "fro": "5m" }), 400, "unknown field `fro`"),
        (json!({ "for": "5" }), 400, "is not a time"),
        (json!({ "for": "0s" }), 400, "above zero"),
        (json!({ "for": "18446744073709551615s 1000ms" }), 400, "is not a time"),
        (json!({ "order": "reset", "for": "5m" }), 400, "acts once"),
        (json!({ "order": "resume", "policy": "server.both" }), 400, "no pauses"),
        (json!({ "key": "k".repeat(20_000) }), 400, "larger than 16 KiB"),
    ];
    for (change, expected, why) in wrong {
        let mut order = open_all();
        order.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let (status, answer) = admin.try_order(order).await;
        assert_mentions(answer["error"].as_str().unwrap(), &[why]);
        assert_eq!(status, expected, "{why}");
    }
    assert_eq!(call_both(&policies).await, ["200", "200"]);
    assert_eq!(admin.get("/events").await.1, json!([]));
}
