//! Protects a reqwest client with one line.
//!
//!     cargo run --example reqwest_client --features reqwest [URL]

mod flaky;

use seawall::{Attempts, BoxError, ClientLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::url_from_args().await?;

    let client = ClientLayer::default().reqwest(reqwest::Client::builder())?;

    // A GET is safe to repeat, so a 503 is retried.
    let response = client.get(&url).send().await?;
    println!("GET:  {} after {} attempts", response.status(), Attempts::of(response.extensions()).count());

    // A POST may have run, so it is sent once.
    let response = client.post(&url).json(&["one order"]).send().await?;
    println!("POST: {}, {:?}", response.status(), Attempts::of(response.extensions()));

    // With a key, the server can recognise a repeat, so it is retried.
    let response = client.post(&url).header("idempotency-key", "order-17").json(&["one order"]).send().await?;
    println!("POST with a key: {}, {:?}", response.status(), Attempts::of(response.extensions()));
    Ok(())
}
