//! Orders call an inventory and a payment service. Nothing is lost when inventory fails, and nothing runs twice.
//!
//!     cargo run --example shop --features axum,reqwest,sqlite

mod backend;

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, anyhow, ensure};
use reqwest_middleware::ClientWithMiddleware;
use seawall::event::{Event, EventKind};
use seawall::{CallOptions, Policies, Receipt, Settings};
use tokio::time::Instant;

struct Orders {
    inventory: ClientWithMiddleware,
    payments: ClientWithMiddleware,
    url: String,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Done,
    /// It failed for now, and a redrive will finish it.
    Kept,
    Declined,
}

impl Orders {
    async fn place(&self, order: &str, card: &str) -> Result<&'static str> {
        let reserved = self.post(&self.inventory, "/reserve", order, order).await?;
        Ok(match self.post(&self.payments, "/charge", order, card).await? {
            Outcome::Declined => {
                // The compensation is durable too. Its ordering key keeps it behind a reservation that is still due.
                self.post(&self.inventory, "/release", order, order).await?;
                "declined"
            }
            Outcome::Done if reserved == Outcome::Done => "confirmed",
            _ => "accepted, to be confirmed",
        })
    }

    /// An error means that the request was neither answered nor kept.
    async fn post(&self, client: &ClientWithMiddleware, path: &str, order: &str, body: &str) -> Result<Outcome> {
        let request = client.post(format!("{}{path}", self.url)).body(body.to_owned());
        match request.with_extension(CallOptions::new().ordering_key(order)).send().await {
            Ok(response) if matches!(Receipt::of(response.extensions()), Some(Ok(_))) => Ok(Outcome::Kept),
            Ok(response) if response.status() == 402 => Ok(Outcome::Declined),
            Ok(response) => Ok(response.error_for_status().map(|_| Outcome::Done)?),
            Err(error) => match seawall::Error::find(&error).and_then(seawall::Error::receipt) {
                Some(Ok(_)) => Ok(Outcome::Kept),
                _ => Err(error.into()),
            },
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let started = Instant::now();
    let store = format!("store.url = 'sqlite://{}'\n", folder.path().join("shop.db").display());
    let policies = Policies::new(Settings::from_toml(&(store + include_str!("seawall.toml")))?)?;
    let policies = policies.on_event(move |event| narrate(event, started));

    let (url, backend) = backend::start(policies.server("backend")?).await.map_err(|error| anyhow!(error))?;
    let client = |name| anyhow::Ok(policies.client(name)?.reqwest(reqwest::Client::builder())?);
    let orders = Orders { inventory: client("inventory")?, payments: client("payments")?, url };
    // A service would call `spawn` on this once, instead of `run` when it sees fit.
    let redrive = policies.client("inventory")?.redrive_reqwest(orders.inventory.clone())?;

    println!("Order 1: inventory does its work, but its answers are lost.");
    backend.loses_answers.store(true, SeqCst);
    println!("Order 1 is {}. Inventory recovers.", orders.place("order-1", "valid").await?);
    backend.loses_answers.store(false, SeqCst);
    ensure!(redrive.run().await?.delivered == 1 && backend.stock.load(SeqCst) == 9, "the stock must fall exactly once");

    println!("\nOrder 2: the card is declined, and inventory goes down before the stock is released.");
    backend.refuses_releases.store(true, SeqCst);
    println!("Order 2 is {}. Inventory recovers.", orders.place("order-2", "declined").await?);
    backend.refuses_releases.store(false, SeqCst);
    ensure!(redrive.run().await?.delivered == 1 && backend.stock.load(SeqCst) == 9, "the stock must come back");

    println!("\nOne item was sold, and 9 of 10 are in stock.");
    Ok(())
}

fn narrate(event: &Event, started: Instant) {
    let time = started.elapsed().as_secs_f64();
    let policy = event.policy().unwrap_or_default();
    match event.kind() {
        EventKind::Finished { .. } => {}
        kind @ EventKind::DeadLettered { .. } => println!("{time:6.1} s {policy}: ALERT: {kind}"),
        kind => println!("{time:6.1} s {policy}: {kind}"),
    }
}
