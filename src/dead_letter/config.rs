use std::time::Duration;

use crate::settings::codec::{Count, Flag, Size, TimeLimit};
use crate::settings::section;

section! {
    /// Settings for a [`DeadLetterLayer`](super::DeadLetterLayer).
    pub struct DeadLetterConfig => DeadLetterSettings {
        /// Whether to keep new failures. Records that exist stay, and can be redriven. Default: true.
        enabled: bool as Flag = true,
        /// The largest body that is stored. A request with a larger one is sent, but not kept. Default: 1MiB.
        max_body: usize as Size = 1 << 20,
        /// The most records in the queue. Parked ones are counted apart, so they cannot crowd out the rest. Default:
        /// 1000000.
        max_records: u32 as Count<1> = 1_000_000,
        /// The failed redrives after which a record is parked. Default: 10.
        max_redrives: u32 as Count<1> = 10,
        /// Make the record before the first attempt, so that a crash loses nothing. It costs each call two writes to
        /// the store. Default: true.
        write_ahead: bool as Flag = true,
        /// Put a new request behind the dead letters of its ordering key, instead of letting it overtake them.
        /// Default: false.
        ordered: bool as Flag = false,
        /// The longest that a call waits for the store, before it is sent and again after. Default: 5s.
        store_timeout: Duration as TimeLimit = Duration::from_secs(5),
        /// How long a record stays reserved for a process that has stopped renewing its lease. Default: 60s.
        lease: Duration as TimeLimit = Duration::from_secs(60),
    }
}
