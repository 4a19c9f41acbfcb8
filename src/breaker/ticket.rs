//! What passes between the breaker's machine and those who drive it.

use std::time::Duration;

use crate::time::Time;

/// Says in which state a call was admitted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) generation: u32,
    pub(super) probe: Option<u32>,
}

/// Says where a success was counted, in case it must be taken back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) generation: u32,
    pub(super) time: Time,
    pub(super) number: u32,
    /// The run of failures that it ended.
    pub(super) streak: u32,
}

pub(super) enum Admission {
    Counted(Ticket),
    Uncounted,
    Refused { retry_after: Option<Duration>, setting: &'static str },
}

/// What an operator or a fleet can tell a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    ForceOpen,
    ForceClosed,
    Reset,
    /// A quorum of processes has found the peer down.
    FleetOpened,
    /// Another process's probes have succeeded.
    FleetClosed,
}
