//! The head of a request or response as it is stored.
//!
//! It is a first line, a line `name: value` for each header, an empty line, and the same for each trailer. Header values
//! cannot hold a line feed, and are kept byte for byte. This is part of the stored format, so it never changes.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) struct Head {
    pub(super) first_line: String,
    pub(super) headers: HeaderMap,
    pub(super) trailers: Option<HeaderMap>,
}

impl Head {
    pub(super) fn encode(&self) -> Vec<u8> {
        let lines = |fields: &HeaderMap| -> Vec<u8> {
            fields
                .iter()
                .flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat())
                .collect()
        };
        let trailers = self.trailers.as_ref().map(lines).unwrap_or_default();
        [self.first_line.as_bytes(), b"\n", &lines(&self.headers), b"\n", &trailers].concat()
    }

    pub(super) fn decode(stored: &[u8]) -> Option<Self> {
        let mut lines = stored.split(|&byte| byte == b'\n');
        let first_line = str::from_utf8(lines.next()?).ok()?.to_owned();
        let mut fields = || {
            let mut fields = HeaderMap::new();
            for line in lines.by_ref().take_while(|line| !line.is_empty()) {
                let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
                let value = HeaderValue::from_bytes(value.strip_prefix(b": ")?).ok()?;
                fields.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
            }
            Some(fields)
        };
        Some(Self { first_line, headers: fields()?, trailers: Some(fields()?).filter(|trailers| !trailers.is_empty()) })
    }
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
