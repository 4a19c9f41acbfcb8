//! Prints time and heap allocations per call for each contender. See docs/performance.md.

#![expect(clippy::disallowed_types, reason = "it measures real time, which must never pause")]

mod alloc;
mod contenders;
mod harness;
mod inner;
mod report;

use std::time::{Duration, Instant};

use harness::{Case, HEARTBEAT, Load, Sample};
use inner::Inner;

const ROUNDS: usize = 101;
/// No new round starts after this, so a busy machine gives fewer rounds, not a longer run.
const TIME_LIMIT: Duration = Duration::from_secs(90);
const SAMPLE_TIME: Duration = Duration::from_millis(3);
const COLUMNS: [(Inner, usize); 4] =
    [(Inner::Ready, 1), (Inner::PendingOnce, 1), (Inner::Ready, 2), (Inner::PendingOnce, 2)];

/// One case under one load.
struct Cell {
    load: Load,
    samples: Vec<Sample>,
}

impl Cell {
    fn new(case: &Case, (inner, threads): (Inner, usize)) -> Self {
        Self { load: Load { inner, threads, calls: 1_000 }, samples: Vec::new() }.calibrated(case)
    }

    /// Picks a number of calls that takes about `SAMPLE_TIME`.
    fn calibrated(mut self, case: &Case) -> Self {
        for _ in 0..2 {
            let calls = SAMPLE_TIME.as_nanos() as f64 / case.sample(self.load).nanos;
            self.load.calls = (calls as u64).clamp(1_000, 1_000_000);
        }
        self
    }

    fn min_and_median(&self, field: fn(&Sample) -> f64) -> (f64, f64) {
        let mut values: Vec<f64> = self.samples.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        (values[0], values[values.len() / 2])
    }
}

fn main() {
    if cfg!(debug_assertions) {
        eprintln!("run this with --release");
        std::process::exit(2);
    }
    // With `RUST_LOG=myapp=debug`, this shows what a program pays that logs for another crate.
    if let Ok(filter) = tracing_subscriber::EnvFilter::try_from_default_env() {
        tracing_subscriber::fmt().with_env_filter(filter).init();
    }
    let started = Instant::now();

    // The load threads poll their own futures; this runtime only serves timers.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_time()
        .build()
        .expect("building the runtime");
    runtime.spawn(async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
        }
    });
    let _context = runtime.enter();

    let filter = std::env::args().nth(1).unwrap_or_default().to_lowercase();
    let mut cases = contenders::all();
    cases.retain(|case| format!("{:?} {}", case.group, case.name).to_lowercase().contains(&filter));
    cases.sort_by_key(|case| case.group);

    let mut rows: Vec<_> = cases.iter().map(|case| (case, COLUMNS.map(|column| Cell::new(case, column)))).collect();
    let mut rounds = 0;
    while rounds == 0 || (rounds < ROUNDS && started.elapsed() < TIME_LIMIT) {
        // Samples that are compared follow each other closely, so that a slow spell of the machine falls on both.
        for column in 0..COLUMNS.len() {
            for (case, cells) in &mut rows {
                let cell = &mut cells[column];
                cell.samples.push(case.sample(cell.load));
            }
        }
        rounds += 1;
    }

    report::print_times(&rows);
    println!("\nns per call, minimum / median of {rounds} rounds; the run took {:.0?}", started.elapsed());
    report::print_targets(&rows);
}
