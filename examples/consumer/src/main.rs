//! A RabbitMQ consumer that books payments in a ledger, through a poison message and an outage of the ledger.
//!
//!     cargo run --manifest-path examples/consumer/Cargo.toml [amqp://127.0.0.1:5672]

mod consume;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::{Channel, Connection, ConnectionProperties};
use seawall::breaker::BreakerHandle;
use seawall::{
    BoxError, BreakerConfig, BreakerState, CircuitBreakerLayer, DeadLetterConfig, DeadLetterLayer, Error, RetryConfig,
    RetryLayer, Store, TimeoutLayer, Verdict,
};
use tower::ServiceBuilder;

#[derive(serde::Deserialize)]
struct Payment {
    id: u32,
}

#[derive(Default)]
struct Ledger {
    is_down: AtomicBool,
    booked: Mutex<Vec<u32>>,
}

impl Ledger {
    /// A real one must ignore an id that it has seen, since both the broker and a redrive deliver at least once.
    fn book(&self, message: &[u8]) -> Result<(), BoxError> {
        let payment: Payment = serde_json::from_slice(message)?;
        if self.is_down.load(SeqCst) {
            return Err("the ledger is down".into());
        }
        self.booked.lock().unwrap().push(payment.id);
        Ok(())
    }

    fn count(&self) -> usize {
        self.booked.lock().unwrap().len()
    }
}

/// A message that cannot be read is poison: no retry will help, and the ledger is not to blame.
fn classify(result: &Result<(), Error>) -> Verdict {
    match result {
        Ok(()) => Verdict::success(),
        Err(error) if error.downcast_ref::<serde_json::Error>().is_some() => Verdict::permanent(),
        Err(_) => Verdict::transient(),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).unwrap_or("amqp://127.0.0.1:5672".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    let queue = channel
        .queue_declare("".into(), QueueDeclareOptions { exclusive: true, ..Default::default() }, Default::default())
        .await?;

    let folder = tempfile::tempdir()?;
    let ledger = Arc::new(Ledger::default());
    let store = Store::open(&format!("sqlite://{}", folder.path().join("consumer.db").display())).await?;
    // The broker holds each message until it is acknowledged, so nothing need be written ahead.
    let dead_letters =
        DeadLetterLayer::new(store.queue("payments"), DeadLetterConfig::default().write_ahead(false), classify)?;
    let dead_letters = dead_letters.on_event(|event| println!("{event}"));
    let breaker = CircuitBreakerLayer::new(
        BreakerConfig::default().consecutive_failures(6).open_for(Duration::from_secs(3)),
        classify,
    )?;
    let breaker = breaker.named("ledger").on_event(|event| println!("{event}"));
    let books = Arc::clone(&ledger);
    let service = ServiceBuilder::new()
        .layer(dead_letters.clone())
        .layer(TimeoutLayer::new(Duration::from_secs(10)))
        .layer(RetryLayer::new(RetryConfig::default(), classify)?)
        .layer(breaker.clone())
        .service_fn(move |message: Vec<u8>| std::future::ready(books.book(&message)));
    let _redrive = dead_letters.redrive(service.clone()).interval(Duration::from_millis(200)).spawn();

    let broker = Broker { channel: connection.create_channel().await?, queue: queue.name().as_str() };
    tokio::select! {
        failure = consume::consume(&channel, broker.queue, service, breaker.handle()) => failure,
        outcome = tokio::time::timeout(Duration::from_secs(90), play(&broker, &ledger, &store, breaker.handle())) => outcome?,
    }
}

/// Publishes the messages, breaks the ledger, and checks what the consumer does.
async fn play(broker: &Broker<'_>, ledger: &Ledger, store: &Store, breaker: BreakerHandle) -> Result<(), BoxError> {
    let payments = |ids: std::ops::Range<u32>| ids.map(|id| format!(r#"{{"id":{id}}}"#));
    println!("-- Ten payments, with a poison message among them");
    broker.publish(payments(0..3).chain(["not JSON".into()]).chain(payments(3..10))).await?;
    until(async || Ok(ledger.count() == 10)).await?;

    println!("-- The ledger goes down, and thirty more arrive");
    ledger.is_down.store(true, SeqCst);
    broker.publish(payments(10..40)).await?;
    until(async || Ok(breaker.state() == BreakerState::Open && matches!(broker.backlog().await?, (0, 28..)))).await?;
    println!(
        "-- The consumer has stopped, and the broker holds {} messages. The ledger recovers.",
        broker.backlog().await?.1
    );
    ledger.is_down.store(false, SeqCst);

    until(async || Ok(ledger.count() >= 40 && store.stats().await?[0].pending == 0)).await?;
    let mut booked = ledger.booked.lock().unwrap().clone();
    booked.sort_unstable();
    assert_eq!((booked, store.stats().await?[0].parked, broker.backlog().await?.1), (Vec::from_iter(0..40), 1, 0));
    println!("-- All 40 were booked once, and the poison message is parked.");
    Ok(())
}

struct Broker<'a> {
    channel: Channel,
    queue: &'a str,
}

impl Broker<'_> {
    async fn publish(&self, messages: impl Iterator<Item = String>) -> lapin::Result<()> {
        for message in messages {
            self.channel
                .basic_publish(
                    "".into(),
                    self.queue.into(),
                    BasicPublishOptions::default(),
                    message.as_bytes(),
                    Default::default(),
                )
                .await?;
        }
        Ok(())
    }

    /// The consumers, and the messages that none of them holds.
    async fn backlog(&self) -> lapin::Result<(u32, u32)> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.channel.queue_declare(self.queue.into(), passive, Default::default()).await?;
        Ok((queue.consumer_count(), queue.message_count()))
    }
}

async fn until(condition: impl AsyncFn() -> Result<bool, BoxError>) -> Result<(), BoxError> {
    while !condition().await? {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
