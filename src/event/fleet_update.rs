//! What one process learns that the others in its fleet should know.

use std::time::Duration;

use crate::Control;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only a fleet reads it"))]
pub(crate) enum FleetUpdate {
    /// This process's own calls opened its breaker, for this long.
    Opened(Duration),
    /// This process's own probes closed its breaker.
    Recovered,
    /// The peer asked for a pause. `quota` is a digest.
    Paused {
        quota: u64,
        length: Duration,
    },
    Ordered(Control),
    /// A rate limit has admitted calls that the fleet has not collected yet.
    Used,
}
