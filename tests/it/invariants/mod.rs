//! What must hold under any outcomes, reloads and drops, tried with seeded random ones.

mod calls;
mod draining;
mod priorities;

use std::ops::Range;

use seawall::Priority;

/// The highest first, each with its word in a header.
const PRIORITIES: [(Priority, &str); 3] =
    [(Priority::Critical, "critical"), (Priority::Normal, "normal"), (Priority::Sheddable, "sheddable")];

/// The first `usual` seeds, or as many as `SEAWALL_TEST_SEEDS` says if that is more.
fn seeds(usual: u64) -> Range<u64> {
    let asked = std::env::var("SEAWALL_TEST_SEEDS").map_or(0, |count| count.parse().unwrap());
    0..usual.max(asked)
}
