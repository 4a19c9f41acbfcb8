//! The process that makes bookings. It keeps no state of its own, so it can be killed at any moment.

use std::time::Duration;

use http::Request;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use seawall::dead_letter::Transaction;
use seawall::{Body, BoxError, ClientLayer, Policies, Settings, StoreErrorKind};

/// How long a booking may take before it is cancelled. A real one would have minutes.
const HOLD: Duration = Duration::from_millis(700);
/// The bookings that one process makes.
pub const BOOKINGS: u64 = 10;

struct Agent {
    layer: ClientLayer,
    client: ClientWithMiddleware,
    /// The URLs of the hotel and the airline.
    services: [String; 2],
}

impl Agent {
    /// Ends with both services confirming, or both cancelling, wherever it is cut off.
    async fn book(&self, id: u64) -> Result<&'static str, BoxError> {
        // 1. The cancels are stored first. From here on, doing nothing more cancels the booking.
        let mut transaction = Transaction::new();
        for service in &self.services {
            transaction = transaction.with(self.layer.enqueue(step(service, id, "cancel")?).delay(HOLD));
        }
        let cancels = transaction.commit().await?;
        println!("{id} begun");

        // 2. The tries are ordinary calls.
        for service in &self.services {
            let response = self.client.put(format!("{service}/bookings/{id}/try")).send().await;
            if !response.is_ok_and(|response| response.status().is_success()) {
                return Ok("a try failed");
            }
        }

        // 3. One commit swaps the cancels for confirms. It fails as a whole if either cancel may have been sent.
        let mut swap = Transaction::new();
        for (service, cancel) in self.services.iter().zip(&cancels) {
            swap = swap.with(self.layer.withdraw(cancel.id()));
            swap = swap.with(self.layer.enqueue(step(service, id, "confirm")?));
        }
        match swap.commit().await {
            Ok(_) => Ok("booked"),
            Err(error) if error.kind() == StoreErrorKind::TooLate => Ok("the swap came too late"),
            // It may have been committed or not, and either way the store sees the booking through.
            Err(error) => Err(error.into()),
        }
    }
}

/// A PUT, so that seawall may send it again.
fn step(service: &str, id: u64, step: &str) -> http::Result<Request<Body>> {
    Request::put(format!("{service}/bookings/{id}/{step}")).body(Body::empty())
}

/// Makes the bookings from `first_id` on, prints two lines for each, and delivers until the queue is empty.
pub async fn run(store_url: &str, services: [String; 2], first_id: u64) -> Result<(), BoxError> {
    let settings = Settings::from_toml(include_str!("seawall.toml"))?
        .with_overrides([("SEAWALL__STORE__URL".into(), store_url.into())])?;
    let policies = Policies::new(settings)?;
    let store = policies.store().ok_or("the settings name no store")?;
    let layer = policies.client("bookings")?;
    let plain = reqwest::Client::builder().no_proxy().tls_certs_only([]).retry(reqwest::retry::never()).build()?;
    let client = ClientBuilder::new(plain).with(layer.clone()).build();
    let _redrive = layer.redrive_reqwest(client.clone())?.spawn();

    let agent = Agent { layer, client, services };
    let book = async |number: u64| {
        tokio::time::sleep(Duration::from_millis(number * 10)).await;
        let id = first_id + number;
        agent.book(id).await.map(|outcome| println!("{id} {outcome}"))
    };
    futures_util::future::try_join_all((0..BOOKINGS).map(book)).await?;
    while store.stats().await?.iter().any(|queue| queue.pending > 0) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
