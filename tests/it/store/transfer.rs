//! Moving records from one store to another.

use std::io::Cursor;

use http::HeaderValue;
use seawall::dead_letter::{ImportReport, Status};
use seawall::{DeadLetterConfig, DeadLetterLayer, StoreError};
use serde_json::Value;

use super::*;

on_both_stores!(
    records_move_whole,
    the_exports_of_the_first_release_are_read,
    a_bad_line_is_named_and_nothing_is_imported
);

/// What `seawall dlq export` of release 0.1 wrote for the fixture of format 1.
const OLD_EXPORT: &str = include_str!("../../data/format-1.export.jsonl");

async fn export(db: &Db) -> String {
    db.letters().await.iter().map(|letter| serde_json::to_string(letter).unwrap() + "\n").collect()
}

async fn import(db: &Db, lines: impl Into<Vec<u8>>) -> Result<ImportReport, StoreError> {
    db.open().await.import(Cursor::new(lines.into())).await
}

async fn records_move_whole(db: Db) {
    let source = Db::sqlite();
    let server = upstream(|n, _| status([503, 400, 503].get(n).copied().unwrap_or(200))).await;
    let client = source.caller(HYPER, "retry.idempotency_key = 'generate'").await;
    let options = CallOptions::new().tenant("'; --").key("shard-1");
    let mut post = with_options(request(Method::POST, &server.url, &b"\xff\x00"[..]), options);
    post.headers_mut().insert("x-odd", HeaderValue::from_bytes(b"\xff").unwrap());
    client.send(post).await.unwrap();
    client.layer.enqueue(request(Method::PUT, &server.url, "parked")).await.unwrap();
    redrive(&client).concurrency(1).filter(Filter::new().id(source.letters().await[1].id())).run().await.unwrap();
    redrive(&client).run().await.unwrap();
    for number in 0..100 {
        client.layer.enqueue(keyed(&server.url, &format!("k{number:02}"))).delay(secs(3600)).await.unwrap();
    }
    let messages =
        DeadLetterLayer::for_errors(source.open().await.queue("events"), DeadLetterConfig::default()).unwrap();
    messages.enqueue([1, 2]).await.unwrap();

    let exported = export(&source).await;
    let report = import(&db, &*exported).await.unwrap();
    assert_eq!((report.imported, report.skipped), (103, 0));
    assert_eq!(export(&db).await, exported);
    let report = import(&db, exported).await.unwrap();
    assert_eq!((report.imported, report.skipped), (0, 103));
    let depths =
        Vec::from_iter(db.open().await.stats().await.unwrap().iter().map(|stats| (stats.pending, stats.parked)));
    assert_eq!(depths, [(1, 0), (101, 1)]);

    assert_eq!(redrive(&db.caller(HYPER, "").await).run().await.unwrap().delivered, 1);
    let seen = server.seen.all();
    assert_eq!((&seen[3].headers, &seen[3].body), (&seen[2].headers, &seen[0].body));
}

async fn the_exports_of_the_first_release_are_read(db: Db) {
    let as_windows_saves_it = format!("\u{feff}{}\r\n", OLD_EXPORT.replace('\n', "\r\n\r\n"));
    assert_eq!(import(&db, as_windows_saves_it).await.unwrap().imported, 2);
    let letters = db.letters().await;
    for (letter, line) in letters.iter().zip(OLD_EXPORT.lines()) {
        let imported = serde_json::to_value(letter).unwrap();
        for (field, value) in line.parse::<Value>().unwrap().as_object().unwrap() {
            assert_eq!(&imported[field], value, "{field}");
        }
    }
    let request = serde_json::to_value(&letters[0]).unwrap();
    assert_eq!((&request["target"], &request["keyed"]), (&"http://shop.invalid".into(), &true.into()));
    assert_eq!(letters[1].status(), Status::Parked);
}

async fn a_bad_line_is_named_and_nothing_is_imported(db: Db) {
    let line = OLD_EXPORT.lines().next().unwrap();
    let good: String =
        (0..100).map(|number| line.replacen(r#""id":""#, &format!(r#""id":"{number}"#), 1) + "\n").collect();
    let faults = [
        (line[..line.len() / 2].to_owned(), "EOF"),
        ("[".to_owned(), "one JSON object"),
        (line.replace(r#""body""#, r#""other""#), "body"),
        (line.replace("pending", "done"), "status"),
        (line.replace("POST", "PO ST"), "method"),
        (line.replace("x-odd", r"x\nodd"), "header"),
        (line.replace("Z\"", "\""), "UTC"),
    ];
    for (bad, cause) in faults {
        assert_mentions(import(&db, format!("{good}\n{bad}\n{good}")).await.unwrap_err(), &["line 102", cause]);
    }
    assert_mentions(import(&db, [good.as_bytes(), b"\xff"].concat()).await.unwrap_err(), &["line 101", "UTF-8"]);
    assert!(db.letters().await.is_empty() && db.open().await.stats().await.unwrap().is_empty());
}
