//! What an operator can tell a policy.

/// An operator's order to a policy, or to one of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "config", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Control {
    /// The breaker refuses every call until `Reset`.
    ForceOpen,
    /// The breaker admits every call until `Reset`.
    ForceClosed,
    /// The breaker closes with an empty window, and decides for itself again.
    Reset,
    /// Lifts the pauses that a client's peers asked for.
    Resume,
}

impl std::fmt::Display for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::ForceOpen => "open",
            Self::ForceClosed => "close",
            Self::Reset => "reset",
            Self::Resume => "resume",
        })
    }
}
