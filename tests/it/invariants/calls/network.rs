//! The peers and the way to them, which both fail at random.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use seawall::{Body, BoxError, Policies, ServerLayer};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};

use super::audit::Audit;
use super::settings::Scenario;
use crate::support::*;

pub const PEERS: usize = 3;
const QUOTA_BURST: u32 = 4;
/// Where there are quotas, one call in this many is throttled every time, so that it uses up its attempts.
const ALWAYS_THROTTLED: usize = 20;

pub fn server_name(peer: usize) -> String {
    format!("peer{peer}")
}

pub fn origin(peer: usize) -> String {
    format!("http://{}", server_name(peer))
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    servers: Vec<ServerLayer>,
    faults: Mutex<Faults>,
    audit: Mutex<Audit>,
}

struct Faults {
    random: Rng,
    /// Nothing fails any more, and nothing is audited.
    is_calm: bool,
    /// The time that each request costs, if there are quotas.
    quota_interval: Option<Duration>,
    /// When each peer's quota will be whole again.
    quota_refilled: [Instant; PEERS],
}

impl Faults {
    fn throttles(&mut self, number: usize, peer: usize) -> bool {
        let Some(interval) = self.quota_interval else { return false };
        if number.is_multiple_of(ALWAYS_THROTTLED) {
            return true;
        }
        let refilled = self.quota_refilled[peer].max(Instant::now()) + interval;
        let exceeds = refilled > Instant::now() + interval * QUOTA_BURST;
        if !exceeds {
            self.quota_refilled[peer] = refilled;
        }
        exceeds
    }
}

/// Tells the audit of an end, whether that is a result or a drop.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Network {
    pub fn new(policies: &Policies, scenario: Scenario, random: Rng, audit: Audit) -> Self {
        let servers = (0..PEERS).map(|peer| policies.server(&server_name(peer)).unwrap()).collect();
        let interval = if scenario.has_endpoints { ms(100) } else { ms(50) };
        let quota_interval = scenario.has_quotas.then_some(interval);
        let faults = Faults { random, is_calm: false, quota_interval, quota_refilled: [Instant::now(); PEERS] };
        Self(Arc::new(Shared { servers, faults: Mutex::new(faults), audit: Mutex::new(audit) }))
    }

    pub fn audit(&self) -> MutexGuard<'_, Audit> {
        self.0.audit.lock().unwrap()
    }

    pub fn calm(&self) {
        self.faults().is_calm = true;
    }

    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.0.faults.lock().unwrap()
    }

    async fn carry(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let host = request.uri().host().unwrap();
        let peer = (0..PEERS).find(|&peer| server_name(peer) == host).expect("the request names no peer");
        if self.faults().is_calm {
            let server = self.0.servers[peer].layer(service_fn(async |_| Response::builder().body(Body::empty())));
            return Ok(server.oneshot(request).await?);
        }

        let number = request.uri().path()[1..].parse().unwrap();
        self.audit().request_sent(number, peer);
        let _on_the_wire = OnDrop(|| self.audit().request_ended(number, peer));
        let fate = self.faults().random.u8(..25);
        if fate == 0 {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        if self.faults().throttles(number, peer) {
            sleep(ms(5)).await;
            return Ok(Response::builder().status(429).body(Body::empty())?);
        }

        let network = self.clone();
        let server = self.0.servers[peer].layer(service_fn(move |_| network.clone().handle(number, peer)));
        // In a task of its own, so that it does not inherit the client's deadline.
        let response = JoinSet::from_iter([server.oneshot(request)]).join_next().await.unwrap()??;
        if fate == 1 {
            return Err(io::Error::from(io::ErrorKind::ConnectionReset).into());
        }
        let hint = |name, unit: Duration| Some(unit * response.headers().get(name)?.to_str().ok()?.parse().ok()?);
        if let Some(wait) = hint("retry-after-ms", ms(1)).or(hint("retry-after", secs(1))) {
            self.audit().told_to_wait(number, peer, response.status(), wait);
        }
        Ok(response)
    }

    async fn handle(self, number: usize, peer: usize) -> Result<Response<Body>, BoxError> {
        let fate = self.faults().random.u8(..25);
        let delay = ms(self.faults().random.u64(..120));
        self.audit().handler_started(peer);
        let _running = OnDrop(|| self.audit().handler_ended(peer));
        if fate != 0 {
            self.audit().had_effect(number, peer);
        }
        sleep(delay).await;
        let head = Response::builder();
        Ok(match fate {
            0 => head.status(429).header("retry-after-ms", "400").body(Body::empty()),
            1 => head.status(503).header("retry-after-ms", "300").body(Body::empty()),
            2..=4 => head.status(500).body(Body::empty()),
            5 => pending().await,
            6 => head.body(cut_short()),
            7 => return Err("the handler failed".into()),
            _ => head.body(trickle(2, ms(5))),
        }?)
    }
}

impl Service<Request<Body>> for Network {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().carry(request))
    }
}
