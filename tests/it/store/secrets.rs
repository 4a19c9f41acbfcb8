//! Secrets are not stored, not shown, and do not outlast their records.

use serde_json::json;

use super::*;

on_both_stores!(
    headers_that_are_named_like_secrets_are_not_stored,
    a_setting_keeps_a_header_and_the_idempotency_key_needs_none,
    secrets_in_a_record_are_masked_except_in_an_export,
    a_url_in_an_error_is_masked_in_the_record_and_the_log,
);

const SECRET_NAMES: [&str; 9] = [
    "apikey",
    "dd-api-key",
    "ocp-apim-subscription-key",
    "x-auth",
    "x-client-secret",
    "x-db-password",
    "x-session-id",
    "x-vault-token",
    "x_access_token",
];
const OTHER_NAMES: [&str; 7] = [
    "idempotency-key",
    "stripe-signature",
    "webhook-signature",
    "x-author",
    "x-hub-signature-256",
    "x-max-tokens",
    "x-partition-key",
];

async fn headers_that_are_named_like_secrets_are_not_stored(db: Db) {
    let server = upstream(|_, _| status(503)).await;
    let layer = db.caller(HYPER, "").await.layer;
    let client = layer.reqwest(bare_reqwest()).unwrap();
    let post =
        || SECRET_NAMES.iter().chain(&OTHER_NAMES).fold(client.post(&server.url), |post, name| post.header(*name, "x"));
    post().send().await.unwrap();
    layer.enqueue(Request::try_from(post().build().unwrap()).unwrap()).await.unwrap();

    let letters = db.letters().await;
    assert_eq!(letters.len(), 2);
    for letter in letters {
        let stored = letter.request().unwrap();
        let mut names = Vec::from_iter(stored.headers().keys().map(|name| name.as_str()));
        names.sort_unstable();
        assert_eq!(names, OTHER_NAMES);
        assert_eq!(serde_json::to_value(&letter).unwrap()["dropped_headers"], json!(SECRET_NAMES));
        assert_mentions(seawall(&["dlq", "show", letter.id(), "--store", &db.url]).await.out, &SECRET_NAMES);
    }
}

async fn a_setting_keeps_a_header_and_the_idempotency_key_needs_none(db: Db) {
    let (server, set_status) = switchable(503).await;
    let toml = "dead_letter.keep_headers = ['X-Page-Token']
                retry.idempotency_key = 'generate'
                retry.idempotency_header = 'x-request-token'";
    let layer = db.caller(HYPER, toml).await.layer;
    let client = layer.reqwest(bare_reqwest()).unwrap();
    client.post(&server.url).header("x-page-token", "7").send().await.unwrap();
    set_status(200);
    assert_eq!(layer.redrive_reqwest(client).unwrap().run().await.unwrap().delivered, 1);
    let [first, second] = &server.seen.all()[..] else { panic!() };
    assert_eq!(second.headers["x-page-token"], "7");
    assert_eq!(second.headers["x-request-token"], first.headers["x-request-token"]);
}

/// The record is one that an earlier release could have stored.
async fn secrets_in_a_record_are_masked_except_in_an_export(db: Db) {
    let line = json!({
        "id": "old", "queue": "test", "status": "pending", "may_have_run": false, "repeatable": true, "redrives": 0,
        "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z",
        "attempts": [{
            "at": "2026-01-01T00:00:00Z", "may_have_run": false, "outcome": "no (http://a.invalid/?t=HUNTER2)",
        }],
        "method": "POST", "uri": "http://me:HUNTER2@a.invalid/p?access_token=HUNTER2&HUNTER2",
        "headers": [["x-vault-token", "HUNTER2"], ["referer", "http://a.invalid/?t=HUNTER2"], ["accept", "text/plain"]],
        "body": "", "trailers": [["apikey", "HUNTER2"]],
    });
    db.open().await.import(std::io::Cursor::new(line.to_string())).await.unwrap();
    let dlq = async |arguments: &[&str]| seawall(&[&["dlq", "--store", &db.url], arguments].concat()).await.out;
    for arguments in [&["list"][..], &["list", "--json"], &["show", "old"], &["show", "old", "--json"]] {
        let shown = dlq(arguments).await;
        assert!(shown.contains("a.invalid/p?access_token=") && !shown.contains("HUNTER2"), "{shown}");
    }
    assert_mentions(dlq(&["show", "old"]).await, &["x-vault-token", "accept: text/plain"]);
    assert!(!format!("{:?}", db.letters().await).contains("HUNTER2"));
    assert_eq!(dlq(&["export"]).await.matches("HUNTER2").count(), 7);
}

async fn a_url_in_an_error_is_masked_in_the_record_and_the_log(db: Db) {
    let log = capture_log("seawall=trace");
    let layer = db.caller(HYPER, "dead_letter.max_redrives = 1").await.layer;
    layer.enqueue(request(Method::PUT, "http://a.invalid/p?access_token=HUNTER2", "")).await.unwrap();
    let quotes_the_url = tower::service_fn(async |request: Request<Body>| {
        Err::<Response<Body>, _>(std::io::Error::other(format!("could not reach {}", request.uri())))
    });
    assert_eq!(layer.redrive(quotes_the_url).unwrap().run().await.unwrap().parked, 1);
    for shown in [log.text(), format!("{:?}", db.letters().await[0].attempts())] {
        assert!(shown.contains("could not reach") && !shown.contains("HUNTER2"), "{shown}");
    }
}

const MARK: &str = "CARD-4242";

fn is_on_disk(db: &Db) -> bool {
    ["", "-wal"].iter().any(|suffix| {
        let bytes = std::fs::read(format!("{}{suffix}", &db.url["sqlite://".len()..])).unwrap_or_default();
        bytes.windows(MARK.len()).any(|window| window == MARK.as_bytes())
    })
}

#[tokio::test]
async fn a_purge_leaves_nothing_in_the_file_or_its_journal() {
    let db = Db::sqlite();
    let server = upstream(|_, _| status(503)).await;
    let client = db.caller(HYPER, "").await.layer.reqwest(bare_reqwest()).unwrap();
    for n in 0..200 {
        let (tenant, word) = if n % 3 == 0 { ("stays", "harmless!") } else { ("leaves", MARK) };
        let body = word.repeat([1, 20, 90, 2000][n % 4]);
        client.post(&server.url).with_extension(CallOptions::new().tenant(tenant)).body(body).send().await.unwrap();
    }
    assert!(is_on_disk(&db));
    assert_eq!(seawall(&["dlq", "purge", "--yes", "--tenant", "leaves", "--store", &db.url]).await.code, Some(0));
    assert!(!is_on_disk(&db));
}

#[tokio::test]
async fn a_request_that_succeeded_leaves_the_file_and_its_journal() {
    let db = Db::sqlite();
    let server = upstream(|_, _| status(200)).await;
    let client = db.caller(HYPER, "").await.layer.reqwest(bare_reqwest()).unwrap();
    for repeats in [5000, 1] {
        client.post(&server.url).body(MARK.repeat(repeats)).send().await.unwrap();
    }
    until(async || !is_on_disk(&db)).await;
}

#[tokio::test]
async fn what_an_earlier_release_removed_leaves_the_file_when_it_is_migrated() {
    let db = Db::sqlite();
    super::schema::load_fixture(&db, 2).await;
    let body = MARK.repeat(50_000);
    db.raw().await.run(&format!("UPDATE seawall_letters SET body = '{body}'; DELETE FROM seawall_letters")).await;
    assert!(is_on_disk(&db));
    let _store = db.open().await;
    until(async || !is_on_disk(&db)).await;
}
