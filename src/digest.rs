//! The hash behind every digest that leaves the process: a paused quota, a limited caller, the end of a long key.
//!
//! The processes of a fleet must agree on these, whatever Rust version or machine built them, so they never change. The
//! hash is SipHash-1-3 with both keys zero. The bytes that `std`'s `Hash` writes for a number or a slice are not
//! specified, so a type that is digested writes its own with the functions here.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

/// The digest of a value whose `Hash` uses only [`write_number`] and [`write_bytes`].
pub(crate) fn of(value: &impl Hash) -> u64 {
    let mut hasher = hasher();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = hasher();
    write_bytes(&mut hasher, bytes);
    hasher.finish()
}

/// Text ends in a byte that UTF-8 never holds, and has no length before it.
pub(crate) fn of_text(text: &str) -> u64 {
    let mut hasher = hasher();
    hasher.write(text.as_bytes());
    hasher.write(&[0xff]);
    hasher.finish()
}

pub(crate) fn hasher() -> impl Hasher {
    SipHasher13::new_with_keys(0, 0)
}

/// Writes eight bytes, the lowest first.
pub(crate) fn write_number(hasher: &mut impl Hasher, number: u64) {
    hasher.write(&number.to_le_bytes());
}

/// Writes the length first, so that no two lists run together alike.
pub(crate) fn write_bytes(hasher: &mut impl Hasher, bytes: &[u8]) {
    write_number(hasher, bytes.len() as u64);
    hasher.write(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are what version 0.1.0 computes on x86-64.
    #[test]
    fn digests_keep_their_values() {
        assert_eq!(of(&()), 0xd1fb_a762_150c_532c);
        assert_eq!(of_text(&"k".repeat(300)), 0x678c_f817_dc32_c506);
        assert_eq!(of_bytes(b"10.0.0.1"), 0x4084_2278_2c4d_ee33);
    }
}
