use http::{HeaderValue, Method};
use seawall::CallOptions;
use serde_json::{Value, json};

use crate::store::Db;
use crate::support::*;

async fn dlq(db: &Db, arguments: &[&str]) -> Ran {
    seawall_with(&[("TOKEN", "Bearer fresh")], &[&["dlq", "--store", &db.url], arguments].concat()).await
}

/// A store with a PUT of tenant `acme` to each of `urls`.
async fn store_with(urls: &[&str]) -> Db {
    let db = Db::sqlite();
    let client = db.caller(HYPER, "").await;
    client.layer.control(seawall::Control::ForceOpen);
    for (n, url) in urls.iter().enumerate() {
        drop(
            client
                .send(with_options(request(Method::PUT, url, n.to_string()), CallOptions::new().tenant("acme")))
                .await,
        );
    }
    db
}

#[tokio::test]
async fn a_wrong_path_is_an_error_and_makes_no_store() {
    let db = Db::sqlite();
    let listed = dlq(&db, &["list"]).await;
    assert_eq!(listed.code, Some(1));
    assert_mentions(listed.err, &["a store.db: there is no such file"]);
    assert!(!std::path::Path::new(&db.url["sqlite://".len()..]).exists());
    let junk = scratch("this is no database, whatever its name says");
    assert_mentions(
        seawall(&["dlq", "stats", "--store", &format!("sqlite://{}", junk.path)]).await.err,
        &["not a database"],
    );
}

#[tokio::test]
async fn list_stats_and_purge_agree() {
    let db = store_with(&["http://a.invalid/"; 130]).await;
    assert_mentions(dlq(&db, &["list"]).await.out, &["PUT http://a.invalid/", "50 of 130 records"]);
    let all = dlq(&db, &["list", "--json", "--limit", "999", "--tenant", "acme", "--status", "pending"]).await.json();
    assert_eq!(all.as_array().unwrap().len(), 130);
    assert_eq!(dlq(&db, &["list", "--json", "--older-than", "1h"]).await.json(), json!([]));
    assert_eq!(dlq(&db, &["stats", "--json"]).await.json()[0]["pending"], 130);
    assert_eq!(dlq(&db, &["stats", "--fail-if-not-empty"]).await.code, Some(3));

    assert_mentions(dlq(&db, &["purge"]).await.err, &["130 records", "--yes"]);
    assert_eq!(
        dlq(&db, &["purge", "--yes", "--json", "--id", all[0]["id"].as_str().unwrap()]).await.json()["purged"],
        1
    );
    assert_mentions(dlq(&db, &["purge", "--yes"]).await.out, &["Destroyed 129"]);
    assert_eq!(dlq(&db, &["stats", "--fail-if-not-empty"]).await.code, Some(0));
}

#[tokio::test]
async fn whatever_a_record_holds_is_shown_as_text_and_exported_exactly() {
    const NASTY: &str = "\x1b[2J\u{9b}31m'; DROP TABLE x; --";
    let (db, (_port, down)) = (Db::sqlite(), closed_port());
    let client = db.caller(HYPER, "").await;
    for body in [NASTY.as_bytes(), b"\xff\x00"] {
        let mut post =
            with_options(request(Method::POST, &down, body), CallOptions::new().tenant(NASTY).ordering_key(NASTY));
        post.headers_mut().insert("x-odd", HeaderValue::from_bytes(b"\x9b\xff").unwrap());
        drop(client.send(post).await);
    }
    let id = db.letters().await[0].id().to_owned();
    for arguments in
        [&["list"][..], &["list", "--json"], &["show", &id], &["show", &id, "--json"], &["export"], &["show", NASTY]]
    {
        let ran = dlq(&db, arguments).await;
        assert!(!(ran.out + &ran.err).contains(|letter: char| letter.is_control() && letter != '\n'), "{arguments:?}");
    }
    assert_mentions(dlq(&db, &["show", &id]).await.out, &[r"\u{1b}[2J", "x-odd: (base64) m/8=", "refused"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.jsonl");
    let export = ["export", "--output", path.to_str().unwrap()];
    assert_eq!((dlq(&db, &export).await.code, dlq(&db, &export).await.code), (Some(0), Some(1)));
    let records: Vec<Value> =
        std::fs::read_to_string(&path).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(
        json!([records[0]["body"], records[0]["tenant"], records[1]["body"]]),
        json!([NASTY, NASTY, { "base64": "/wA=" }])
    );
}

#[tokio::test]
async fn redrive_sends_each_credential_only_to_its_origin() {
    let other = upstream(|_, _| status(200)).await;
    let away = other.url.clone();
    let api = upstream(move |_, seen| match &*seen.path {
        "/moved" => answer(307, &[("location", "/")], ""),
        "/away" => answer(307, &[("location", &away)], ""),
        _ => status(200),
    })
    .await;
    let db = store_with(&[&format!("{}/moved", api.url), &format!("{}/away", api.url), &other.url]).await;
    assert_mentions(dlq(&db, &["redrive", "--dry-run"]).await.out, &["test: 3 would be sent"]);
    assert_mentions(
        dlq(&db, &["redrive", "--credential", &api.url, "x-api-key", "UNSET"]).await.err,
        &["environment variable"],
    );
    assert_eq!(api.seen.len(), 0);

    let ran = dlq(&db, &["redrive", "--json", "--rate", "100/s", "--credential", &api.url, "x-api-key", "TOKEN"]).await;
    assert_eq!(
        (ran.code, &ran.json()["test"]["delivered"], &ran.json()["test"]["parked"]),
        (Some(3), &2.into(), &1.into())
    );
    assert!(api.seen.all().iter().all(|seen| seen.headers["x-api-key"] == "Bearer fresh"));
    assert!(other.bodies() == ["2"] && !other.seen.all()[0].headers.contains_key("x-api-key"));
    assert_eq!(dlq(&db, &["redrive"]).await.code, Some(0));
}

#[tokio::test]
async fn a_redrive_to_a_server_that_is_still_down_leaves_a_post_safe_to_send() {
    let (db, (_port, down)) = (Db::sqlite(), closed_port());
    drop(db.caller(HYPER, "").await.post(&down).await);
    assert_mentions(dlq(&db, &["redrive"]).await.out, &["1 failed", "1 matching"]);
    assert!(!db.letters().await[0].may_have_run());
}
