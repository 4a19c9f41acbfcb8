//! Hides the parts of a URL that may be secret.

/// Stands in for a secret.
pub(crate) const MASK: &str = "***";

/// `text` with the userinfo and the query's values of each URL in it masked.
pub(crate) fn mask_urls(text: &str) -> String {
    let words = text.split(' ').map(|word| if word.contains('/') { mask_url(word) } else { word.to_owned() });
    Vec::from_iter(words).join(" ")
}

fn mask_url(url: &str) -> String {
    let Some((address, query)) = url.split_once('?') else { return mask_userinfo(url) };
    let parameters = Vec::from_iter(query.split('&').map(mask_parameter));
    format!("{}?{}", mask_userinfo(address), parameters.join("&"))
}

fn mask_userinfo(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let authority = rest.split_once('/').map_or(rest, |(authority, _)| authority);
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://{MASK}{}", &rest[at..]),
        None => address.to_owned(),
    }
}

fn mask_parameter(parameter: &str) -> String {
    match parameter.split_once('=') {
        // What has no value may be a bare token, perhaps with the padding of base64.
        Some((name, value)) if !value.trim_matches('=').is_empty() => format!("{name}={MASK}"),
        _ => MASK.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_userinfo_and_the_values_of_a_query_are_masked() {
        let cases = [
            ("PUT https://me:pw@a.example/x@y?a=1&b=c=d", "PUT https://***@a.example/x@y?a=***&b=***"),
            ("no answer from /hook?dG9rZW4= today", "no answer from /hook?*** today"),
            ("is https://a.example/@me down?", "is https://a.example/@me down?"),
        ];
        for (text, masked) in cases {
            assert_eq!(mask_urls(text), masked);
            assert_eq!(mask_urls(masked), masked);
        }
    }
}
