//! What processes tell each other, as JSON.
//!
//! Versions of seawall run side by side during a rollout, so these names never change. What a process cannot read, it
//! ignores. `tests/data/fleet-1.jsonl` has a message of each kind, less its `database`.

use serde::{Deserialize, Serialize};

use crate::Control;

/// A policy, or one of its keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Subject {
    pub(super) policy: String,
    pub(super) key: Option<String>,
}

impl Subject {
    /// Whether it is `other`, or the policy that `other` is a key of.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.policy == other.policy && (self.key.is_none() || self.key == other.key)
    }
}

/// Something that stands until it expires or is retracted, and that a process which starts later must learn.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Fact {
    pub(super) subject: Subject,
    pub(super) claim: Claim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Claim {
    /// `quota` is a digest of the origin and credential.
    Paused { quota: u64 },
    /// This process's own calls have opened its breaker.
    Vote { process: u64 },
    /// A quorum has voted, and no probe has succeeded since.
    Down,
    /// Of two orders, the one with the higher `serial` stands.
    Ordered { control: Control, serial: u64 },
}

impl Claim {
    /// `None` unless it is an order.
    pub(super) fn serial(self) -> Option<u64> {
        if let Self::Ordered { serial, .. } = self { Some(serial) } else { None }
    }

    pub(super) fn is_pause(self) -> bool {
        matches!(self, Self::Paused { .. })
    }

    pub(super) fn is_about_health(self) -> bool {
        matches!(self, Self::Vote { .. } | Self::Down)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Assert { fact: Fact, ttl_ms: u64 },
    Retract { fact: Fact },
    Resumed { subject: Subject },
    Used { subject: Subject, calls: Vec<(u64, u32)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope<M = Message> {
    pub(super) from: u64,
    /// The sender's Redis database.
    pub(super) database: i64,
    pub(super) message: M,
}

#[cfg(test)]
mod tests {
    use super::Envelope;

    /// To the byte, because a fact's JSON is also its name in Redis.
    #[test]
    fn released_messages_are_read_and_written_unchanged() {
        let lines = Vec::from_iter(include_str!("../../tests/data/fleet-1.jsonl").lines());
        assert!(!lines.is_empty());
        for line in lines {
            let line = line.replace(r#""message":"#, r#""database":1,"message":"#);
            let envelope: Envelope = serde_json::from_str(&line).unwrap();
            assert_eq!(serde_json::to_string(&envelope).unwrap(), line);
        }
    }
}
