//! The thresholds and edges of each part. Whole surges are tested from outside. All times are in seconds.

mod climb;
mod controller;
mod history;
mod limit;
mod order;
mod route;
mod server;
mod surge;

use super::signals::{End, Finding, Load, Others, Outcome, Standing};

const ALONE: Others = Others { standing: Standing::Highest, wait_for_its_thread: false, finding: Finding::Nothing };
const BESIDE_A_QUEUE: Others = Others { finding: Finding::Queue, ..ALONE };

fn load(now: f64, running: f64, queued: f64) -> Load {
    Load { now, running, queued }
}

/// A request that was answered at `now` after `time` in its handler, and did not wait before.
fn answered(now: f64, time: f64, concurrency: f64) -> End {
    let started = now - time;
    End { arrived: started, started, concurrency, was_limited: false, outcome: Outcome::Answered, unreported: 0.0 }
}

fn abandoned(now: f64, time: f64, concurrency: f64) -> End {
    End { outcome: Outcome::Abandoned, ..answered(now, time, concurrency) }
}
