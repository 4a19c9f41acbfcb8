//! What grouped commits gain in SQLite, and whether a deep queue costs more. See docs/performance.md.

use std::alloc::System;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use seawall::dead_letter::{Filter, Json, Status};
use seawall::{BoxError, DeadLetterConfig, DeadLetterLayer, Store};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 7;
const CALLERS: usize = 64;

type Message = (u32, String);

struct Queue {
    store: Store,
    layer: DeadLetterLayer<Json<Message>>,
    _folder: tempfile::TempDir,
}

impl Queue {
    /// Beside the build, since the system's temporary folder may be in memory.
    async fn with(records: usize) -> Result<Self, BoxError> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let store = Store::open(&format!("sqlite://{}", folder.path().join("bench.db").display())).await?;
        let config = DeadLetterConfig::default().write_ahead(false).max_records(u32::MAX).store_timeout(Duration::MAX);
        let layer =
            DeadLetterLayer::for_errors(store.queue("bench"), config)?.order_by(|(key, _): &Message| key.to_string());
        let queue = Self { store, layer, _folder: folder };
        queue.fill(records, 250).await.map(|_| queue)
    }

    /// Returns the seconds for each record. A lone caller gets a commit of its own for each.
    async fn fill(&self, records: usize, callers: usize) -> Result<f64, BoxError> {
        let service = self.layer.layer(service_fn(async |_| Err::<(), _>(std::fmt::Error)));
        let start = Instant::now();
        let caller = |_| {
            let service = service.clone();
            async move {
                for _ in 0..records / callers {
                    let error = service.clone().oneshot((fastrand::u32(..10_000), "x".repeat(200))).await.unwrap_err();
                    error.receipt().expect("it is one to keep").map_err(Clone::clone)?;
                }
                Ok::<_, BoxError>(())
            }
        };
        JoinSet::from_iter((0..callers).map(caller)).join_all().await.into_iter().collect::<Result<(), _>>()?;
        Ok(start.elapsed().as_secs_f64() / records as f64)
    }

    async fn list_a_page(&self) -> Result<f64, BoxError> {
        let filter = Filter::new().queue("bench").status(Status::Pending);
        let start = Instant::now();
        let mut last = None;
        for _ in 0..50 {
            last = self.store.list(&filter, last.as_ref(), 100).await?.pop();
        }
        Ok(start.elapsed().as_secs_f64() / 50.0)
    }

    /// Finds, leases and removes `records`. Returns the seconds for each, and the most heap that was in use.
    async fn redrive(&self, records: usize, concurrency: usize) -> Result<(f64, usize), BoxError> {
        let done = Arc::new(tokio::sync::Notify::new());
        let peak = Arc::new(AtomicUsize::new(0));
        let start = Instant::now();
        let tell = Arc::clone(&done);
        let highest = Arc::clone(&peak);
        let count = AtomicUsize::new(0);
        let redrive = self.layer.redrive(service_fn(async |_| Ok::<_, Infallible>(()))).concurrency(concurrency);
        let redrive = redrive.on_fate(move |_, _| {
            highest.fetch_max(heap(), Ordering::Relaxed);
            if count.fetch_add(1, Ordering::Relaxed) + 1 == records {
                tell.notify_one();
            }
        });
        tokio::select! { report = redrive.run() => return Err(format!("it ended early: {report:?}").into()), () = done.notified() => {} }
        Ok((start.elapsed().as_secs_f64() / records as f64, peak.load(Ordering::Relaxed)))
    }

    /// Reads every record as `seawall dlq export` does. Returns the most heap that was in use.
    async fn export(&self) -> Result<usize, BoxError> {
        let mut last = None;
        let mut peak = 0;
        loop {
            let mut page = self.store.list(&Filter::new(), last.as_ref(), 100).await?;
            peak = peak.max(heap());
            last = page.pop();
            if last.is_none() {
                return Ok(peak);
            }
        }
    }
}

fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

/// The medians of two measurements that take turns.
async fn compare(measure: impl AsyncFn(usize) -> Result<f64, BoxError>) -> Result<[f64; 2], BoxError> {
    let mut times = [Vec::new(), Vec::new()];
    for turn in 0..2 * ROUNDS {
        times[turn % 2].push(measure(turn % 2).await?);
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let queue = Queue::with(0).await?;
    let [alone, together] = compare(async |turn| queue.fill([1024, 8192][turn], [1, CALLERS][turn]).await).await?;
    let alone = alone.recip();
    let together = together.recip();
    println!(
        "records a second: {together:.0} from {CALLERS} callers, {alone:.0} with a commit each: {:.1} times (target: 3)",
        together / alone
    );

    let queues = [Queue::with(100_000).await?, Queue::with(1_000_000).await?];
    let costs = [
        ("storing", compare(async |turn| queues[turn].fill(300, 1).await).await?),
        ("listing a page", compare(async |turn| queues[turn].list_a_page().await).await?),
        ("leasing and removing", compare(async |turn| Ok(queues[turn].redrive(300, 1).await?.0)).await?),
    ];
    for (name, [shallow, deep]) in costs {
        println!(
            "{name}: {:.0} µs at 100,000 records, {:.0} µs at 1,000,000: {:.2} times (target: 2)",
            shallow * 1e6,
            deep * 1e6,
            deep / shallow
        );
    }
    for (queue, records) in queues.iter().zip([2_000, 20_000]) {
        let export = queue.export().await? / 1024;
        let (_, redrive) = queue.redrive(records, 8).await?;
        println!("peak heap: {export} KiB to export the queue, {} KiB to redrive {records} records", redrive / 1024);
    }
    Ok(())
}
