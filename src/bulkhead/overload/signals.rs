//! What a route's controller is told. Times are in seconds since it was first called.

/// A route at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) now: f64,
    pub(super) running: f64,
    pub(super) queued: f64,
}

/// A request that has left its handler.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub(super) arrived: f64,
    pub(super) started: f64,
    /// The route's requests that were running when it started, itself included.
    pub(super) concurrency: f64,
    /// Whether it started under a limit.
    pub(super) was_limited: bool,
    pub(super) outcome: Outcome,
    /// The answers since the last end that were too quick to be reported.
    pub(super) unreported: f64,
}

/// How a request left its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Answered,
    /// With an error that is the server's.
    Failed,
    /// Its caller left, or its time ran out.
    Abandoned,
}

/// The server's other routes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Others {
    pub(super) standing: Standing,
    /// Whether this route's handler keeps its thread, so that its queue is the runtime's and every task waits in it.
    pub(super) wait_for_its_thread: bool,
    /// The gravest among those of the same priority.
    pub(super) finding: Finding,
}

/// How a route's priority compares with those of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Highest,
    /// A more important route has requests.
    Lower,
    /// Those have lately had to wait.
    GivingWay,
}

/// What a route's own requests have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Finding {
    #[default]
    Nothing,
    /// A sudden surge, which is being paced.
    Surge,
    Queue,
}
