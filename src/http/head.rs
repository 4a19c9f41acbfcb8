//! The head of a request or response as it is stored.
//!
//! It is a first line, a line `name: value` for each header, an empty line, and the same for each trailer. Header values
//! cannot hold a line feed, and are kept byte for byte. This is part of the stored format, so it never changes.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use super::key::Key;

pub(crate) struct Head {
    pub(crate) first_line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) trailers: Option<HeaderMap>,
}

impl Head {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut stored = format!("{}\n", self.first_line).into_bytes();
        write_fields(&mut stored, &self.headers);
        stored.push(b'\n');
        if let Some(trailers) = &self.trailers {
            write_fields(&mut stored, trailers);
        }
        stored
    }

    /// `None` if `stored` is damaged.
    pub(crate) fn decode(stored: &[u8]) -> Option<Self> {
        let mut lines = stored.split(|&byte| byte == b'\n');
        let first_line = str::from_utf8(lines.next()?).ok()?.to_owned();
        let headers = read_fields(&mut lines)?;
        let trailers = read_fields(&mut lines)?;
        Some(Self { first_line, headers, trailers: Some(trailers).filter(|trailers| !trailers.is_empty()) })
    }
}

pub(crate) fn is_overwrite(method: &Method) -> bool {
    method == Method::PUT || method == Method::DELETE
}

/// The URL that a request overwrites, if it is a PUT or DELETE. Its digest is stored, so its spelling never changes.
pub(crate) fn overwritten_url(method: &Method, uri: &Uri) -> Option<String> {
    if !is_overwrite(method) {
        return None;
    }
    Some(format!("{}{}?{}", Key::origin(uri).as_str(), uri.path(), uri.query().unwrap_or_default()))
}

/// The same for the head of a stored request.
pub(crate) fn stored_overwritten_url(stored: &[u8]) -> Option<String> {
    let first_line = stored.split(|&byte| byte == b'\n').next()?;
    let (method, uri) = str::from_utf8(first_line).ok()?.split_once(' ')?;
    overwritten_url(&method.parse().ok()?, &uri.parse().ok()?)
}

fn write_fields(stored: &mut Vec<u8>, fields: &HeaderMap) {
    for (name, value) in fields {
        stored.extend_from_slice(name.as_str().as_bytes());
        stored.extend_from_slice(b": ");
        stored.extend_from_slice(value.as_bytes());
        stored.push(b'\n');
    }
}

/// Reads up to the next empty line.
fn read_fields<'a>(lines: &mut impl Iterator<Item = &'a [u8]>) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        let colon = line.iter().position(|&byte| byte == b':')?;
        let name = HeaderName::from_bytes(&line[..colon]).ok()?;
        let value = HeaderValue::from_bytes(line[colon..].strip_prefix(b": ")?).ok()?;
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn fields() -> impl Strategy<Value = HeaderMap> {
        let value = prop::collection::vec(prop_oneof![Just(b'\t'), Just(b':'), b' '..=b'~', 0x80..=0xffu8], 0..8);
        let field = ("[a-c]{1,2}", value).prop_map(|(name, value)| (name.parse().unwrap(), value.try_into().unwrap()));
        prop::collection::vec(field, 0..6).prop_map(HeaderMap::from_iter)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_head_reads_back_exactly_and_a_damaged_one_does_not_panic(
            headers in fields(),
            trailers in fields(),
            (place, junk) in any::<(prop::sample::Index, u8)>(),
        ) {
            let head = Head { first_line: "200".into(), headers, trailers: Some(trailers).filter(|all| !all.is_empty()) };
            let mut stored = head.encode();
            let read = Head::decode(&stored).unwrap();
            prop_assert_eq!((read.first_line, read.headers, read.trailers), (head.first_line, head.headers, head.trailers));
            *place.get_mut(&mut stored) = junk;
            Head::decode(&stored);
        }
    }
}
