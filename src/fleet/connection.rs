//! The connections to Redis.
//!
//! Under `seawall:NAMESPACE:`, `facts` is a sorted set scored by expiry on Redis's clock, `news` is the channel for
//! messages, and `probe:SUBJECT` names the process that has the lease to probe.

use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection, PubSubStream};
use redis::{AsyncConnectionConfig, Client, RedisResult};
use serde::Serialize;

use super::facts::MAX_FACTS;
use super::message::{Envelope, Fact, Message, Subject};
use crate::ConfigError;
use crate::time::ceil_millis;

/// Redis counts as gone when it takes longer.
pub(super) const REDIS_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 64 << 10;

/// Clears the set of junk and of what has expired, and sets `now`.
const PRUNE: &str = "
    if redis.call('TYPE', KEYS[1]).ok ~= 'zset' then redis.call('DEL', KEYS[1]) end
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
";
const ASSERT: &str = "redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])";
const RETRACT: &str = "redis.call('ZREM', KEYS[1], ARGV[1])";
/// Returns each fact and its time left, those that last longest first.
const LOAD: &str = "
    local found = redis.call('ZREVRANGE', KEYS[1], 0, ARGV[1], 'WITHSCORES')
    for i = 2, #found, 2 do found[i] = math.min((tonumber(found[i]) or now) - now, 2^50) end
    return found
";
/// A lease that is junk, or that would never end, is taken over.
const LEASE_PROBE: &str = "
    local holder, left = redis.pcall('GET', KEYS[1]), redis.call('PTTL', KEYS[1])
    if type(holder) == 'string' and holder ~= ARGV[1] and left >= 0 and left <= 60000 then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', math.min(ARGV[2], 60000))
    return 1
";

pub(super) fn client(url: &str) -> Result<Client, ConfigError> {
    Client::open(url)
        .map_err(|error| ConfigError::at("url", format!(r#"{error}; write it as in "redis://127.0.0.1:6379""#)))
}

pub(super) enum Incoming {
    Message(Message),
    /// Our own heartbeat, which shows that the subscription is alive.
    Echo,
    /// Our own message, or one that this version cannot read.
    Ignored,
}

pub(super) struct Connection {
    commands: MultiplexedConnection,
    messages: PubSubStream,
    prefix: String,
    process: u64,
}

impl Connection {
    pub(super) async fn open(client: &Client, namespace: &str, process: u64) -> RedisResult<Self> {
        let prefix = format!("seawall:{namespace}:");
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(REDIS_TIMEOUT))
            .set_response_timeout(Some(REDIS_TIMEOUT));
        let commands = client.get_multiplexed_async_connection_with_config(&config).await?;
        let mut subscription = client.get_async_pubsub().await?;
        subscription.subscribe(format!("{prefix}news")).await?;
        subscription.subscribe(format!("{prefix}echo:{process}")).await?;
        Ok(Self { commands, messages: subscription.into_on_message(), prefix, process })
    }

    /// `None` once the subscription has ended.
    pub(super) async fn receive(&mut self) -> Option<Incoming> {
        let message = self.messages.next().await?;
        if !message.get_channel_name().ends_with("news") {
            return Some(Incoming::Echo);
        }
        let payload = Some(message.get_payload_bytes()).filter(|payload| payload.len() <= MAX_MESSAGE);
        Some(match payload.and_then(|payload| serde_json::from_slice(payload).ok()) {
            Some(Envelope { from, message }) if from != self.process => Incoming::Message(message),
            _ => Incoming::Ignored,
        })
    }

    pub(super) async fn send_heartbeat(&mut self) -> RedisResult<()> {
        redis::cmd("PUBLISH")
            .arg(format!("{}echo:{}", self.prefix, self.process))
            .arg("")
            .exec_async(&mut self.commands)
            .await
    }

    /// A fact is stored before it is published, so a process that subscribes and then loads misses nothing.
    pub(super) async fn send(&mut self, messages: Vec<Message>) -> RedisResult<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let mut pipeline = redis::pipe();
        for message in messages {
            match &message {
                Message::Assert { fact, ttl_ms } => {
                    _ = pipeline.add_command(self.facts_script(ASSERT)).arg(json(fact)).arg(ttl_ms)
                }
                Message::Retract { fact } => _ = pipeline.add_command(self.facts_script(RETRACT)).arg(json(fact)),
                Message::Resumed { .. } | Message::Used { .. } => {}
            }
            pipeline
                .cmd("PUBLISH")
                .arg(format!("{}news", self.prefix))
                .arg(json(&Envelope { from: self.process, message }));
        }
        pipeline.exec_async(&mut self.commands).await
    }

    /// The facts that stand, each with its time left in milliseconds.
    pub(super) async fn load(&mut self) -> RedisResult<Vec<(Fact, u64)>> {
        let found: Vec<(Vec<u8>, u64)> = self.facts_script(LOAD).arg(MAX_FACTS).query_async(&mut self.commands).await?;
        Ok(found.into_iter().filter_map(|(fact, ttl_ms)| Some((serde_json::from_slice(&fact).ok()?, ttl_ms))).collect())
    }

    /// Takes or keeps the lease to probe `subject`, unless another process has it.
    pub(super) async fn lease_probe(&mut self, subject: &Subject, length: Duration) -> RedisResult<bool> {
        let key = format!("{}probe:{}", self.prefix, json(subject));
        let millis = ceil_millis(length).clamp(1, 60_000);
        redis::cmd("EVAL")
            .arg(LEASE_PROBE)
            .arg(1)
            .arg(key)
            .arg(self.process)
            .arg(millis)
            .query_async(&mut self.commands)
            .await
    }

    fn facts_script(&self, script: &str) -> redis::Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg([PRUNE, script].concat()).arg(1).arg(format!("{}facts", self.prefix));
        command
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}
