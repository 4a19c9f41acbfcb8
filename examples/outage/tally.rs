//! What both ends count. None of it comes from seawall.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest_middleware::{Middleware, Next};
use tokio::time::Instant;

use crate::Caller;
use crate::server::Phase;

/// For the calls that one client began in one phase.
#[derive(Clone, Default)]
pub struct Counts {
    pub successes: usize,
    pub latencies: Vec<Duration>,
    pub reached_server: usize,
    pub sent_inside_a_wait: usize,
}

#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<HashMap<(Phase, Caller), Counts>>>);

impl Tally {
    pub fn update(&self, row: (Phase, Caller), change: impl FnOnce(&mut Counts)) {
        change(self.0.lock().unwrap().entry(row).or_default());
    }

    pub fn get(&self, phase: Phase, caller: Caller) -> Counts {
        self.0.lock().unwrap().get(&(phase, caller)).cloned().unwrap_or_default()
    }
}

/// The last middleware of a client. It counts the requests that leave while a `Retry-After` it has seen is in force.
pub struct WaitWatcher {
    tally: Tally,
    wait_ends: Mutex<Instant>,
}

impl WaitWatcher {
    pub fn new(tally: &Tally) -> Self {
        Self { tally: tally.clone(), wait_ends: Mutex::new(Instant::now()) }
    }
}

#[async_trait::async_trait]
impl Middleware for WaitWatcher {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        if Instant::now() < *self.wait_ends.lock().unwrap() {
            self.tally
                .update(*extensions.get().expect("each call has its row"), |counts| counts.sent_inside_a_wait += 1);
        }
        let response = next.run(request, extensions).await?;
        if let Some(seconds) = response.headers().get("retry-after").and_then(|wait| wait.to_str().ok()?.parse().ok()) {
            let mut wait_ends = self.wait_ends.lock().unwrap();
            *wait_ends = (*wait_ends).max(Instant::now() + Duration::from_secs(seconds));
        }
        Ok(response)
    }
}
