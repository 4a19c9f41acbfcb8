//! The generic layers, on a paused clock, around a service that does what each request tells it to.

mod adaptive;
mod breaker;
mod bulkhead;
mod chaos;
mod contract;
mod extremes;
mod fallback;
mod hedge;
mod keyed;
mod pause;
mod rate_limit;
mod retry;
mod steering;
mod timeout;

use std::future::pending;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use seawall::{Error, Verdict};
use tokio::time::{Instant, sleep};
use tower::Service;

use crate::support::Log;

/// What the peer is to do with a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Do {
    Succeed,
    Fail,
    Hang,
    Panic,
    SucceedAfter(Duration),
    FailAfter(Duration),
    /// Fails until the peer has had this many calls.
    FailFirst(usize),
    Answer(u16),
    /// Answers 429, and asks for this wait.
    Throttle(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reply {
    status: u16,
    wait: Option<Duration>,
}

#[derive(Debug)]
pub struct Down;

impl std::fmt::Display for Down {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the peer is down")
    }
}

impl std::error::Error for Down {}

/// Notes when it is called.
#[derive(Clone)]
pub struct Peer {
    started: Instant,
    calls: Log<Duration>,
}

impl Peer {
    pub fn new() -> Self {
        Self { started: Instant::now(), calls: Log::new() }
    }

    fn call_times_ms(&self) -> Vec<u128> {
        self.calls.all().iter().map(Duration::as_millis).collect()
    }
}

impl Service<Do> for Peer {
    type Response = Reply;
    type Error = Down;
    type Future = BoxFuture<'static, Result<Reply, Down>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Down>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Do) -> Self::Future {
        let earlier = self.calls.push(self.started.elapsed());
        Box::pin(async move {
            if let Do::SucceedAfter(delay) | Do::FailAfter(delay) = request {
                sleep(delay).await;
            }
            match request {
                Do::Fail | Do::FailAfter(_) => Err(Down),
                Do::FailFirst(failures) if earlier < failures => Err(Down),
                Do::Succeed | Do::SucceedAfter(_) | Do::FailFirst(_) => Ok(Reply { status: 200, wait: None }),
                Do::Answer(status) => Ok(Reply { status, wait: None }),
                Do::Throttle(wait) => Ok(Reply { status: 429, wait: Some(wait) }),
                Do::Hang => pending().await,
                Do::Panic => panic!("the peer panicked, as told"),
            }
        })
    }
}

type Classifier = fn(&Result<Reply, Error>) -> Verdict;

fn classify(result: &Result<Reply, Error>) -> Verdict {
    match result {
        Ok(Reply { wait: Some(wait), .. }) => Verdict::throttled(*wait),
        Ok(Reply { status: 200, .. }) => Verdict::success(),
        Ok(Reply { status: 408, .. }) => Verdict::deferred(),
        Ok(Reply { status: ..500, .. }) => Verdict::permanent(),
        _ => Verdict::transient(),
    }
}

/// Readies a clone of `service` and calls it, without polling the call.
async fn start<S: Service<R, Error: std::fmt::Debug> + Clone, R>(service: &S, request: R) -> S::Future {
    tower::ServiceExt::ready(&mut service.clone()).await.unwrap().call(request)
}

async fn send<S: Service<R> + Clone, R>(service: &S, request: R) -> Result<S::Response, S::Error> {
    tower::ServiceExt::oneshot(service.clone(), request).await
}

/// Sends `request` `times` over, one call at a time, whatever comes of it.
async fn repeat<S: Service<Do> + Clone>(service: &S, request: Do, times: usize) {
    for _ in 0..times {
        drop(send(service, request).await);
    }
}
