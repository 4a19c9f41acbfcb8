//! The status that a gRPC caller gets when its call fails before the server has given one.
//!
//! The codes are those of gRPC's `statuscodes.md` and `PROTOCOL-HTTP2.md`.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use h2::Reason;
use http::HeaderMap;
use tonic::{Code, Status};

use crate::error::chain;
use crate::http::grpc;
use crate::time::Time;
use crate::{Error, ErrorKind};

/// The status for `error`, which is also its source.
pub(super) fn of_error(error: Error, deadline: Time) -> Status {
    // Our timer, the channel's and the server's all end the call at its deadline, each with another error.
    let mut status = if has_passed(deadline) {
        expired()
    } else if error.kind() == ErrorKind::Inner {
        chain(&error).find_map(of_cause).unwrap_or_else(|| failed(Code::Unknown))
    } else {
        return error.into();
    };
    status.set_source(Arc::new(error));
    status
}

/// Replaces the `CANCELLED` in a server's headers or trailers, if the server gave up because of the deadline.
pub(super) fn of_expiry(headers: &HeaderMap, deadline: Time) -> Option<Status> {
    let is_cancelled = grpc::failure(headers) == Some(grpc::CANCELLED);
    (is_cancelled && has_passed(deadline)).then(expired)
}

fn has_passed(deadline: Time) -> bool {
    Time::now() >= deadline
}

fn expired() -> Status {
    Status::deadline_exceeded(ErrorKind::Timeout.to_string())
}

/// Its message gives nothing internal away, since a handler may pass it on.
fn failed(code: Code) -> Status {
    Status::new(code, ErrorKind::Inner.to_string())
}

/// `None` if `cause` leaves the answer to its own causes.
fn of_cause(cause: &(dyn StdError + 'static)) -> Option<Status> {
    if let Some(status) = cause.downcast_ref::<Status>() {
        // tonic wraps hyper's errors in a status, and calls a broken connection `UNKNOWN`.
        if status.source().is_some_and(|source| source.is::<hyper::Error>()) {
            return None;
        }
        let details = status.details().to_vec().into();
        return Some(Status::with_details_and_metadata(
            status.code(),
            status.message(),
            details,
            status.metadata().clone(),
        ));
    }
    if cause.is::<tonic::TimeoutExpired>() {
        return Some(expired());
    }
    if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        let h2_error = error.source().and_then(|source| source.downcast_ref());
        return Some(failed(h2_error.map_or(Code::Unavailable, code_of_h2)));
    }
    let is_connect = cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect);
    if is_connect || cause.is::<tonic::ConnectError>() || cause.is::<io::Error>() {
        return Some(failed(Code::Unavailable));
    }
    None
}

fn code_of_h2(error: &h2::Error) -> Code {
    if !error.is_reset() {
        // The whole connection ended: either the server broke the protocol, or it went away.
        let is_violation = error.is_library() && error.reason() != Some(Reason::NO_ERROR);
        return if is_violation { Code::Internal } else { Code::Unavailable };
    }
    match error.reason() {
        Some(Reason::REFUSED_STREAM) => Code::Unavailable,
        Some(Reason::CANCEL) => Code::Cancelled,
        Some(Reason::ENHANCE_YOUR_CALM) => Code::ResourceExhausted,
        Some(Reason::INADEQUATE_SECURITY) => Code::PermissionDenied,
        _ => Code::Internal,
    }
}
