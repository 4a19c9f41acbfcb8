use std::fmt;
use std::time::Duration;

use super::Opening;
use crate::error::SPENT_DEADLINE;
use crate::settings::ConfigError;
use crate::time::pretty;
use crate::{Cause, Control, ErrorKind, Receipt, StopReason, StoreError};

/// What an [`Event`](super::Event) reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// An attempt failed, and another will follow.
    #[non_exhaustive]
    Retrying {
        /// The wait before the next attempt.
        delay: Duration,
        /// The status of the failed attempt, if there was a response.
        status: Option<u16>,
        /// How it failed.
        cause: Cause,
    },
    /// An attempt failed, and none will follow.
    #[non_exhaustive]
    GaveUp {
        /// Why not.
        reason: StopReason,
        /// The status of the failed attempt, if there was a response.
        status: Option<u16>,
        /// How it failed.
        cause: Cause,
    },
    /// A circuit breaker changed state.
    #[non_exhaustive]
    BreakerChanged {
        /// The state it left.
        from: BreakerState,
        /// The state it is in.
        to: BreakerState,
        /// The time until the next probe, when it has opened.
        open_for: Option<Duration>,
        /// Why, when it has opened.
        opening: Option<Opening>,
    },
    /// A call was turned away on this side.
    #[non_exhaustive]
    Refused {
        /// What turned it away.
        reason: ErrorKind,
        /// The time until a call may be admitted, where that is known.
        retry_after: Option<Duration>,
        /// The policy or its breaker is in shadow mode, so the call went ahead after all.
        shadow: bool,
        /// The failure behind it, such as the one that opened the breaker.
        cause: Option<Cause>,
    },
    /// A time limit passed.
    #[non_exhaustive]
    TimedOut {
        /// The limit.
        limit: Duration,
        /// Which limit it is, or why the peer is not to blame.
        cause: Cause,
        /// The policy is in shadow mode, so the call went on.
        shadow: bool,
        /// If the call inherited the limit, its setting and the policy that has it, in words.
        inherited: Option<String>,
    },
    /// A policy in shadow mode let a call go at once that it would have made wait.
    #[non_exhaustive]
    ShadowDelayed {},
    /// The peer asked for a pause, and calls are held back.
    #[non_exhaustive]
    Paused {
        /// For how long.
        duration: Duration,
    },
    /// A call was slow, so a copy of it was sent.
    #[non_exhaustive]
    Hedged {
        /// How long the call had been running.
        after: Duration,
    },
    /// A call failed, and its fallback was asked.
    #[non_exhaustive]
    FellBack {
        /// Whether the fallback had an answer. If not, the caller got the call's own result.
        answered: bool,
    },
    /// A client's call failed, and its request could not be given to the fallback service.
    #[non_exhaustive]
    FallbackSkipped {
        /// Why not: the request is not repeatable, or its body is not in memory.
        reason: StopReason,
    },
    /// A chaos layer delayed a call or made it fail.
    #[non_exhaustive]
    ChaosInjected {
        /// The latency that it added.
        latency: Duration,
        /// Whether it made the call fail.
        failed: bool,
    },
    /// A server refused a request because it could not tell who is calling.
    #[non_exhaustive]
    CallerUnknown {
        /// What is missing, and how to supply it.
        advice: &'static str,
    },
    /// A server found that a route is overloaded, and gave it a limit. The event's key is the route.
    #[non_exhaustive]
    Overloaded {
        /// The requests that it lets run at once, for now.
        limit: u32,
    },
    /// A server lifted the limit of a route.
    #[non_exhaustive]
    OverloadEnded {
        /// How long the route had it.
        lasted: Duration,
        /// The requests that it kept from running: those that were refused, and those whose callers left the queue.
        unserved: u64,
    },
    /// An endpoint fails or hangs, and gets only probes while another can serve. The event's key is its origin.
    #[non_exhaustive]
    EndpointFailing {
        /// How it last failed, or `None` if it has stopped answering.
        cause: Option<Cause>,
    },
    /// Such an endpoint has answered a probe, and its share of the requests is growing again.
    #[non_exhaustive]
    EndpointRecovered {},
    /// A credential's function has fetched a token.
    #[non_exhaustive]
    CredentialRenewed {},
    /// A credential's function failed, or took too long. The calls that waited for it get its error.
    #[non_exhaustive]
    CredentialFailed {
        /// How it failed.
        cause: Cause,
    },
    /// A download broke, and goes on from where it stopped.
    #[non_exhaustive]
    DownloadResumed {
        /// The bytes that had arrived.
        offset: u64,
    },
    /// A request that failed was stored.
    #[non_exhaustive]
    DeadLettered {
        /// Its record.
        receipt: Receipt,
    },
    /// A dead letter was delivered, and its record removed.
    #[non_exhaustive]
    Reprocessed {
        /// The record's id.
        id: String,
        /// The status of its last response, if it got one.
        status: Option<u16>,
        /// What came of its last attempt, in words.
        outcome: String,
    },
    /// A dead letter was set aside, and is redriven only on request.
    #[non_exhaustive]
    Parked {
        /// The record's id.
        id: String,
        /// The status of its last response, if it got one.
        status: Option<u16>,
        /// What came of its last attempt, in words.
        outcome: String,
    },
    /// A dead letter that may have run is being redriven so late that the server may have forgotten its key.
    #[non_exhaustive]
    StaleKey {
        /// The record's id.
        id: String,
        /// The time since it was first sent.
        age: Duration,
    },
    /// Your code panicked during a redrive, which goes on.
    #[non_exhaustive]
    RedrivePanicked {
        /// The record's id.
        id: String,
        /// What panicked, such as `on_fate`.
        culprit: &'static str,
    },
    /// A server answered a duplicate request with the stored response.
    #[non_exhaustive]
    Replayed {},
    /// A dead letter or an idempotency key could not be written or read.
    #[non_exhaustive]
    StoreFailed {
        /// Why not.
        error: StoreError,
    },
    /// A drain's limit passed while this piece of work was still under way.
    #[non_exhaustive]
    DrainOverrun {
        /// What kind of work it is, in words.
        work: &'static str,
    },
    /// This process reached its fleet's Redis.
    #[non_exhaustive]
    FleetJoined {},
    /// This process cannot reach its fleet's Redis, and goes on alone until it can.
    #[non_exhaustive]
    FleetLost {
        /// Why not.
        cause: String,
    },
    /// A call through a preset ended, with a response or an error.
    #[non_exhaustive]
    Finished {
        /// The status of the response, if there is one.
        status: Option<u16>,
        /// The kind of the error, if there is one. On a server it comes with the status that it was turned into.
        error: Option<ErrorKind>,
        /// How it failed, if it did. The status of a failed gRPC call is 200, so only this shows its failure.
        cause: Option<Cause>,
    },
    /// New settings are in force.
    #[non_exhaustive]
    Reloaded {
        /// What differs from the old ones.
        changes: Vec<super::SettingChange>,
    },
    /// New settings were rejected, and the old ones stay in force.
    #[non_exhaustive]
    ReloadFailed {
        /// What is wrong with them.
        error: ConfigError,
    },
    /// A store that was stuck has taken a write, so calls wait for it again.
    #[non_exhaustive]
    StoreRecovered {},
    /// An operator gave an order through the admin routes.
    #[non_exhaustive]
    OrderGiven {
        /// The order.
        control: Control,
        /// How long it holds, if it expires.
        lasts: Option<Duration>,
    },
    /// An operator's order has expired.
    #[non_exhaustive]
    OrderExpired {
        /// The order.
        control: Control,
    },
    /// The peer failed in a way that no other event reports: no retry was called for, or the response's body failed.
    #[non_exhaustive]
    Failed {
        /// How.
        cause: Cause,
    },
    /// Some attempts keep failing, though no call has lately ended in failure. Retries are usually what hides them.
    #[non_exhaustive]
    PartlyFailing {
        /// The commonest cause of the latest failures.
        cause: Cause,
        /// The attempts that have failed since it began [failing](super::Failing).
        failures: u64,
        /// The attempts that have succeeded in that time.
        successes: u64,
    },
    /// An origin or a route whose failures were reported has stopped [failing](super::Failing).
    #[non_exhaustive]
    Recovered {
        /// The commonest cause of its last failures.
        cause: Cause,
        /// The attempts that failed.
        failures: u64,
        /// The time from the first of them to the last.
        lasted: Duration,
    },
}

impl EventKind {
    pub(super) fn warns_of_failures(&self) -> bool {
        matches!(self, Self::GaveUp { .. } | Self::Failed { .. } | Self::TimedOut { .. } | Self::PartlyFailing { .. })
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        match *self {
            Self::Retrying { cause, .. }
            | Self::GaveUp { cause, .. }
            | Self::TimedOut { cause, .. }
            | Self::Failed { cause }
            | Self::PartlyFailing { cause, .. }
            | Self::CredentialFailed { cause }
            | Self::Recovered { cause, .. } => Some(cause),
            Self::Refused { cause, .. } | Self::Finished { cause, .. } | Self::EndpointFailing { cause } => cause,
            Self::BreakerChanged { opening, .. } => opening?.cause,
            _ => None,
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = |status: &Option<u16>| status.map_or("an error".into(), |status| format!("status {status}"));
        match self {
            Self::Retrying { delay, cause, .. } => write!(f, "retrying in {} after {cause}", pretty(*delay)),
            Self::GaveUp { reason: StopReason::Deadline, cause: Cause::TotalTimeout, .. } => {
                f.write_str("gave up at the total time limit")
            }
            Self::GaveUp { reason: StopReason::Deadline, cause: Cause::InheritedTimeout, .. } => {
                f.write_str("gave up at an inherited time limit")
            }
            Self::GaveUp { reason, cause, .. } => write!(f, "gave up after {cause}: {reason}"),
            Self::Failed { cause } => write!(f, "a call failed with {cause}"),
            Self::PartlyFailing { cause, failures, successes } => {
                write!(f, "{failures} of {} attempts have failed, mostly with {cause}", failures + successes)
            }
            Self::Recovered { cause, failures, lasted } => {
                let noun = if *failures == 1 { "failure" } else { "failures" };
                write!(f, "no longer failing, after {failures} {noun} in {}, mostly {cause}", pretty(*lasted))
            }
            Self::BreakerChanged { from, to, open_for, opening } => {
                write!(f, "breaker went from {from} to {to}")?;
                open_for.map_or(Ok(()), |open_for| write!(f, " for {}", pretty(open_for)))?;
                opening.map_or(Ok(()), |opening| write!(f, ": {opening}"))
            }
            Self::Refused { reason, shadow, cause, .. } => {
                write!(f, "{} a call: {reason}", if *shadow { "would have refused" } else { "refused" })?;
                cause.map_or(Ok(()), |cause| write!(f, "; calls were failing with {cause}"))
            }
            Self::TimedOut { limit, cause, shadow: true, .. } => {
                write!(f, "would have timed out after {}, {cause}", pretty(*limit))
            }
            Self::ShadowDelayed {} => f.write_str("would have made a call wait"),
            Self::TimedOut { limit, cause, inherited, .. } => {
                match cause {
                    Cause::DeadlineSpent => write!(f, "timed out after {}: {SPENT_DEADLINE}", pretty(*limit))?,
                    _ => write!(f, "timed out after {}, {cause}", pretty(*limit))?,
                }
                inherited.as_ref().map_or(Ok(()), |setting| write!(f, " ({setting})"))
            }
            Self::Paused { duration } => write!(f, "pausing for {}, as the peer asked", pretty(*duration)),
            Self::Hedged { after } => write!(f, "sent a copy after {} with no answer", pretty(*after)),
            Self::FellBack { answered: true } => f.write_str("answered from the fallback"),
            Self::FellBack { answered: false } => f.write_str("the fallback failed too"),
            Self::FallbackSkipped { reason: StopReason::NotRepeatable } => f.write_str(
                "did not ask the fallback, since the request may have run; if it may run twice, list its path in retry.repeatable_paths",
            ),
            Self::FallbackSkipped { .. } => {
                f.write_str("did not ask the fallback, since the request's body is a stream; read it into memory first")
            }
            Self::ChaosInjected { failed: true, .. } => f.write_str("CHAOS IS ON: made a call fail"),
            Self::ChaosInjected { latency, .. } => write!(f, "CHAOS IS ON: delayed a call by {}", pretty(*latency)),
            Self::CallerUnknown { advice } => write!(f, "cannot tell who is calling: {advice}"),
            Self::Overloaded { limit } => {
                write!(f, "overloaded: running {limit} requests at once, and holding back the rest")
            }
            Self::OverloadEnded { lasted, unserved } => {
                let noun = if *unserved == 1 { "request" } else { "requests" };
                write!(f, "no longer overloaded, after {} in which {unserved} {noun} did not run", pretty(*lasted))
            }
            Self::EndpointFailing { cause: Some(cause) } => {
                write!(f, "avoiding the endpoint, which fails with {cause}")
            }
            Self::EndpointFailing { cause: None } => f.write_str("avoiding the endpoint, which has stopped answering"),
            Self::EndpointRecovered {} => f.write_str("the endpoint answers again"),
            Self::CredentialRenewed {} => f.write_str("fetched a new token"),
            Self::CredentialFailed { cause } => write!(f, "could not fetch a token, because of {cause}"),
            Self::DownloadResumed { offset } => write!(f, "resumed a download at byte {offset}"),
            Self::DeadLettered { receipt } => receipt.fmt(f),
            Self::Reprocessed { id, .. } => write!(f, "delivered dead letter {}", id.escape_debug()),
            Self::Parked { id, outcome, .. } => {
                write!(f, "parked dead letter {}: {}", id.escape_debug(), outcome.escape_debug())
            }
            Self::StaleKey { id, age } => {
                let id = id.escape_debug();
                let hours = age.as_secs() / 3600;
                write!(f, "dead letter {id} is {hours}h old, so the server may have forgotten its idempotency key")
            }
            Self::RedrivePanicked { id, culprit } => {
                write!(f, "{culprit} panicked while dead letter {} was redriven", id.escape_debug())
            }
            Self::Replayed {} => f.write_str("answered a duplicate with the stored response"),
            Self::StoreFailed { error } => write!(f, "could not use the store: {error}"),
            Self::StoreRecovered {} => f.write_str("the store takes writes again"),
            Self::DrainOverrun { work } => write!(f, "stopped waiting for {work}"),
            Self::FleetJoined {} => f.write_str("sharing state with the fleet"),
            Self::FleetLost { cause } => write!(f, "going on without the fleet: {}", cause.escape_debug()),
            Self::Finished { cause: Some(cause), error: None, .. }
            | Self::Finished { cause: Some(cause), status: None, error: Some(ErrorKind::Inner) } => {
                write!(f, "finished with {cause}")
            }
            Self::Finished { status: None, error: None, .. } => f.write_str("finished"),
            Self::Finished { status, .. } => write!(f, "finished with {}", outcome(status)),
            Self::OrderGiven { control, lasts } => {
                write!(f, "an operator gave the order `{control}`")?;
                lasts.map_or(Ok(()), |lasts| write!(f, " for {}", pretty(lasts)))
            }
            Self::OrderExpired { control } => write!(f, "the order `{control}` has expired"),
            Self::Reloaded { changes } => super::setting_change::describe_reload(changes, f),
            Self::ReloadFailed { error } => write!(f, "kept the old settings: {error}"),
        }
    }
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "config", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls pass, and their results are counted.
    Closed,
    /// Calls are refused for a time.
    Open,
    /// A few probes pass, to see whether the peer has recovered.
    HalfOpen,
    /// Calls are refused until an operator says otherwise.
    ForcedOpen,
    /// Calls pass, uncounted, until an operator says otherwise.
    ForcedClosed,
}

impl BreakerState {
    /// A short name in `snake_case`, as used in logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
            Self::ForcedOpen => "forced_open",
            Self::ForcedClosed => "forced_closed",
        }
    }

    /// Whether every call passes.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closed | Self::ForcedClosed)
    }
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
