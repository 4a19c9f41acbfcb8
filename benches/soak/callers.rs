//! The callers, and the count of how their calls end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use seawall::{Body, CallOptions, Priority};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use crate::{SHORT_QUEUE, replicas};

const PRIORITIES: [(Priority, &str); 3] =
    [(Priority::Critical, "critical"), (Priority::Normal, "normal"), (Priority::Sheddable, "sheddable")];

/// So few that their calls, each with a copy, never fill a queue of `SHORT_QUEUE`. None of them may then be shed.
const CRITICAL_CALLERS: usize = SHORT_QUEUE / 2;

type Protected = seawall::Client<Client<HttpConnector, Body>>;

#[derive(Default)]
pub struct Ledger {
    pub started: AtomicU64,
    /// Calls that the client policy reported as finished.
    pub reported: AtomicU64,
    pub endings: Mutex<BTreeMap<&'static str, u64>>,
    /// The calls that the client's full queue turned away, for each priority from the highest down.
    pub shed: Mutex<[u64; PRIORITIES.len()]>,
}

pub async fn keep_calling(caller: usize, client: Protected, ledger: Arc<Ledger>, end: Instant) {
    while Instant::now() < end {
        let rank = if caller < CRITICAL_CALLERS { 0 } else { fastrand::usize(1..PRIORITIES.len()) };
        let request = request(ledger.started.fetch_add(1, Relaxed), PRIORITIES[rank]);
        let is_keyed = request.headers().contains_key("idempotency-key");
        let patience = Duration::from_millis(if fastrand::u8(..20) == 0 { fastrand::u64(..10) } else { 60_000 });
        let ending = match timeout(patience, client.clone().oneshot(request)).await {
            Err(_) if patience.as_secs() > 0 => panic!("a call outlived its deadline (keyed: {is_keyed})"),
            Err(_) => "dropped",
            Ok(Err(error)) => {
                ledger.shed.lock().unwrap()[rank] += u64::from(error.setting() == Some("bulkhead.max_queue"));
                error.kind().as_str()
            }
            Ok(Ok(response)) if !response.status().is_success() => "error status",
            Ok(Ok(response)) => read(response.into_body()).await,
        };
        *ledger.endings.lock().unwrap().entry(ending).or_default() += 1;
        sleep(Duration::from_millis(fastrand::u64(..20))).await;
    }
}

fn request(number: u64, (priority, priority_name): (Priority, &str)) -> http::Request<String> {
    let method = ["GET", "PUT", "POST"][number as usize % 3];
    let mut request = http::Request::builder()
        .method(method)
        .uri(format!("http://service/{number}"))
        .header("x-priority", priority_name)
        .extension(CallOptions::new().priority(priority));
    // Few have a key, since each writes its response to the disk.
    if method == "POST" && fastrand::u8(..20) == 0 {
        request = request.header("idempotency-key", number);
    }
    request.body("x".repeat(fastrand::usize(..4096))).unwrap()
}

async fn read(mut body: Body) -> &'static str {
    let (style, mut size) = (fastrand::u8(..20), 0);
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return "body broken" };
        size += frame.data_ref().map_or(0, |data| data.len());
        match style {
            0 => return "body abandoned",
            1 => sleep(Duration::from_millis(30)).await,
            _ => {}
        }
    }
    assert_eq!(size, replicas::BODY_SIZE, "a short body passed for a whole one");
    "success"
}
