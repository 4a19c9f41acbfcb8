//! How much a request matters when not all can be served.

use crate::settings::choice;

choice! {
    /// How much a request matters when not all can be served. A queue serves the highest first, and sheds the lowest
    /// first.
    pub enum Priority {
        /// Its loss costs the most: a checkout, say.
        Critical = "critical",
        /// What a request is unless it is given another priority.
        Normal = "normal",
        /// It can wait or be done later: a prefetch, a report, a redrive.
        Sheddable = "sheddable",
    }
}

#[expect(clippy::derivable_impls, reason = "`choice!` derives the same traits for every enum")]
impl Default for Priority {
    fn default() -> Self {
        Self::Normal
    }
}

impl Priority {
    pub(crate) const HIGHEST_FIRST: [Self; 3] = [Self::Critical, Self::Normal, Self::Sheddable];

    /// Its place in [`HIGHEST_FIRST`](Self::HIGHEST_FIRST).
    pub(crate) fn rank(self) -> usize {
        self as usize
    }
}
