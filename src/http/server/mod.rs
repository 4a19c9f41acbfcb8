//! The server's side: turning errors into responses, and telling callers whether to retry.

mod handler;
mod problem;
mod respond;

pub(crate) use self::handler::{Handler, watch_request_body};
pub(crate) use self::problem::NeverRan;
pub use self::problem::Problem;
pub use self::respond::{ErrorResponse, ErrorResponseFuture, ErrorResponseLayer};
