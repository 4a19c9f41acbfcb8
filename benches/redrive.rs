//! Whether a redrive is fair to healthy origins, whether records that are not due cost anything, and how soon an idle
//! one starts. See docs/performance.md.
//!
//! An argument picks one of the three: `fairness`, `depth` or `start`.
//!
//! With `SEAWALL_TEST_POSTGRES` set to a server's URL, and the feature `postgres`, it makes its stores there.

use std::convert::Infallible;
use std::io::Cursor;
use std::time::{Duration, SystemTime};

use http::{Request, Response};
use seawall::dead_letter::Redrive;
use seawall::http::Http;
use seawall::{Body, BoxError, DeadLetterConfig, DeadLetterLayer, Store};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, sleep};
use tower::service_fn;

const ROUNDS: usize = 3;
const HEALTHY_ORIGINS: usize = 899;
const RECORDS_EACH: usize = 5;
/// What a healthy origin takes to answer.
const LATENCY: Duration = Duration::from_millis(50);

struct Queue {
    store: Store,
    layer: DeadLetterLayer<Http, Http>,
    _folder: tempfile::TempDir,
}

impl Queue {
    /// A SQLite file goes beside the build, since the system's temporary folder may be in memory.
    async fn new() -> Result<Self, BoxError> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let url = postgres_url().await?.unwrap_or(format!("sqlite://{}", folder.path().join("bench.db").display()));
        let store = Store::open(&url).await?;
        let layer = DeadLetterLayer::for_http(store.queue("bench"), DeadLetterConfig::default().max_records(u32::MAX))?;
        Ok(Self { store, layer, _folder: folder })
    }

    /// Adds a record for each host. It wakes no redrive, as if another process had done it.
    async fn fill(&self, hosts: impl Iterator<Item = String>, is_due: bool) -> Result<(), BoxError> {
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        let now = SystemTime::now();
        let mut record = json!({
            "queue": "bench", "status": "pending", "may_have_run": false, "repeatable": true, "redrives": 0,
            "created_at": time(now), "updated_at": time(now), "attempts": [], "method": "PUT", "headers": [],
            "body": "x".repeat(200), "trailers": [], "not_before": (!is_due).then(|| time(now + Duration::from_secs(86_400))),
        });
        let mut lines = String::new();
        for host in hosts {
            record["id"] = uuid::Uuid::now_v7().to_string().into();
            record["uri"] = format!("http://{host}/{}", fastrand::u64(..)).into();
            lines += &format!("{record}\n");
        }
        self.store.import(Cursor::new(lines)).await?;
        Ok(())
    }

    /// A redrive with the default settings, and the time at which each request for a healthy origin reaches it.
    fn redrive(&self) -> (Redrive<Request<Body>>, UnboundedReceiver<Instant>) {
        let (arrived, arrivals) = unbounded_channel();
        let peers = service_fn(move |request: Request<Body>| {
            let host = request.uri().host().unwrap_or_default();
            if host.starts_with("healthy") {
                _ = arrived.send(Instant::now());
            }
            let latency = if host.starts_with("hung") { Duration::MAX } else { LATENCY };
            async move {
                sleep(latency).await;
                Ok::<_, Infallible>(Response::new(Body::empty()))
            }
        });
        (self.layer.redrive(peers), arrivals)
    }

    /// The seconds until the healthy origins have had all their records.
    async fn serve_healthy(&self) -> Result<f64, BoxError> {
        let records = HEALTHY_ORIGINS * RECORDS_EACH;
        self.fill((0..records).map(|number| format!("healthy{}", number % HEALTHY_ORIGINS)), true).await?;
        let (redrive, mut arrivals) = self.redrive();
        let start = Instant::now();
        let task = redrive.spawn();
        for _ in 0..records {
            arrivals.recv().await;
        }
        let seconds = start.elapsed().as_secs_f64();
        task.stop(LATENCY * 10).await;
        Ok(seconds)
    }

    /// The seconds for a pass that finds nothing due.
    async fn idle_pass(&self) -> Result<f64, BoxError> {
        let redrive = self.redrive().0;
        let start = Instant::now();
        for _ in 0..200 {
            redrive.run().await?;
        }
        Ok(start.elapsed().as_secs_f64() / 200.0)
    }

    /// Prints how long after it is due an idle redrive starts a record.
    async fn wake_ups(&self) -> Result<(), BoxError> {
        let (redrive, mut arrivals) = self.redrive();
        let _task = redrive.spawn();
        for (name, delay, count) in
            [("enqueued", Some(0), 50), ("delayed", Some(100), 50), ("from elsewhere", None, 10)]
        {
            let mut waits = Vec::new();
            for _ in 0..count {
                sleep(LATENCY * 2 + Duration::from_millis(fastrand::u64(..50))).await;
                let mut due = Instant::now();
                if let Some(delay) = delay.map(Duration::from_millis) {
                    self.layer.enqueue(Request::put("http://healthy/").body(Body::empty())?).delay(delay).await?;
                    due += delay;
                } else {
                    self.fill(["healthy".to_owned()].into_iter(), true).await?;
                }
                waits.push(arrivals.recv().await.ok_or("the redrive ended")? - due);
            }
            waits.sort();
            println!("start of a record {name}: median {:.1?}, slowest {:.1?}", waits[count / 2], waits[count - 1]);
        }
        Ok(())
    }
}

#[cfg(feature = "postgres")]
async fn postgres_url() -> Result<Option<String>, BoxError> {
    use sqlx::Connection;

    let Ok(server) = std::env::var("SEAWALL_TEST_POSTGRES") else { return Ok(None) };
    let name = format!("bench_{}", fastrand::u64(..));
    let mut admin = sqlx::PgConnection::connect(&format!("{server}/postgres")).await?;
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut admin).await?;
    Ok(Some(format!("{server}/{name}")))
}

#[cfg(not(feature = "postgres"))]
async fn postgres_url() -> Result<Option<String>, BoxError> {
    Ok(None)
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
    match std::env::args().skip(1).find(|argument| argument != "--bench").as_deref() {
        Some("fairness") => fairness().await,
        Some("depth") => depth().await,
        Some("start") => Queue::new().await?.wake_ups().await,
        Some(other) => Err(format!("expected fairness, depth or start, and not {other:?}").into()),
        None => {
            fairness().await?;
            depth().await?;
            Queue::new().await?.wake_ups().await
        }
    }
}

async fn fairness() -> Result<(), BoxError> {
    let queues = [Queue::new().await?, Queue::new().await?];
    queues[1].fill((0..100 * RECORDS_EACH).map(|number| format!("hung{}", number % 100)), true).await?;
    queues[1].fill((0..100_000).map(|_| "deep".to_owned()), true).await?;
    let [alone, crowded] = compare(async |turn| queues[turn].serve_healthy().await).await?;
    println!(
        "healthy origins: {alone:.2} s alone, {crowded:.2} s beside the others: {:.2} times (target: 1.5)",
        crowded / alone
    );
    Ok(())
}

async fn depth() -> Result<(), BoxError> {
    let queues = [Queue::new().await?, Queue::new().await?];
    for (queue, records) in queues.iter().zip([100_000, 1_000_000]) {
        queue.fill((0..records).map(|number| format!("later{}", number / 10)), false).await?;
    }
    let costs = [
        ("a pass with nothing due", compare(async |turn| queues[turn].idle_pass().await).await?),
        ("serving the healthy origins", compare(async |turn| queues[turn].serve_healthy().await).await?),
    ];
    for (name, [shallow, deep]) in costs {
        let times = deep / shallow;
        println!(
            "{name}: {:.2} ms with 100,000 records not due, {:.2} ms with 1,000,000: {times:.2} times",
            shallow * 1e3,
            deep * 1e3
        );
    }
    Ok(())
}
