//! Checks the back-off against the results of AWS's "Exponential Backoff And Jitter".
//!
//! Each client needs one write to a versioned row: it reads, writes, and on a conflict backs off and starts again.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::StandardNormal;
use seawall::retry::BudgetConfig;
use seawall::{Jitter, RetryConfig, RetryLayer};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower_layer::Layer;
use tower_service::Service;

use super::parallel;
use super::run::on_paused_clock;
use crate::text::{Table, millis};

pub const DESCRIPTION: &str = "100 clients each need one write to a versioned row, and back off after each conflict.";

const CLIENTS: u32 = 100;
const RUNS: u32 = 30;
const TOLERANCE: f64 = 0.03;
/// One millisecond of the model. Tokio's timers round to milliseconds, which would change who wins a race.
const MS: Duration = Duration::from_millis(100);

/// Its name, jitter, first ceiling in milliseconds, and the published mean of calls.
const STRATEGIES: [(&str, Jitter, u32, f64); 5] = [
    ("no_backoff", Jitter::None, 0, 2423.0),
    ("exponential", Jitter::None, 10, 1856.0),
    ("equal", Jitter::Equal, 10, 812.0),
    ("full", Jitter::Full, 10, 796.0),
    ("decorrelated", Jitter::Decorrelated, 5, 1001.0),
];

/// The means over all runs of one strategy. It is one entry of `--json`.
#[derive(Debug, Serialize)]
pub struct Outcome {
    policy: &'static str,
    success_rate: f64,
    amplification: f64,
    /// There is no fault to recover from.
    recovery_s: (),
    mean_calls: f64,
    published_calls: f64,
    pub within_tolerance: bool,
    completion_ms: f64,
}

pub fn check(seed: u64) -> Result<Vec<Outcome>> {
    parallel::map(&STRATEGIES, |&(policy, jitter, first_ceiling, published_calls)| {
        on_paused_clock(seed, async |random| {
            let config = RetryConfig::default().jitter(jitter).base_delay(MS * first_ceiling).max_delay(MS * 2000);
            let config = config.max_attempts(u32::MAX).budget(BudgetConfig::default().enabled(false));
            let row = Row(Arc::new(Mutex::new(State { random, version: 0, writes: 0 })));
            let mut client = RetryLayer::for_errors(config)?.layer(row.clone());
            let started = Instant::now();
            for _ in 0..RUNS {
                // `Row` is always ready, and so the retry around it is too.
                (0..CLIENTS).map(|_| client.call(())).collect::<JoinSet<_>>().join_all().await;
            }
            let [written, mean_calls] =
                row.with(|state| [state.version, state.writes].map(|n| f64::from(n) / f64::from(RUNS)));
            Ok(Outcome {
                policy,
                success_rate: written / f64::from(CLIENTS),
                amplification: mean_calls / f64::from(CLIENTS),
                recovery_s: (),
                mean_calls,
                published_calls,
                within_tolerance: (mean_calls / published_calls - 1.0).abs() <= TOLERANCE,
                completion_ms: started.elapsed().div_duration_f64(MS * RUNS),
            })
        })
    })
}

pub fn table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::default();
    table.push("back-off", ["mean calls", "published", "difference", "within 3%", "time to finish"]);
    for outcome in outcomes {
        let cells = [
            format!("{:.0}", outcome.mean_calls),
            format!("{:.0}", outcome.published_calls),
            format!("{:+.1}%", (outcome.mean_calls / outcome.published_calls - 1.0) * 100.0),
            if outcome.within_tolerance { "yes" } else { "NO" }.into(),
            millis(outcome.completion_ms),
        ];
        table.push(outcome.policy, cells);
    }
    table
}

/// The row, as seen across the network. A call reads it and then writes it.
#[derive(Clone)]
struct Row(Arc<Mutex<State>>);

struct State {
    random: Xoshiro256PlusPlus,
    version: u32,
    writes: u32,
}

impl Row {
    fn with<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        access(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// One way across the network.
    fn leg(&self) -> Duration {
        MS.mul_f64(self.with(|state| 10.0 + 2.0 * state.random.sample::<f64, _>(StandardNormal)).abs())
    }

    async fn read_then_write(self) -> Result<(), &'static str> {
        sleep(self.leg()).await;
        let read = self.with(|state| state.version);
        sleep(self.leg() + self.leg()).await;
        let written = self.with(|state| {
            let unchanged = state.version == read;
            state.writes += 1;
            if unchanged {
                state.version += 1;
            }
            unchanged
        });
        sleep(self.leg()).await;
        if written { Ok(()) } else { Err("conflict") }
    }
}

impl Service<()> for Row {
    type Response = ();
    type Error = &'static str;
    type Future = Pin<Box<dyn Future<Output = Result<(), &'static str>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (): ()) -> Self::Future {
        Box::pin(self.clone().read_then_write())
    }
}
