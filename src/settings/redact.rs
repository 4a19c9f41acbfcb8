//! Hides the secrets in a URL from whoever reads the settings.

#[cfg(all(feature = "axum", feature = "config"))]
use super::Value;

const HIDDEN: &str = "***";

/// `url` with its password and its query replaced. Of one that is malformed, only the scheme is left.
pub(crate) fn redact_url(url: &str) -> String {
    // It is the path of a file.
    if url.starts_with("sqlite:") {
        return url.to_owned();
    }
    let Some((scheme, rest)) = url.split_once("://") else { return HIDDEN.to_owned() };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (userinfo, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    // A password with a `/`, `?` or `#` in it ends up after the host, and one with no host after it looks like a port.
    if tail.contains('@') || !has_numeric_port(address) {
        return format!("{scheme}://{HIDDEN}");
    }
    let userinfo = match userinfo.split_once(':') {
        Some((user, _)) => format!("{user}:{HIDDEN}@"),
        None if userinfo.is_empty() => String::new(),
        None if scheme.starts_with("postgres") => format!("{userinfo}@"),
        // Some Redis clients take a lone word as the password.
        None => format!("{HIDDEN}@"),
    };
    match tail.split_once('?') {
        Some((path, _)) => format!("{scheme}://{userinfo}{address}{path}?{HIDDEN}"),
        None => format!("{scheme}://{userinfo}{address}{tail}"),
    }
}

/// Redacts every URL in `value`, whichever setting holds it.
#[cfg(all(feature = "axum", feature = "config"))]
pub(crate) fn redact_urls(value: &mut Value) {
    match value {
        Value::Text(text) if text.contains("://") => *text = redact_url(text),
        Value::List(items) => items.iter_mut().for_each(redact_urls),
        Value::Table(entries) => entries.iter_mut().for_each(|(_, value)| redact_urls(value)),
        _ => {}
    }
}

/// True also if there is no port.
fn has_numeric_port(address: &str) -> bool {
    let after_ipv6 = address.rsplit_once(']').map_or(address, |(_, after)| after);
    after_ipv6.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}
