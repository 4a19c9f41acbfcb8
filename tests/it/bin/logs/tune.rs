//! The search for settings on a log.

use super::*;

const SLOW_TO_CLOSE: &str = "[client.a]\nbreaker = { open_for = '45s', max_open_for = '1m' }";

async fn tune(logs: &[&[Hit]], policy: &str, more: &[&str]) -> Ran {
    let logs = Vec::from_iter(logs.iter().map(|hits| scratch(csv(hits))));
    let policy = scratch(policy);
    let files = Vec::from_iter(logs.iter().map(|log| log.path.as_str()));
    seawall(&[&["tune", "--config", &policy.path], more, &["--log"], &files].concat()).await
}

#[tokio::test]
async fn poor_settings_are_mended_and_the_toml_does_what_was_promised() {
    let found = tune(&[&outage()], SLOW_TO_CLOSE, &["--json", "--trials", "12"]).await.json();
    let [none, current, winner] = ["none", "current", "winner"].map(|row| number(&found[row]["success_rate"]));
    assert!((none - 2.0 / 3.0).abs() < 1e-9 && winner > current + 0.2, "{found}");

    // What is pasted overrides the keys that it names.
    let pasted = format!("{}\n[client.a]\nextends = 'old'\n", SLOW_TO_CLOSE.replace("client.a", "client.old"));
    let pasted = scratch(pasted + found["toml"].as_str().unwrap());
    let replayed = replay(csv(&outage()), &["--config", &pasted.path, "--policy", "a"]).await.seawall;
    assert!((number(&replayed["success_rate"]) - winner).abs() < 0.03, "{replayed} {found}");
}

#[tokio::test]
async fn a_loss_against_no_library_in_any_one_log_is_said_first() {
    let flaky = traffic(30, 10, |hit, place| hit.status = if place % 5 == 3 { 503 } else { 200 });
    let slow = traffic(30, 10, |hit, place| hit.took_ms = if place % 50 == 3 { 2000 } else { 40 });
    let slow = Vec::from_iter(slow.iter().map(|&hit| Hit { method: "POST", ..hit }));
    let impatient = "[client.a]\ntimeout.total = '1s'";

    let found = tune(&[&flaky, &slow], impatient, &["--trials", "2", "--json"]).await.json();
    assert!(number(&found["winner"]["success_rate"]) > number(&found["none"]["success_rate"]), "{found}");
    assert_eq!(found["worse_than_none"].as_array().unwrap().len(), 1, "{found}");

    let text = tune(&[&flaky, &slow], impatient, &["--trials", "2"]).await.out;
    assert_mentions(text.lines().next().unwrap(), &["Warning:", "than with no library: 98.00% against 100.00%"]);
    assert_mentions(&text, &["| none ", "| current ", "| winner ", "less load", "a mean over these: "]);
    assert!(!tune(&[&flaky], impatient, &["--trials", "2"]).await.out.contains("no library"));
}

#[tokio::test]
async fn the_defaults_are_tried_and_the_advice_has_dotted_keys() {
    let text = tune(&[&outage()], SLOW_TO_CLOSE, &["--trials", "1"]).await.out;
    assert_mentions(&text, &["failures spared", "| defaults ", "The defaults do as well", "[client.a]\nbreaker."]);
    assert!(seawall::Settings::from_toml(&text[text.find("[client.a]").unwrap()..]).is_ok());
}
