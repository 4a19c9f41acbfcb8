//! The single decisions of a client policy: when and where each request leaves, and what its result counts for.
//!
//! The peer follows a script on the paused clock, and the back-off has no jitter, so times are exact. They are in milliseconds.

mod admission;
mod bodies;
mod copies;
mod counting;
mod endpoints;
mod retries;
mod shadow;
mod throttled;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, Request, Response};
use seawall::event::{Event, EventKind};
use seawall::policy::OriginSnapshot;
use seawall::{Body, BoxError, BreakerState, CallOptions, ClientLayer, Control, Error, ErrorKind};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// `a` gets each call's first attempt while it is sound.
const WITH_STANDBY: &str = "logical_name = 'orders'\nendpoints = ['http://a']\nstandby = ['http://b']";

/// A request as the peer sees it.
#[derive(Clone, Debug)]
struct Arrival {
    /// How many came before it.
    number: usize,
    host: String,
    path: String,
    at: u64,
    /// Whether it has `Connection: close`.
    closes: bool,
}

/// What the peer does with a request.
#[derive(Clone, Copy)]
struct Reply {
    /// `None` resets the connection.
    status: Option<u16>,
    retry_after: Option<u64>,
    delay: Duration,
}

impl Reply {
    const RESET: Self = Self { status: None, retry_after: None, delay: Duration::ZERO };
    const HANG: Self = reply(200).after(3_600_000);

    const fn after(self, millis: u64) -> Self {
        Self { delay: ms(millis), ..self }
    }

    const fn asking_to_wait(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    async fn send(self) -> Result<Response<Body>, BoxError> {
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        let status = self.status.ok_or(std::io::Error::from(std::io::ErrorKind::ConnectionReset))?;
        let mut response = Response::builder().status(status);
        if let Some(seconds) = self.retry_after {
            response = response.header("retry-after", seconds);
        }
        Ok(response.body(Body::empty())?)
    }
}

const fn reply(status: u16) -> Reply {
    Reply { status: Some(status), ..Reply::RESET }
}

/// A client policy in front of a scripted peer.
#[derive(Clone)]
struct Scripted {
    layer: ClientLayer,
    script: Arc<dyn Fn(&Arrival) -> Reply + Send + Sync>,
    started: Instant,
    arrivals: Log<Arrival>,
    events: Log<Event>,
}

impl Scripted {
    fn new(settings: &str, script: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> Self {
        seawall::seed_jitter(1);
        let events = Log::new();
        let layer = client_layer(&format!("retry.jitter = 'none'\n{settings}")).on_event(events.listener());
        Self { layer, script: Arc::new(script), started: Instant::now(), arrivals: Log::new(), events }
    }

    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn receive(&self, request: &Request<Body>) -> Reply {
        let host = request.uri().host().unwrap().to_owned();
        let path = request.uri().path().to_owned();
        let closes = request.headers().get("connection").is_some_and(|value| value == "close");
        let arrival = Arrival { number: self.arrivals.len(), host, path, at: self.now(), closes };
        self.arrivals.push(arrival.clone());
        (self.script)(&arrival)
    }

    async fn send(&self, request: Request<Body>) -> Result<u16, Error> {
        let script = self.clone();
        let peer = service_fn(move |request| script.receive(&request).send());
        Ok(self.layer.layer(peer).oneshot(request).await?.status().as_u16())
    }

    /// The status that a GET of `url` ends with, or `None` after an error.
    async fn get(&self, url: &str) -> Option<u16> {
        self.send(get(url)).await.ok()
    }

    /// Starts a call that goes on while the test does.
    fn start(&self, request: Request<Body>) -> JoinHandle<Result<u16, Error>> {
        let client = self.clone();
        tokio::spawn(async move { client.send(request).await })
    }

    async fn get_at_once(&self, count: usize, url: &str) -> Vec<Option<u16>> {
        join_all((0..count).map(|_| self.get(url))).await
    }

    /// When each request came.
    fn times(&self) -> Vec<u64> {
        self.arrivals.all().iter().map(|arrival| arrival.at).collect()
    }

    fn times_of(&self, path: &str) -> Vec<u64> {
        self.arrivals.all().iter().filter(|arrival| arrival.path == path).map(|arrival| arrival.at).collect()
    }

    /// Where and when each request came, as in `a@0 b@100`.
    fn timeline(&self) -> String {
        let entries = self.arrivals.all().into_iter().map(|arrival| format!("{}@{}", arrival.host, arrival.at));
        Vec::from_iter(entries).join(" ")
    }

    fn origin(&self, origin: &str) -> OriginSnapshot {
        self.layer.snapshot().origins[origin].clone()
    }

    fn refusals(&self) -> usize {
        self.events.count(|kind| matches!(kind, EventKind::Refused { .. }))
    }

    fn has_opened(&self) -> bool {
        self.events.count(|kind| matches!(kind, EventKind::BreakerChanged { to: BreakerState::Open, .. })) > 0
    }
}

fn get(url: &str) -> Request<Body> {
    request(Method::GET, url, "")
}

fn keyed_post(url: &str) -> Request<Body> {
    with_header(request(Method::POST, url, "an order"), "idempotency-key", "17")
}
