//! The connections to Redis.
//!
//! Under `seawall:NAMESPACE:`, `facts` is a sorted set scored by expiry on Redis's clock, `news` is the channel for
//! messages, and `probe:SUBJECT` names the process that has the lease to probe.
//!
//! Keys belong to a database, but a channel is heard in all of them. So each message names its sender's database.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::ReadyChunks;
use redis::aio::{MultiplexedConnection, PubSubStream};
use redis::{AsyncConnectionConfig, RedisResult};
use serde::Serialize;
use tokio::task::JoinSet;

use super::endpoint::{Endpoint, Sockets};
use super::facts::MAX_FACTS;
use super::message::{Envelope, Fact, Message, Subject};
use crate::time::ceil_millis;

/// Redis counts as gone when it takes longer.
pub(super) const REDIS_TIMEOUT: Duration = Duration::from_secs(1);
/// The most messages that share a round trip. Redis serves nobody else while it stores their facts.
pub(super) const MAX_BATCH: usize = 1000;
const MAX_MESSAGE: usize = 64 << 10;

/// Begins each script on the facts. Clears the set of junk and of what has expired, and sets `now`.
const PRUNE: &str = "
    if redis.call('TYPE', KEYS[1]).ok ~= 'zset' then redis.call('DEL', KEYS[1]) end
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
";
/// Takes pairs of a fact and its time to live, which is zero to retract it.
const STORE: &str = "
    for i = 1, #ARGV, 2 do
        if ARGV[i + 1] == '0' then redis.call('ZREM', KEYS[1], ARGV[i])
        else redis.call('ZADD', KEYS[1], now + ARGV[i + 1], ARGV[i]) end
    end
";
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

pub(super) enum Incoming {
    /// From another process of this fleet.
    Message(Message),
    /// Our own heartbeat, which shows that the subscription is alive.
    Echo,
}

pub(super) struct Connection {
    commands: MultiplexedConnection,
    subscription: ReadyChunks<PubSubStream>,
    _tasks: JoinSet<()>,
    prefix: String,
    process: u64,
    database: i64,
}

impl Connection {
    pub(super) async fn open(endpoint: &Endpoint, namespace: &str, process: u64) -> RedisResult<Self> {
        let prefix = format!("seawall:{namespace}:");
        let timeout = Some(REDIS_TIMEOUT);
        let config = AsyncConnectionConfig::new().set_connection_timeout(timeout).set_response_timeout(timeout);
        let Sockets { commands, mut subscription, tasks } = endpoint.connect(config).await?;
        subscription.subscribe(format!("{prefix}news")).await?;
        subscription.subscribe(format!("{prefix}echo:{process}")).await?;
        let subscription = subscription.into_on_message().ready_chunks(MAX_BATCH);
        Ok(Self { commands, subscription, _tasks: tasks, prefix, process, database: endpoint.database() })
    }

    /// Waits for a message, and returns all that have arrived. `None` once the subscription has ended.
    ///
    /// Dropping the future loses nothing.
    pub(super) async fn receive(&mut self) -> Option<Vec<Incoming>> {
        let batch = self.subscription.next().await?;
        Some(batch.iter().filter_map(|published| self.decode(published)).collect())
    }

    /// `None` for our own message, another fleet's, or one that this release cannot read.
    fn decode(&self, published: &redis::Msg) -> Option<Incoming> {
        if !published.get_channel_name().ends_with("news") {
            return Some(Incoming::Echo);
        }
        let payload = published.get_payload_bytes();
        if payload.len() > MAX_MESSAGE {
            return None;
        }
        let envelope: Envelope = serde_json::from_slice(payload).ok()?;
        let is_from_a_peer = envelope.database == self.database && envelope.from != self.process;
        is_from_a_peer.then_some(Incoming::Message(envelope.message))
    }

    pub(super) async fn send_heartbeat(&mut self) -> RedisResult<()> {
        let channel = format!("{}echo:{}", self.prefix, self.process);
        redis::cmd("PUBLISH").arg(channel).arg("").exec_async(&mut self.commands).await
    }

    /// A fact is stored before it is published, so a process that subscribes and then loads misses nothing.
    pub(super) async fn send(&mut self, messages: Vec<Message>) -> RedisResult<()> {
        let channel = format!("{}news", self.prefix);
        for batch in messages.chunks(MAX_BATCH) {
            let mut pipeline = redis::pipe();
            let changes = Vec::from_iter(batch.iter().filter_map(change_to_store));
            if !changes.is_empty() {
                pipeline.add_command(self.facts_script(STORE)).arg(changes);
            }
            for message in batch {
                let envelope = Envelope { from: self.process, database: self.database, message };
                pipeline.cmd("PUBLISH").arg(&channel).arg(json(&envelope));
            }
            pipeline.exec_async(&mut self.commands).await?;
        }
        Ok(())
    }

    /// The facts that stand, each with its time left in milliseconds.
    pub(super) async fn load(&mut self) -> RedisResult<Vec<(Fact, u64)>> {
        let mut script = self.facts_script(LOAD);
        let found: Vec<(Vec<u8>, u64)> = script.arg(MAX_FACTS).query_async(&mut self.commands).await?;
        let decode = |(fact, ttl_ms): (Vec<u8>, u64)| Some((serde_json::from_slice(&fact).ok()?, ttl_ms));
        Ok(found.into_iter().filter_map(decode).collect())
    }

    /// Takes or keeps the lease to probe `subject`, unless another process has it.
    pub(super) async fn lease_probe(&mut self, subject: &Subject, length: Duration) -> RedisResult<bool> {
        let mut script = script(LEASE_PROBE, &format!("{}probe:{}", self.prefix, json(subject)));
        let millis = ceil_millis(length).clamp(1, 60_000);
        script.arg(self.process).arg(millis).query_async(&mut self.commands).await
    }

    fn facts_script(&self, body: &str) -> redis::Cmd {
        script(&[PRUNE, body].concat(), &format!("{}facts", self.prefix))
    }
}

fn script(source: &str, key: &str) -> redis::Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(source).arg(1).arg(key);
    command
}

/// The arguments for `STORE`, if the message changes a fact.
fn change_to_store(message: &Message) -> Option<(String, u64)> {
    match message {
        Message::Assert { fact, ttl_ms } => Some((json(fact), *ttl_ms)),
        Message::Retract { fact } => Some((json(fact), 0)),
        Message::Resumed { .. } | Message::Used { .. } => None,
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}
