//! The consumer's loop. It is the part to copy.

use std::time::Duration;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions};
use lapin::{Channel, Consumer};
use seawall::breaker::BreakerHandle;
use seawall::{BoxError, BreakerState};
use tower::{Service, ServiceExt};

const BATCH: u16 = 10;
const REST: Duration = Duration::from_millis(100);

/// Takes messages from `queue` for ever, except while `breaker` is open.
pub async fn consume<S>(channel: &Channel, queue: &str, mut service: S, breaker: BreakerHandle) -> Result<(), BoxError>
where
    S: Service<Vec<u8>, Error = seawall::Error>,
{
    channel.basic_qos(BATCH, BasicQosOptions::default()).await?;
    let is_open = || matches!(breaker.state(), BreakerState::Open | BreakerState::ForcedOpen);
    loop {
        let mut consumer =
            channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), Default::default()).await?;
        while !is_open() {
            // Each message of a batch has its own result, so one failure does not undo the others.
            let batch =
                (&mut consumer).ready_chunks(BATCH.into()).next().await.ok_or("the broker cancelled the consumer")?;
            for delivery in batch {
                let delivery = delivery?;
                if !is_open() && handle(&mut service, &delivery).await {
                    delivery.ack(BasicAckOptions::default()).await?;
                } else {
                    give_back(&delivery).await?;
                }
            }
        }
        // The broker keeps the messages better than we could, and another consumer may be able to handle them.
        stop(channel, consumer).await?;
        while is_open() {
            tokio::time::sleep(REST).await;
        }
    }
}

/// Returns whether the message may be acknowledged: it succeeded, or the store has it.
async fn handle<S: Service<Vec<u8>, Error = seawall::Error>>(service: &mut S, delivery: &Delivery) -> bool {
    let is_safe =
        service.oneshot(delivery.data.clone()).await.err().is_none_or(|error| matches!(error.receipt(), Some(Ok(_))));
    if !is_safe {
        // It will come straight back, and the store needs time.
        tokio::time::sleep(REST).await;
    }
    is_safe
}

async fn stop(channel: &Channel, mut consumer: Consumer) -> lapin::Result<()> {
    channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()).await?;
    while let Some(delivery) = consumer.next().await {
        give_back(&delivery?).await?;
    }
    Ok(())
}

async fn give_back(delivery: &Delivery) -> lapin::Result<()> {
    delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await.map(drop)
}
