//! The upstream as an HTTP service, and the record of what it and its callers saw.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response};
use seawall::event::{Event, EventKind};
use seawall::{Body, BoxError, BreakerState};
use tokio::time::{Instant, sleep_until};
use tower_service::Service;

use super::record::{Record, Trip};
use super::scenario::{Outage, Scenario};
use super::upstream::{Fate, Upstream};

/// The least that any answer takes, so that time passes even in a retry loop with no back-off.
const ROUND_TRIP: Duration = Duration::from_millis(1);
/// What counts as an answer in time, if the scenario does not say: the default limit for an attempt.
const USUAL_PATIENCE: Duration = Duration::from_secs(10);

pub type Reply = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>;

/// Clones are the same world.
#[derive(Clone, Debug)]
pub struct World {
    pub scenario: Arc<Scenario>,
    pub started: Instant,
    upstream: Arc<Mutex<Upstream>>,
    record: Arc<Mutex<Record>>,
}

impl World {
    pub fn new(scenario: &Scenario, upstream: Upstream) -> Self {
        let (scenario, upstream) = (Arc::new(scenario.clone()), Arc::new(Mutex::new(upstream)));
        Self { scenario, started: Instant::now(), upstream, record: Arc::default() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn upstream(&self) -> MutexGuard<'_, Upstream> {
        self.upstream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A listener that records each time a breaker trips.
    pub fn trip_listener(&self) -> impl Fn(&Event) + Send + Sync + use<> {
        let world = self.clone();
        move |event| {
            if let EventKind::BreakerChanged { from: BreakerState::Closed, to: BreakerState::Open, .. } = event.kind() {
                let (at, patience) =
                    (world.now(), world.scenario.attempt_timeout.map_or(USUAL_PATIENCE, |span| span.0));
                let is_false = !world.upstream().is_failing(at, patience);
                world.record().trips.push(Trip { at, is_false });
            }
        }
    }
}

impl Service<Request<Body>> for World {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Reply {
        let now = self.now();
        let (fate, fault) = (self.upstream().receive(now), self.scenario.fault_at(now));
        let mut record = self.record();
        record.count_request(now);
        if let Some(fault) = fault.filter(|_| now < self.scenario.duration.0) {
            let allowed = fault.quota.is_some() && !matches!(fate, Fate::Throttled { .. } | Fate::Down(_));
            record.requests_in_fault += 1;
            record.requests_within_quota += u64::from(allowed);
        }
        let ready = if let Fate::AnsweredAt(end) = fate { end.max(now + ROUND_TRIP) } else { now + ROUND_TRIP };
        Box::pin(reply(fate, self.started.checked_add(ready)))
    }
}

async fn reply(fate: Fate, ready: Option<Instant>) -> Result<Response<Body>, BoxError> {
    let Some(ready) = ready else { return pending().await };
    sleep_until(ready).await;
    let response = match fate {
        Fate::AnsweredAt(_) => Response::builder(),
        Fate::Status(status) => Response::builder().status(status),
        Fate::Throttled { retry_after_s } => Response::builder().status(429).header(RETRY_AFTER, retry_after_s),
        Fate::Down(Outage::Refuse) => return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
        Fate::Down(Outage::Hang) => pending().await,
    };
    Ok(response.body(Body::empty())?)
}
