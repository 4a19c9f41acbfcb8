//! The waits after a failure are tested through a client, from `tests/data/wait-hints.tsv`.

use super::*;
use crate::http::Vendor::{Anthropic, Discord, GitHub, OpenAi};

fn headers(lines: &str) -> HeaderMap {
    let lines = lines.split(" | ").chain(["date: Tue, 03 Mar 2026 10:00:00 GMT"]);
    let fields = lines.filter_map(|line| line.split_once(": "));
    fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn a_success_asks_for_a_wait_only_when_nothing_remains() {
    let openai = "x-ratelimit-remaining-requests: 0 | x-ratelimit-reset-requests: 1m0s";
    let anthropic = "anthropic-ratelimit-requests-limit: 60 | anthropic-ratelimit-requests-remaining: 0 | \
        anthropic-ratelimit-requests-reset: 2026-03-03T10:01:00Z";
    let cases = [
        ("", None, None),
        ("retry-after: 5", None, None),
        ("ratelimit: default;a=0;w=30", None, Some(30_000)),
        ("ratelimit: default;a=1;w=30", None, None),
        ("ratelimit: default;a=0;w=0", None, None),
        (r#"ratelimit: "default";r=0;t=3"#, Some(GitHub), Some(3000)),
        ("ratelimit: limit=10, remaining=0, reset=4", None, Some(4000)),
        ("ratelimit-remaining: 0 | ratelimit-reset: 5", None, Some(5000)),
        ("ratelimit-remaining: 0 | ratelimit-reset: 999999999", None, Some(999_999_999_000)),
        ("ratelimit-remaining: 0 | ratelimit-reset: 1000000000", None, None),
        ("x-ratelimit-remaining: 0 | x-ratelimit-reset: 1772532060", None, None),
        ("x-ratelimit-remaining: 0 | x-ratelimit-reset: 1772532060", Some(GitHub), Some(60_000)),
        ("x-ratelimit-remaining: 0 | x-ratelimit-reset: 1772532060 | age: 3", Some(GitHub), None),
        ("x-ratelimit-remaining: 1 | x-ratelimit-reset: 1772532060", Some(GitHub), None),
        ("x-ratelimit-remaining: 0 | x-ratelimit-reset-after: 1.5", Some(Discord), Some(1500)),
        (openai, Some(OpenAi), Some(60_000)),
        (&format!("{openai} | x-ratelimit-limit-requests: 500"), Some(OpenAi), Some(120)),
        (anthropic, Some(Anthropic), Some(1000)),
    ];
    for (lines, vendor, millis) in cases {
        assert_eq!(after_success(&headers(lines), vendor), millis.map(Duration::from_millis), "{lines}");
    }
}

/// The requests within each group must share a quota, and no two groups may.
#[track_caller]
fn assert_quotas(vendor: Vendor, groups: &[&[&str]]) {
    let quota = |request: &str| -> Scope {
        let (method, path) = request.split_once(' ').unwrap();
        scope(Some(vendor), &method.parse().unwrap(), path).unwrap()
    };
    let requests = || groups.iter().flat_map(|group| group.iter().map(move |request| (group, request)));
    for (group, request) in requests() {
        for (other_group, other) in requests() {
            assert_eq!(quota(request) == quota(other), group == other_group, "{request} and {other}");
        }
    }
}

#[test]
fn github_has_a_quota_for_each_resource() {
    let groups: &[&[&str]] = &[
        &[
            "GET /user",
            "POST /repos/a/search/issues",
            "GET /api/v3/user",
            "GET /",
            "GET /repos/a/b/code-scanning/sarifs",
        ],
        &["GET /search/issues", "GET /search/users", "GET /api/v3/search/commits"],
        &["GET /search/code"],
        &["POST /graphql", "POST /api/graphql"],
        &["POST /repos/a/b/code-scanning/sarifs"],
        &["POST /app-manifests/code/conversions"],
        &["POST /repos/a/b/dependency-graph/snapshots"],
        &["GET /repos/a/b/dependency-graph/sbom"],
        &["GET /rate_limit"],
    ];
    assert_quotas(GitHub, groups);
}

#[test]
fn discord_has_a_quota_for_each_route_and_top_level_resource() {
    let groups: &[&[&str]] = &[
        &["POST /api/v10/channels/1/messages", "POST /api/channels/1/messages"],
        &["POST /api/v10/channels/2/messages"],
        &["GET /api/v10/channels/1/messages"],
        &["GET /api/v10/channels/1/messages/7"],
        &["PATCH /api/v10/channels/1/messages/7", "PATCH /api/v10/channels/1/messages/8"],
        &["PUT /api/v10/channels/1/messages/7/reactions/a/@me", "PUT /api/v10/channels/1/messages/8/reactions/b/@me"],
        &["GET /api/v10/guilds/1/members/5", "GET /api/v10/guilds/1/members/6"],
        &["POST /api/webhooks/1/token"],
        &["POST /api/webhooks/1/other"],
        &["POST /api/interactions/1/token/callback"],
        &["POST /api/interactions/2/token/callback"],
        &["GET /api/v10/users/1", "GET /api/v10/users/2"],
        &["GET /api/v10/invites/abc", "GET /api/v10/invites/def"],
        &["GET /"],
    ];
    assert_quotas(Discord, groups);
}

#[test]
fn model_apis_have_the_quotas_that_a_path_can_tell() {
    let openai: &[&[&str]] = &[
        &["POST /v1/chat/completions", "POST /v1/responses", "POST /gateway/v1/completions"],
        &["POST /v1/embeddings"],
        &["POST /v1/images/generations", "POST /v1/images/edits"],
        &["POST /openai/deployments/a/chat/completions"],
        &["POST /openai/deployments/b/chat/completions"],
    ];
    assert_quotas(OpenAi, openai);
    let anthropic: &[&[&str]] = &[
        &["POST /v1/messages"],
        &["POST /v1/messages/count_tokens"],
        &["POST /v1/messages/batches", "GET /v1/messages/batches/b1/results"],
        &["POST /v1/files", "GET /v1/files/f1"],
    ];
    assert_quotas(Anthropic, anthropic);
    assert_eq!(scope(None, &http::Method::GET, "/search/code"), None);
}

#[test]
fn only_a_limit_on_the_whole_credential_is_global() {
    let cases = [
        (403, "retry-after: 30 | x-ratelimit-remaining: 4000", Some(GitHub), true),
        (429, "", Some(GitHub), true),
        (403, "x-ratelimit-remaining: 0", Some(GitHub), false),
        (200, "ratelimit: default;a=0;w=30", Some(GitHub), false),
        (429, "x-ratelimit-global: true | x-ratelimit-remaining: 3", Some(Discord), true),
        (429, "x-ratelimit-scope: global", Some(Discord), true),
        (429, "retry-after: 3000", Some(Discord), true),
        (429, "x-ratelimit-scope: shared", Some(Discord), false),
        (429, "x-ratelimit-remaining: 0", Some(Discord), false),
        (429, "retry-after: 3", Some(Anthropic), false),
        (429, "x-ratelimit-global: true", None, false),
    ];
    for (status, lines, vendor, expected) in cases {
        assert_eq!(is_global(status, &headers(lines), vendor), expected, "{status} {lines}");
    }
}
