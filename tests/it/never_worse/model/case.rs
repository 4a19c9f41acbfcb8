//! Sends a case's calls through a client, and records how each ends.

use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use seawall::{Body, BoxError};
use tokio::time::{Instant, sleep, timeout};

use super::peer::CALL_NUMBER;
use super::{Peer, Sender, secs};

/// A caller gives up after this long, so that a call which hangs is a failure for a client with no time limit too.
const PATIENCE: Duration = secs(600);

pub struct Case {
    pub peer: Peer,
    pub requests: Vec<Request<Body>>,
    pub schedule: Schedule,
}

/// When each call starts.
pub enum Schedule {
    AtOnce,
    /// When the one before it has ended.
    InTurn,
    /// This long after the one before it started.
    Every(Duration),
    /// At the time that its number gives.
    At(fn(usize) -> Duration),
}

pub struct Outcome {
    pub calls: Vec<Call>,
    pub peer: Peer,
    /// Until the last call ended.
    pub took: Duration,
}

pub struct Call {
    pub result: Result<u16, BoxError>,
    pub took: Duration,
}

impl Case {
    pub async fn run(self, connect: impl FnOnce(&Peer) -> Sender) -> Outcome {
        let Self { peer, requests, schedule } = self;
        peer.restart_clock();
        let client = connect(&peer);
        let start = Instant::now();
        let numbered = requests.into_iter().enumerate();

        let mut calls = Vec::new();
        if let Schedule::InTurn = schedule {
            for (number, request) in numbered {
                calls.push(call(&client, number, request).await);
            }
        } else {
            let scheduled = numbered.map(async |(number, request)| {
                match schedule {
                    Schedule::Every(gap) => sleep(gap * number as u32).await,
                    Schedule::At(time) => sleep(time(number)).await,
                    Schedule::AtOnce | Schedule::InTurn => {}
                }
                call(&client, number, request).await
            });
            calls = join_all(scheduled).await;
        }
        Outcome { calls, peer, took: start.elapsed() }
    }
}

async fn call(client: &Sender, number: usize, mut request: Request<Body>) -> Call {
    request.headers_mut().insert(CALL_NUMBER, number.into());
    let start = Instant::now();
    let result = timeout(PATIENCE, client.send(request)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    Call { result, took: start.elapsed() }
}

impl Outcome {
    pub fn successes(&self) -> usize {
        self.calls.iter().filter(|call| call.succeeded()).count()
    }
}

impl Call {
    pub fn succeeded(&self) -> bool {
        matches!(self.result, Ok(200..300))
    }
}
