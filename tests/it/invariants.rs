//! Both presets under seeded random outcomes, reloads and drops.
//!
//! Clients call a server in the same process. Each call is dropped after a random number of polls, or never, so that
//! over many calls one is dropped at every point where it can wait.

use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, Request, Response};
use seawall::{Body, BoxError, BreakerState, Control, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

const TOTAL: Duration = secs(4);
/// Chaos can hold a call this long between its permit and the wire.
const ADMISSION_LAG: Duration = ms(90);

/// Also returns the client's and the server's limit.
fn settings(random: &mut Rng) -> (Settings, [u32; 2]) {
    let mut maybe = |line: &str| if random.bool() { format!("{line}\n") } else { String::new() };
    let client = [
        "hedge.after = '80ms'",
        "rate_limit = { rate = '40/s', burst = 5 }",
        "bulkhead.hold = 'body'",
        "bulkhead.adaptive = true",
        "bulkhead.max_queue = 3",
        "breaker.ramp_up = '1s'",
        "breaker.window = '20 calls'",
        "timeout.attempt = '300ms'",
        "retry.max_attempts = 6",
        "chaos = { error_rate = '5%', latency = { add = '90ms', rate = '10%' } }",
    ];
    let server = [
        "breaker = { open_for = '200ms', min_calls = 6 }",
        "bulkhead.max_wait = '50ms'",
        "rate_limit = { rate = '60/s', by = 'all' }",
    ];
    let (client, server) = (client.map(&mut maybe).concat(), server.map(&mut maybe).concat());
    let (client_limit, server_limit) = (random.u32(2..=8), random.u32(1..=6));
    let text = format!(
        "[client.a]\ntimeout.total = '4s'\nbreaker.open_for = '200ms'\nbreaker.max_open_for = '1s'\nbreaker.probes = 1\n\
         bulkhead.max_concurrent = {client_limit}\n{client}\
         [server.b]\ntimeout.total = '1s'\nbulkhead.max_concurrent = {server_limit}\n{server}"
    );
    (Settings::from_toml(&text).unwrap(), [client_limit, server_limit])
}

struct World {
    random: Rng,
    is_calm: bool,
    /// For the client's side and the server's: the calls running, and each limit with the time that it was set.
    running: [u32; 2],
    limits: Vec<(Instant, [u32; 2])>,
    runs: HashMap<String, u32>,
    not_before: HashMap<String, Instant>,
    broken: Vec<String>,
}

type Shared = Arc<Mutex<World>>;

struct Running(Shared, usize);

impl Running {
    fn start(shared: &Shared, side: usize) -> Self {
        let mut world = shared.lock().unwrap();
        world.running[side] += 1;
        let in_force = world.limits.iter().rposition(|(set, _)| set.elapsed() > ADMISSION_LAG).unwrap_or(0);
        if world.limits[in_force..].iter().all(|(_, limits)| world.running[side] > limits[side]) {
            world.broken.push(format!("side {side} is over its limit"));
        }
        Self(Arc::clone(shared), side)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().unwrap().running[self.1] -= 1;
    }
}

async fn handle(shared: Shared, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let _running = Running::start(&shared, 1);
    let (fate, delay) = {
        let mut world = shared.lock().unwrap();
        let fate = if world.is_calm { 99 } else { world.random.u8(..25) };
        *world.runs.entry(request.uri().to_string()).or_default() +=
            u32::from(fate != 0 && request.method() == Method::POST);
        (fate, ms(world.random.u64(..120)))
    };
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

/// The network between the two.
async fn carry(
    shared: Shared,
    server: seawall::ServerLayer,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (_running, id, is_get) =
        (Running::start(&shared, 0), request.uri().to_string(), request.method() == Method::GET);
    let fate = {
        let mut world = shared.lock().unwrap();
        if world.not_before.get(&id).is_some_and(|&time| Instant::now() < time) {
            world.broken.push(format!("{id} was retried early"));
        }
        if world.is_calm { 99 } else { world.random.u8(..25) }
    };
    if fate == 0 {
        return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
    }
    let for_handler = Arc::clone(&shared);
    let server = server.layer(service_fn(move |request| handle(Arc::clone(&for_handler), request)));
    let response = JoinSet::from_iter([server.oneshot(request)]).join_next().await.unwrap()??;
    if fate == 1 {
        return Err(io::Error::from(io::ErrorKind::ConnectionReset).into());
    }
    let hint = |name, unit: Duration| Some(unit * response.headers().get(name)?.to_str().ok()?.parse().ok()?);
    // A GET may have a hedge under way, which is no retry.
    if let Some(wait) = hint("retry-after-ms", ms(1)).or(hint("retry-after", secs(1))).filter(|_| !is_get) {
        shared.lock().unwrap().not_before.insert(id, Instant::now() + wait);
    }
    Ok(response)
}

/// Returns how many calls succeeded.
async fn run(seed: u64) -> usize {
    seawall::seed_jitter(seed);
    let mut random = Rng::with_seed(seed);
    let (first, limits) = settings(&mut random);
    let limits = vec![(Instant::now(), limits)];
    let (runs, not_before, broken) = Default::default();
    let world = World { random: random.fork(), is_calm: false, running: [0; 2], limits, runs, not_before, broken };
    let (shared, policies) = (Arc::new(Mutex::new(world)), seawall::Policies::new(first).unwrap());
    let (layer, server, for_wire) = (policies.client("a").unwrap(), policies.server("b").unwrap(), Arc::clone(&shared));
    let client = layer.layer(service_fn(move |request| carry(Arc::clone(&for_wire), server.clone(), request)));

    let mut calls = JoinSet::new();
    for number in 0..400 {
        let method = [Method::GET, Method::PUT, Method::POST][random.usize(..3)].clone();
        let mut call = Box::pin(client.clone().oneshot(request(method, &format!("http://peer/{number}"), "x")));
        let (mut polls, reads_body, start) =
            (if random.u8(..3) == 0 { random.u32(..8) } else { u32::MAX }, random.bool(), Instant::now());
        calls.spawn(async move {
            let result = poll_fn(|cx| match polls.checked_sub(1) {
                Some(left) => (polls = left, call.as_mut().poll(cx).map(Some)).1,
                None => Poll::Ready(None),
            });
            let response = result.await.and_then(Result::ok).filter(|response| response.status() == 200);
            assert!(start.elapsed() <= TOTAL, "seed {seed}: a call outlasted its deadline");
            drop(call);
            match response {
                Some(response) if reads_body => text(response).await.is_ok(),
                response => response.is_some(),
            }
        });
        match random.u8(..100) {
            0..4 => {
                let (next, limits) = settings(&mut random);
                shared.lock().unwrap().limits.push((Instant::now(), limits));
                policies.apply(next).unwrap();
            }
            4 => layer.control([Control::Reset, Control::Resume][random.usize(..2)]),
            _ => {}
        }
        sleep(ms(random.u64(..80))).await;
    }
    let successes = calls.join_all().await.into_iter().filter(|&succeeded| succeeded).count();
    sleep(ms(1)).await;

    let snapshot = policies.snapshot();
    let (origin, server) = (&snapshot.client["a"].origins["http://peer"], &snapshot.server["b"].bulkhead);
    assert_eq!(
        [origin.bulkhead.running, origin.bulkhead.queued, origin.pause.waiting, server.running, server.queued],
        [0; 5],
        "seed {seed}"
    );

    // A leaked probe would keep a breaker from ever closing.
    shared.lock().unwrap().is_calm = true;
    policies.apply(Settings::from_toml("[client.a]\nbreaker.probes = 1\n[server.b]").unwrap()).unwrap();
    sleep(secs(2)).await;
    client.oneshot(request(Method::GET, "http://peer/last", "")).await.unwrap();
    assert_eq!(layer.snapshot().origins["http://peer"].breaker.state, BreakerState::Closed, "seed {seed}");

    let world = shared.lock().unwrap();
    assert_eq!(world.broken, [""; 0], "seed {seed}");
    assert_eq!(world.runs.iter().find(|(_, runs)| **runs > 1), None, "seed {seed}: a POST ran twice");
    successes
}

#[test]
fn nothing_leaks_overruns_comes_early_or_runs_twice() {
    let successes: usize = (0..40).map(|seed| paused_runtime().block_on(run(seed))).sum();
    assert!(successes > 3000, "{successes}");
}
