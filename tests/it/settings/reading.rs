//! Spellings, inheritance, the environment, and other formats.

use seawall::Settings;
use serde_json::{Value, json};

use crate::support::*;

const CLEAN: &str = "[client.a]\ntimeout.total = \"90s\"\ntimeout.attempt = \"30s\"\nretry.base_delay = \"1500ms\"\n\
                     retry.jitter = \"full\"\nbreaker.failure_rate = \"50%\"\n";

fn in_force(settings: &Settings) -> Value {
    serde_json::to_value(settings.resolved().unwrap()).unwrap()
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_is_typed_or_saved() {
    let typed =
        [("1500ms", "1.5s"), ("90s", "1m 30s"), ("30s", "30 s"), ("50%", "50 %"), ("\"50%\"", "0.5"), ("full", "Full")];
    let mut variants = Vec::from_iter(typed.map(|(clean, typed)| CLEAN.replace(clean, typed).into_bytes()));
    variants.push(CLEAN.replace('\n', "\r\n").into());
    variants.push(CLEAN.replace(' ', "\u{a0}").into());
    variants.push(format!("\u{feff}{CLEAN}").into());
    variants.push(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    for variant in variants {
        let read = Settings::load(&scratch(&variant).path).await.unwrap();
        assert_eq!(read, Settings::from_toml(CLEAN).unwrap(), "{}", String::from_utf8_lossy(&variant));
    }
}

#[tokio::test]
async fn what_is_in_quotes_is_read_as_it_was_written() {
    let quoted = "a\u{a0}b \u{202f}#\u{fffd}\u{feff}c";
    for quote in ["\"", "'", "\"\"\"", "'''"] {
        // The no-break spaces outside the quotes are as text copied from a web page has them.
        let text = format!(
            "[client.\"{quoted}\"]\n\u{a0}extends\u{a0}=\u{a0}'base'\n[client.base]\n\
             retry.repeatable_paths = [\u{a0}{quote}/{quoted}{quote}]\u{a0}# it's\u{a0}a comment\n\
             [fleet]\nenabled = false\nnamespace\u{a0}=\u{a0}{quote}{quoted}{quote}"
        );
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in [text.into_bytes(), utf16] {
            let read = in_force(&Settings::load(&scratch(saved).path).await.unwrap());
            assert_eq!(read["fleet"]["namespace"], quoted);
            assert_eq!(read["client"][quoted]["retry"]["repeatable_paths"], json!([format!("/{quoted}")]));
        }
    }
}

#[tokio::test]
async fn a_number_and_its_unit_may_be_parted_by_a_no_break_space() {
    let text = "[client.a]\ntimeout.total = '1m 30 s'\nretry.max_replay_body = '2 MiB'\nrate_limit.rate = '5 / 2 s'\n\
                breaker = { failure_rate = '40 %', window = '50 calls' }";
    let read = Settings::load(&scratch(text.replace(' ', "\u{a0}")).path).await.unwrap();
    assert_eq!(read, Settings::from_toml(text).unwrap());
}

#[test]
fn a_policy_inherits_key_by_key() {
    let text = "[client.a]\nextends = 'b'\nretry.max_attempts = 7\n[client.b]\nextends = 'c'\nretry.factor = 3\n\
                [client.c]\nretry = { max_attempts = 2, budget.burst = 9 }";
    let retry = &in_force(&Settings::from_toml(text).unwrap())["client"]["a"]["retry"];
    assert_eq!(json!([retry["max_attempts"], retry["factor"], retry["budget"]["burst"]]), json!([7, 3.0, 9]));
}

#[test]
fn a_default_gives_way_to_what_was_written() {
    let text = "[client.a]\nbreaker = { window = '5 calls', open_for = '1m' }\nretry.max_delay = '10ms'\ntimeout.attempt = '2m'";
    let a = &in_force(&Settings::from_toml(text).unwrap())["client"]["a"];
    let defaults = json!([
        a["breaker"]["min_calls"],
        a["breaker"]["max_open_for"],
        a["retry"]["base_delay"],
        a["timeout"]["total"]
    ]);
    assert_eq!(defaults, json!([5, "1m", "10ms", "2m"]));
}

#[test]
fn a_policy_may_be_named_like_a_section() {
    assert!(policies("[client.fallback]\ntimeout.total = '1s'").client("fallback").is_ok());
}

#[test]
fn the_environment_overrides_a_policy_and_its_heirs() {
    let settings =
        Settings::from_toml("[client.pay-api]\nbreaker.failure_rate = '50%'\n[client.heir]\nextends = 'pay-api'")
            .unwrap();
    let with =
        |name: &str, value: &str| settings.clone().with_overrides([(format!("SEAWALL__CLIENT__{name}"), value.into())]);

    let overridden = in_force(&with("PAY_API__BREAKER__FAILURE_RATE", "40%").unwrap());
    assert_eq!(overridden["client"]["heir"]["breaker"]["failure_rate"], "40%");
    assert_eq!(
        in_force(&with("HEIR__RETRY__STATUSES", "[502, 503]").unwrap())["client"]["heir"]["retry"]["statuses"],
        json!([502, 503])
    );
    assert_mentions(
        with("PAY_API__BREAKER__FAILURE_RATE", "40").unwrap_err(),
        &["SEAWALL__CLIENT__PAY_API__", r#""50%""#],
    );
    let fleet = [("URL", "redis://127.0.0.1"), ("NAMESPACE", "1.20")];
    let fleet = fleet.map(|(key, value)| (format!("SEAWALL__FLEET__{key}"), value.into()));
    assert_eq!(in_force(&settings.clone().with_overrides(fleet).unwrap())["fleet"]["namespace"], "1.20");
    assert_mentions(with("HEIRS__ENABLED", "false").unwrap_err(), &[r#"did you mean "heir""#]);
}

#[test]
fn the_settings_sit_inside_an_applications_yaml() {
    #[derive(Debug, serde::Deserialize)]
    struct App {
        resilience: Settings,
    }
    let yaml = "port: 80\nresilience:\n  client:\n    a:\n      timeout: {total: 90s, attempt: 30s}\n      \
                retry: {base_delay: 1.5s, jitter: full}\n      breaker:\n        failure_rate: 50%\n      hedge:\n";
    assert_eq!(serde_yaml_ng::from_str::<App>(yaml).unwrap().resilience, Settings::from_toml(CLEAN).unwrap());
    assert_mentions(
        serde_yaml_ng::from_str::<App>(&yaml.replace("90s", "90")).unwrap_err(),
        &["client.a.timeout.total"],
    );
}

#[test]
fn a_programs_own_toml_tables_keep_their_usual_order() {
    let table: toml::Table = toml::from_str("b = 1\na = 2").unwrap();
    assert_eq!(Vec::from_iter(table.keys()), ["a", "b"]);
}

#[test]
fn a_password_survives_a_round_trip_and_is_hidden_from_eyes() {
    let urls = [
        ("postgres://user:hunter2@host:5432/db", "postgres://user:***@host:5432/db"),
        ("postgres://user@[::1]/db?password=hunter2", "postgres://user@[::1]/db?***"),
        ("rediss://:hunter2@[::1]:6380/1", "rediss://:***@[::1]:6380/1"),
        ("redis://hunter2@host", "redis://***@host"),
        ("redis://user:a@hunter2@host", "redis://user:***@host"),
        ("redis+unix:///run/redis.sock?pass=hunter2", "redis+unix:///run/redis.sock?***"),
        ("redis://user:12/hunter2@host", "redis://***"),
        ("redis://user:hunter2", "redis://***"),
        ("postgres:/user:hunter2@host", "***"),
    ];
    for (url, shown) in urls {
        let written = json!({ "store": { "url": url }, "fleet": { "url": url } });
        let settings: Settings = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(serde_json::to_value(&settings).unwrap(), written);

        let redacted = serde_json::to_value(settings.redacted()).unwrap();
        assert_eq!(redacted, json!({ "store": { "url": shown }, "fleet": { "url": shown } }));
        let printed = format!("{settings:?} {settings:#?} {:?}", settings.resolved());
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn a_config_gives_back_what_was_written_and_once_resolved_what_is_in_force() {
    let written = seawall::Settings::from_toml("[client.a]\nretry.max_attempts = 5\nretry.resume = true").unwrap();
    let retry = |settings: &seawall::Settings| settings.get_client().unwrap()["a"].get_retry().unwrap().clone();
    assert_eq!(retry(&written).get_resume(), Some(&true));
    assert_eq!(retry(&written).get_base().get_max_attempts(), Some(&5));
    assert_eq!(retry(&written).get_base().get_base_delay(), None);
    assert_eq!(retry(&written.resolved().unwrap()).get_base().get_base_delay(), Some(&ms(100)));
}
