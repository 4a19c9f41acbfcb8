//! One module for each library. To add one, write its `cases()` and list it in `all`.

mod reqwest_stub;
mod seatbelt;
mod seawall;
mod tower;
mod tower_resilience;
mod whole_client;
mod wrappers;

use std::time::Duration;

use crate::harness::{Case, Group, via_tower};

// Shared settings, chosen so that nothing trips, waits or expires during a sample.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(10);
const OPEN_FOR: Duration = Duration::from_secs(60);
const BASE_DELAY: Duration = Duration::from_millis(100);
const RETRIES: usize = 2;
const CONCURRENCY: usize = 64;

pub fn all() -> Vec<Case> {
    let mut cases = vec![Case::new(Group::Bare, "inner service", via_tower)];
    cases.extend(seawall::cases());
    cases.extend(tower::cases());
    cases.extend(tower_resilience::cases());
    cases.extend(seatbelt::cases());
    cases.extend(wrappers::cases());
    cases.extend(reqwest_stub::cases());
    cases.extend(whole_client::cases());
    cases
}
