//! Takes a real server through an outage, and calls it with and without seawall.
//!
//!     cargo run --example outage --features reqwest,axum
//!
//! It exits with an error if the protected client misses any of the three expectations at the end.

mod report;
mod server;
mod tally;

use std::process::ExitCode;
use std::time::Duration;

use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use seawall::event::EventKind;
use seawall::{BoxError, Policies};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use self::server::{Phase, Server};
use self::tally::{Tally, WaitWatcher};

const CALLS_PER_SECOND: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Caller {
    Bare,
    Seawall,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let tally = Tally::default();
    let started = Instant::now();
    let server = Server::start(tally.clone()).await?;
    let say = move |text: &dyn std::fmt::Display| println!("{:>5.1}s  {text}", started.elapsed().as_secs_f32());

    let policies = Policies::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/outage/seawall.toml")).await?;
    let policy = policies.client("api")?.on_event(move |event| {
        if matches!(event.kind(), EventKind::BreakerChanged { .. } | EventKind::Paused { .. }) {
            say(&format_args!("  {}", event.kind()));
        }
    });

    let http = || reqwest::Client::builder().no_proxy();
    let bare = ClientBuilder::new(http().build()?).with(WaitWatcher::new(&tally)).build();
    let protected = ClientBuilder::from_client(policy.reqwest(http())?).with(WaitWatcher::new(&tally)).build();

    let mut calls = JoinSet::new();
    let mut ticks = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    for phase in Phase::ALL {
        say(&format_args!("{phase}: {}", phase.description()));
        server.enter(phase);
        for _ in 0..phase.seconds() * CALLS_PER_SECOND {
            ticks.tick().await;
            for (caller, client) in [(Caller::Bare, &bare), (Caller::Seawall, &protected)] {
                calls.spawn(call(client.clone(), server.url(phase, caller), (phase, caller), tally.clone()));
            }
        }
    }
    calls.join_all().await;

    report::print_table(&tally);
    Ok(if report::print_expectations(&tally) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn call(client: ClientWithMiddleware, url: String, row: (Phase, Caller), tally: Tally) {
    let started = Instant::now();
    let succeeded = match client.get(url).with_extension(row).send().await {
        Ok(response) => response.status().is_success() && response.bytes().await.is_ok(),
        Err(_) => false,
    };
    tally.update(row, |counts| {
        counts.successes += usize::from(succeeded);
        counts.latencies.push(started.elapsed());
    });
}
