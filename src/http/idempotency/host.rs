//! The host at which a key is used. One server may serve several, and none must get another's response.

use std::net::IpAddr;

use http::header::{FORWARDED, HOST};
use http::uri::Authority;
use http::{HeaderMap, Uri};

use crate::http::origin_url::SERVICE;

/// The names of the host that a request is for. Two requests are for the same host if they share one.
///
/// Each name says where it was found, so that a header which a caller adds cannot pass for another caller's `Host`.
/// Their digests are stored, so the wording never changes.
pub(super) fn names(uri: &Uri, headers: &HeaderMap) -> Vec<String> {
    let host = match forwarded_hosts(headers) {
        Some(hosts) => format!("forwarded {hosts}"),
        None => {
            let authority = uri.authority().map(Authority::as_str);
            format!("host {}", site(authority.or_else(|| headers.get(HOST)?.to_str().ok()).unwrap_or_default()))
        }
    };
    let service = headers.get(SERVICE).and_then(|service| service.to_str().ok());
    let mut names = vec![host];
    names.extend(service.map(|service| format!("service {}", site(service))));
    names
}

/// The hosts that proxies were asked for, if they say. Such a proxy may have replaced the `Host`.
fn forwarded_hosts(headers: &HeaderMap) -> Option<String> {
    let entries = |name| {
        let values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split([',', ';']))
    };
    let standard = entries(FORWARDED.as_str()).filter_map(|parameter| {
        let (name, value) = parameter.trim().split_once('=')?;
        name.eq_ignore_ascii_case("host").then(|| value.trim_matches('"'))
    });
    let hosts: Vec<_> = entries("x-forwarded-host").chain(standard).map(site).collect();
    (!hosts.is_empty()).then(|| hosts.join(","))
}

/// The host's name without its port. An IP address names a replica and not a site, so all addresses count as one.
fn site(authority: &str) -> String {
    let authority = authority.trim();
    let parsed = authority.parse::<Authority>();
    let host = parsed.as_ref().map_or(authority, Authority::host);
    if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        return String::new();
    }
    host.trim_end_matches('.').to_ascii_lowercase()
}
