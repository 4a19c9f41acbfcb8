//! Which of a vendor's quotas a request draws on, so that one spent quota does not pause the others.

use std::hash::{Hash, Hasher};

use http::{HeaderMap, Method};
use smallvec::SmallVec;

use super::value::{is_spent, values};
use super::vendor::REMAINING;
use crate::digest;
use crate::http::Vendor;

/// One of a credential's quotas. It is a digest, because a path can hold a secret and a fleet shares its pauses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope(u64);

impl Scope {
    pub(crate) fn named<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hasher = digest::hasher();
        for part in parts {
            digest::write_bytes(&mut hasher, part.as_bytes());
        }
        Self(hasher.finish())
    }
}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        digest::write_number(hasher, self.0);
    }
}

/// The quota that a request draws on. `None` without a vendor, when nothing is known of the peer's quotas.
#[inline]
pub(crate) fn scope(vendor: Option<Vendor>, method: &Method, path: &str) -> Option<Scope> {
    let vendor = vendor?;
    let segments: SmallVec<[&str; 12]> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    Some(match vendor {
        Vendor::GitHub => Scope::named([github_resource(method, &segments)]),
        Vendor::Discord => discord_route(method, &segments),
        Vendor::OpenAi => openai_models(&segments),
        Vendor::Anthropic => Scope::named([anthropic_api(after_v1(&segments))]),
    })
}

/// Whether the wait that a response asks for is for all of a credential's quotas, and not only for the request's own.
pub(crate) fn is_global(status: u16, headers: &HeaderMap, vendor: Option<Vendor>) -> bool {
    let Some(vendor) = vendor.filter(|_| status >= 400) else { return false };
    let says = |name, word: &str| values(headers, name).any(|value| value.eq_ignore_ascii_case(word));
    match vendor {
        // A throttle while the request's own quota is not spent is a secondary limit.
        Vendor::GitHub => !is_spent(headers, REMAINING),
        Vendor::Discord if says("x-ratelimit-global", "true") || says("x-ratelimit-scope", "global") => true,
        // A ban of the whole address comes from Discord's CDN, with none of a route's headers.
        Vendor::Discord => {
            ![REMAINING, "x-ratelimit-bucket", "x-ratelimit-scope"].into_iter().any(|name| headers.contains_key(name))
        }
        Vendor::OpenAi | Vendor::Anthropic => false,
    }
}

/// The names are those of GitHub's `x-ratelimit-resource`.
fn github_resource(method: &Method, segments: &[&str]) -> &'static str {
    // GitHub Enterprise Server puts its API under a prefix.
    let (["api", "v3", segments @ ..] | ["api", segments @ ..] | segments) = segments;
    match segments {
        ["graphql"] => "graphql",
        ["search", "code"] => "code_search",
        ["search", ..] => "search",
        ["app-manifests", _, "conversions"] => "integration_manifest",
        ["repos", _, _, "dependency-graph", "snapshots"] => "dependency_snapshots",
        ["repos", _, _, "dependency-graph", "sbom"] => "dependency_sbom",
        ["repos", _, _, "code-scanning", "sarifs"] if method == Method::POST => "code_scanning_upload",
        // It draws on no quota, so it can be asked while the others are spent.
        ["rate_limit"] => "none",
        _ => "core",
    }
}

/// Discord limits each method and route, apart for each channel, guild or webhook. Other ids make no difference.
fn discord_route(method: &Method, segments: &[&str]) -> Scope {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (["api", segments @ ..] | segments) = segments;
    let segments = match segments {
        [version, rest @ ..] if version.strip_prefix('v').is_some_and(is_number) => rest,
        _ => segments,
    };
    let (resource, route) = match segments {
        ["webhooks" | "interactions", _id, _token, ..] => segments.split_at(3),
        ["channels" | "guilds" | "webhooks", _id, ..] => segments.split_at(2),
        ["invites", _code] => (&segments[..1], &[][..]),
        _ => (&[][..], segments),
    };
    // What follows `reactions` is an emoji, which is an id too.
    let route = route.split_inclusive(|segment| *segment == "reactions").next().unwrap_or_default();
    let route = route.iter().map(|segment| if is_number(segment) { "{id}" } else { segment });
    Scope::named([method.as_str()].into_iter().chain(resource.iter().copied()).chain(route))
}

/// OpenAI limits each model. The model is named in the body, so a path tells only its kind.
fn openai_models(segments: &[&str]) -> Scope {
    if let ["openai", "deployments", deployment, ..] = segments {
        return Scope::named(["deployments", deployment]);
    }
    match after_v1(segments) {
        ["chat" | "completions" | "responses", ..] => Scope::named(["text"]),
        ["audio", "speech"] => Scope::named(["speech"]),
        other => Scope::named(other.first().copied()),
    }
}

/// Batches and token counts have limits apart from those of messages.
fn anthropic_api<'a>(segments: &[&'a str]) -> &'a str {
    match segments {
        ["messages", api @ ("batches" | "count_tokens"), ..] | [api, ..] => api,
        [] => "",
    }
}

/// A gateway may put a prefix of its own before the API's version.
fn after_v1<'a, 'b>(segments: &'a [&'b str]) -> &'a [&'b str] {
    segments.rsplit(|segment| *segment == "v1").next().unwrap_or(segments)
}
