//! One run: calls arrive on a paused clock, and go through a contender's layers.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::{Request, Uri};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use seawall::{Body, Client};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};
use tower_service::Service;

use super::contender::Contender;
use super::deployment::{Deployment, Transport};
use super::record::{Call, Record};
use super::scenario::{Method, Scenario};
use super::simulation::Simulation;
use super::upstream::Upstream;

/// A call that has not ended this long after the run has failed.
const LAST_WAIT: Duration = Duration::from_secs(600);
/// A policy that retries without end would otherwise keep a run going for hours.
const MAX_REQUESTS: u64 = 20_000_000;
const SAMPLES: u32 = 600;

/// Runs `work` on a clock that jumps to each next timer, with all randomness drawn from `seed`.
pub fn on_paused_clock<T>(seed: u64, work: impl AsyncFnOnce(Xoshiro256PlusPlus) -> Result<T>) -> Result<T> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    seawall::seed_jitter(random.random());
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(work(random))
}

/// With one seed, every contender gets the same calls at the same times.
pub fn simulate(scenario: &Scenario, contender: &Contender, seed: u64) -> Result<Record> {
    on_paused_clock(seed, async |mut random| {
        let simulation = Simulation::new(scenario, Upstream::new(scenario, SeedableRng::from_rng(&mut random)));
        let deployment = Deployment::new(contender, &simulation)?;
        tokio::select! {
            biased;
            result = watch(&simulation, &deployment) => result?,
            () = make_calls(&simulation, deployment.clients.clone(), random) => {}
        }
        Ok(std::mem::take(&mut *simulation.record()))
    })
}

/// Samples the layers. It ends only if the run must be given up.
async fn watch(simulation: &Simulation, deployment: &Deployment) -> Result<()> {
    let duration = simulation.scenario.duration.0;
    let step = (duration / SAMPLES).max(Duration::from_millis(100));
    let mut at = Duration::ZERO;
    loop {
        sleep_until(simulation.started + at).await;
        let sample = (at <= duration).then(|| deployment.sample(at));
        let mut record = simulation.record();
        record.samples.extend(sample);
        ensure!(
            record.requests_by_second.iter().sum::<u64>() <= MAX_REQUESTS,
            "the policy sent more than {MAX_REQUESTS} requests, the limit for a run; lower retry.max_attempts"
        );
        at += step;
    }
}

async fn make_calls(simulation: &Simulation, mut clients: Vec<Client<Transport>>, mut random: Xoshiro256PlusPlus) {
    let scenario = &simulation.scenario;
    let uri = Uri::from_static("http://upstream.invalid/");
    let (in_flight, mut all_ended) = mpsc::channel::<()>(1);
    let mut at = Duration::ZERO;
    while let Some(next) = next_arrival(scenario, at, &mut random) {
        at = next;
        if at > simulation.now() {
            sleep_until(simulation.started + at).await;
        }
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = uri.clone();
        *request.method_mut() = match scenario.method {
            Method::Get => http::Method::GET,
            Method::Post => http::Method::POST,
        };
        let index = simulation.record().calls.len();
        simulation.record().calls.push(Call { arrived: at, latency: None });
        let client = random.random_range(0..scenario.clients.0) as usize;
        let sent = simulation.now();
        let simulation = simulation.clone();
        let in_flight = in_flight.clone();
        let response = succeeds(clients[client].call(request));
        tokio::spawn(async move {
            if response.await {
                simulation.record().calls[index].latency = Some(simulation.now() - sent);
            }
            drop(in_flight);
        });
    }
    drop(in_flight);
    _ = timeout(LAST_WAIT, all_ended.recv()).await;
}

fn succeeds(
    response: impl Future<Output = Result<http::Response<Body>, seawall::Error>> + Send,
) -> impl Future<Output = bool> + Send {
    let response = Box::pin(response);
    async { response.await.is_ok_and(|response| response.status().is_success()) }
}

/// The Poisson arrival that follows `at`, if it is within the run.
fn next_arrival(scenario: &Scenario, mut at: Duration, random: &mut Xoshiro256PlusPlus) -> Option<Duration> {
    while at < scenario.duration.0 {
        let edges = scenario.faults.iter().flat_map(|fault| [fault.from.0, fault.end()]);
        let change = edges.filter(|&edge| edge > at).fold(scenario.duration.0, Duration::min);
        let gap = random.sample::<f64, _>(Exp1) / scenario.rate_under(scenario.fault_at(at));
        if gap < (change - at).as_secs_f64() {
            return Some(at + Duration::from_secs_f64(gap));
        }
        // The process has no memory, so it can start afresh where the rate changes.
        at = change;
    }
    None
}
