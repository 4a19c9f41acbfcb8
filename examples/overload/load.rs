//! Callers who arrive at random, whatever comes back, and who hang up after a second.

use std::time::Duration;

use http::{StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::{Body, BoxError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

/// It counts from when the call was due, so callers who fall behind do not flatter the server.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Answered,
    Refused,
    Lost,
}

pub struct Call {
    pub second: u32,
    pub is_checkout: bool,
    pub outcome: Outcome,
}

/// Calls at each of `rates` for a second. Every fifth call is a checkout.
pub async fn run(url: &str, rates: impl Iterator<Item = u32>) -> Result<Vec<Call>, BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let checkout: Uri = format!("{url}/checkout").parse()?;
    let browse: Uri = format!("{url}/browse").parse()?;
    let start = Instant::now();
    let mut calls = JoinSet::new();
    for (second, rate) in (0..).zip(rates) {
        let mut moments = Vec::from_iter((0..rate).map(|_| f64::from(second) + fastrand::f64()));
        moments.sort_by(f64::total_cmp);
        for moment in moments {
            let due = start + Duration::from_secs_f64(moment);
            sleep_until(due).await;
            let is_checkout = calls.len() % 5 == 0;
            let response = client.get(if is_checkout { checkout.clone() } else { browse.clone() });
            calls.spawn(async move {
                let outcome = match timeout_at(due + PATIENCE, response).await {
                    Ok(Ok(response)) if response.status() == StatusCode::OK => Outcome::Answered,
                    Ok(Ok(response)) if response.status() == StatusCode::SERVICE_UNAVAILABLE => Outcome::Refused,
                    _ => Outcome::Lost,
                };
                Call { second, is_checkout, outcome }
            });
        }
    }
    Ok(calls.join_all().await)
}
