//! What travels with a call.

pub(crate) mod call;
pub(crate) mod deadline;
pub(crate) mod journal;
