//! Each mistake gets its file, line and key, and what to write instead.

use seawall::{ClientLayer, Policies, Settings};

use crate::support::*;

#[tokio::test]
async fn a_mistake_is_pointed_at() {
    // The fault is on the last line.
    let cases: &[(&str, &[&str])] = &[
        ("[client.a.retry]\nmax_atempts = 2", &["client.a.retry.max_atempts", r#"did you mean "max_attempts""#]),
        ("[client.a]\nfailure_rate = '5%'", &["client.a.failure_rate", "belongs at breaker.failure_rate"]),
        ("[client.a]\ndead_letter.redrive.enabled = false", &["redrive.enabled", "unknown setting"]),
        ("[client.a]\n[client.a.braker]", &[r#"did you mean "breaker""#]),
        ("[client.a]\nbreaker.count_retries = true", &["breaker.count_retries", "unknown setting"]),
        ("[client.a]\ntimeout.slow_attempt = 'cut'", &["timeout.slow_attempt", "unknown value"]),
        ("[clients.a]", &[r#"did you mean "client""#]),
        ("[client.a]\n[client.retry]", &["name is missing"]),
        ("[client.base]\n[client.a]\nextends = 'bsae'", &["client.a.extends", r#"did you mean "base""#]),
        ("[client.a]\nextends = 'b'\n[client.b]\nextends = 'a'", &["circle: a -> b -> a"]),
        ("[client.a.timeout]\ntotal = 30", &["timeout.total", r#""30s""#]),
        ("[client.a.timeout]\ntotal = '18446744073709551615s 1000ms'", &["timeout.total", r#""30s""#]),
        ("[client.a.rate_limit]\nrate = '1/18446744073709551615s1000ms'", &[r#""100/s""#]),
        ("[client.a.timeout]\ntotal = '0s'", &["longer than zero"]),
        ("[client.a.breaker]\nfailure_rate = 50", &[r#""50%""#]),
        ("[client.a.breaker]\nfailure_rate = 1", &[r#""50%""#]),
        ("[client.a.breaker]\nfailure_rate = nan", &[r#""50%""#]),
        ("[client.a.breaker]\nwindow = '10 calls'\nmin_calls = 11", &["min_calls", "10 calls"]),
        ("[client.a.retry]\nmax_delay = '1s'\nbase_delay = '2s'", &["base_delay", "above max_delay"]),
        ("[client.a.retry.budget]\nburst = 5\nreserve = 6", &["reserve", "above burst"]),
        ("[client.a.retry]\nmax_replay_body = 1024", &[r#""1MiB""#]),
        ("[client.a.retry]\njitter = 'ful'", &[r#"did you mean "full""#]),
        ("[client.a.hedge]\nafter = 'p100'", &["p99.9"]),
        ("[client.a.rate_limit]\nrate = 100", &[r#""100/s""#]),
        ("[client.a]\n[client.a.dead_letter]", &["client.a.dead_letter", "needs a store"]),
        ("[server.a]\n[server.a.idempotency]", &["idempotency.caller", "is missing"]),
        ("[server.a.rate_limit]\nrate = '1/s'\nby = 'identiy'", &[r#"did you mean "identity""#]),
        ("[client.a]\n[store]\nurl = 'seawall.db'", &["store.url", "sqlite://"]),
        ("[client.a]\n[fleet]\nurl = 'localhost'", &["fleet.url", "redis://"]),
        ("[client.a]\n[store]\nurl = 'sqlite://a.db '", &["store.url", "space"]),
        ("[client.a]\ntimeout.total = 30s", &["client.a.timeout.total: not valid TOML"]),
        ("[client.a.retry]\njitter = full", &["client.a.retry.jitter: not valid TOML", "quotes"]),
        ("[client.a]\ntimeout = '5s'", &["client.a.timeout", "a table of settings", "total"]),
        ("[client.a]\n[client.a]", &["not valid TOML"]),
    ];
    for (text, parts) in cases {
        let file = scratch(text);
        let error = Policies::load(&file.path).await.unwrap_err();
        assert_mentions(&error, &[&format!("{}:{}: ", file.path, text.lines().count())]);
        assert_mentions(&error, parts);
    }
}

#[tokio::test]
async fn bytes_that_are_not_text_are_pointed_at() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let cases = [
        (b"[client.a]\n[store]\nurl = 'sqlite://caf\xe9.db'".to_vec(), ":3: column 20 is not valid UTF-8"),
        (b"\xef\xbb\xbf[client.a]\r\n# \xc3\xa9\xff\r\n".to_vec(), ":2: column 4 is not valid UTF-8"),
        (b"[client.a] # \xe2\x82".to_vec(), ":1: column 14 is not valid UTF-8"),
        ([utf16("\u{feff}[client.a]\n# "), vec![0, 0xd8], utf16("\n")].concat(), ":2: column 3 is not valid UTF-16LE"),
    ];
    for (bytes, place) in cases {
        let file = scratch(bytes);
        assert_mentions(Settings::load(&file.path).await.unwrap_err(), &[&format!("{}{place}", file.path), "save"]);
    }
}

#[tokio::test]
async fn a_file_that_is_missing_empty_or_too_large_is_named() {
    assert_mentions(Policies::load("no/such.toml").await.unwrap_err(), &["no/such.toml: cannot be read"]);
    assert_mentions(Policies::load(&scratch("# soon\n").path).await.unwrap_err(), &["defines no policy"]);
    // It has no end, so it is refused without being read whole.
    #[cfg(unix)]
    assert_mentions(Policies::load("/dev/zero").await.unwrap_err(), &["larger than 1 MiB"]);
}

#[tokio::test]
async fn an_unknown_policy_gets_the_nearest_name() {
    let file = scratch("[client.payments]");
    let policies = Policies::load(&file.path).await.unwrap();
    assert_mentions(policies.client("payment").unwrap_err(), &[&file.path, r#"did you mean "payments""#]);
    assert_mentions(policies.server("payments").unwrap_err(), &["unknown server policy"]);
}

#[test]
fn a_policy_of_the_other_side_is_named_as_such() {
    let policies = policies("[client.payments]\n[server.shop]");
    assert_mentions(policies.client("shop").unwrap_err(), &["unknown client policy", "a server policy"]);
    assert_mentions(policies.server("payments").unwrap_err(), &["unknown server policy", "a client policy"]);
}

#[tokio::test]
async fn a_store_that_cannot_be_opened_fails_the_load_and_no_error_shows_its_password() {
    let (_port, url) = closed_port();
    let store = format!("[client.a]\n[store]\nurl = 'postgres://user:hunter2@{}/db'", &url[7..]);
    let error = Policies::load(&scratch(&store).path).await.unwrap_err().to_string();
    assert_mentions(&error, &["store.url: cannot be opened"]);
    let misplaced = Settings::from_toml("store = 'postgres://user:hunter2@host/db'").unwrap_err();
    assert!(!format!("{error} {misplaced} {:?}", Settings::from_toml(&store).unwrap()).contains("hunter2"));
}

#[test]
fn a_policy_made_in_code_says_where_to_get_a_store() {
    let config = seawall::ClientConfig::default().dead_letter(seawall::DeadLetterConfig::default());
    assert_mentions(ClientLayer::new(config).unwrap_err(), &["dead_letter: needs a store", "Policies"]);
}

#[test]
fn of_several_mistakes_the_first_in_the_file_is_reported() {
    let cases = [
        ("[client.a]\ntimeout.total = 1\nbreaker.probes = 'x'", 2),
        ("[server.z.timeout]\ntotal = 1\nattempt = 1\n[client.a]\nretry.factor = 'x'", 2),
        ("[client.z]\n[client.y]\nretry = { jitter = 'x' }\n[client.a]\nwhat = 1", 3),
    ];
    for (text, line) in cases {
        assert_eq!(Settings::from_toml(text).unwrap_err().line(), Some(line), "{text}");
    }
}

#[test]
fn a_count_of_retries_is_turned_into_attempts() {
    let cases = [
        ("retry.max_retries = 3", "max_attempts = 4"),
        ("retry.MaxRetryAttempts = 3", "max_attempts = 4"),
        ("retry.num_retries = '1'", "max_attempts = 2"),
        ("retries = 0", "max_attempts = 1"),
        ("max-retries = 9", "max_attempts = 10"),
        ("retry.maxRetries = 9223372036854775807", "counts the first"),
    ];
    for (line, advice) in cases {
        let error = Settings::from_toml(&format!("[client.a]\n{line}")).unwrap_err();
        assert_mentions(&error, &[":2: ", "retry.max_attempts", "counts the first", advice]);
    }
}

#[test]
fn another_librarys_key_gets_our_name_for_it() {
    let cases = [
        ("breaker.waitDurationInOpenState = '60s'", "breaker.open_for"),
        ("wait-duration-in-open-state = '60s'", "breaker.open_for"),
        ("breaker.BreakDuration = '5s'", "breaker.open_for"),
        ("breaker.slidingWindowSize = 100", "\"100 calls\""),
        ("breaker.failureRateThreshold = 50", "breaker.failure_rate"),
        ("breaker.MinimumThroughput = 100", "breaker.min_calls"),
        ("retry.per_try_timeout = '1s'", "timeout.attempt"),
        ("retry.maxAttempts = 3", "retry.max_attempts"),
        ("retry.Delay = '1s'", "retry.base_delay"),
        ("hedge.Delay = '1s'", "hedge.after"),
        ("dead_letter.max_retries = 3", "dead_letter.max_redrives"),
        ("[client.a.circuitbreaker]", "it breaker"),
        ("[client.a.outlier_detection]", "endpoints"),
        ("[client.a.circuit_breakers]", "bulkhead"),
        // Our own keys, misplaced or misspelt, come first.
        ("max_attempts = 3", "belongs at retry.max_attempts"),
        ("dead_letter.redrive.delay = '1s'", "did you mean \"delays\""),
    ];
    for (line, ours) in cases {
        let error = Settings::from_toml(&format!("[client.a]\n{line}")).unwrap_err().to_string();
        assert_mentions(&error, &[ours]);
        assert!(!error.contains("expected one of"), "{error}");
    }
}

#[tokio::test]
async fn a_yaml_or_json_file_is_told_that_only_code_loads_those() {
    let yaml = "client:\n  a:\n    retry: { max_attempts: 2 }\n";
    let json = r#"{ "client": { "a": {} } }"#;
    let cases = [("a.yml", yaml, "YAML"), ("a.YAML", "- a", "YAML"), ("a.json", json, "JSON")];
    let by_content = [("a.toml", yaml, "YAML"), ("a.conf", "# ours\n---\n", "YAML"), ("a", json, "JSON")];
    for (name, text, format) in cases.into_iter().chain(by_content) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let ran = seawall(&["check", path.to_str().unwrap()]).await;
        assert_mentions(ran.err, &[&format!("looks like {format}"), "command reads only TOML", "Policies::new"]);
    }
}
