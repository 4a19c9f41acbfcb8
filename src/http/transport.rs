//! What a client's error says about the request. Errors are told apart by type, never by text.
//!
//! A request that is judged "not sent" may be sent again whatever its method, so each such judgement here rests on the
//! source of the library that made the error. Everything else may have run.

use std::error::Error as StdError;
use std::{fmt, io};

use crate::context::redirects::Redirected;
use crate::error::chain;
use crate::{Error, Health, Verdict};

type Cause<'a> = &'a (dyn StdError + 'static);

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The peer or the network failed, perhaps after the request had run.
    MayHaveRun,
    /// The peer never saw the request, or says that it did not process it.
    NotSent,
    /// The peer closed the connection with an HTTP/2 GOAWAY.
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    GoAway,
    /// The peer's certificate was rejected, so nothing was sent, and a retry would meet the same certificate.
    Untrusted,
    /// It went wrong on this side, perhaps after the request was sent.
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    Local,
    /// The request itself is wrong.
    BadRequest,
}

/// Ends an attempt whose redirect might have taken a credential to another origin.
#[derive(Debug)]
pub(crate) struct UnsafeRedirect;

impl fmt::Display for UnsafeRedirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "a redirect was not followed, since the client's redirect policy could take the credential elsewhere",
        )
    }
}

impl StdError for UnsafeRedirect {}

pub(super) fn verdict(error: &Error) -> Verdict {
    let observed = error.observed();
    // The outermost cause that we know decides. Those beneath it may belong to another exchange: a request's body can
    // fail because its own source refused a connection.
    let fault = chain(error).find_map(fault).unwrap_or(Fault::MayHaveRun);
    let verdict = match fault {
        // h2 gives a GOAWAY only to the streams that the peer did not process. hyper also gives it to a stream that it has
        // just opened, which the peer may have accepted, but it does so before it reads that request's body.
        Fault::GoAway if observed.body_was_taken => Verdict::transient(),
        Fault::GoAway | Fault::MayHaveRun => return Verdict::transient(),
        Fault::Local => return Verdict::transient().with_health(Health::Neutral),
        Fault::BadRequest => return Verdict::permanent().with_health(Health::Neutral),
        Fault::Untrusted => Verdict::deferred().with_health(Health::Failure),
        Fault::NotSent => Verdict::transient(),
    };
    // The connection that failed may have been for the second hop of a redirect, after the first had run.
    let is_direct = observed.redirected.map_or_else(|| !is_from_reqwest(error), |hops| hops == Redirected::No);
    if is_direct { verdict.not_run() } else { verdict }
}

/// `None` if `error` leaves the answer to its causes.
fn fault(error: Cause<'_>) -> Option<Fault> {
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref() {
        return reqwest_fault(error);
    }
    #[cfg(feature = "grpc")]
    if let Some(fault) = tonic_fault(error) {
        return Some(fault);
    }
    #[cfg(feature = "hyper")]
    if let Some(error) = error.downcast_ref() {
        return Some(hyper_util_fault(error));
    }
    #[cfg(feature = "hyper")]
    if let Some(error) = error.downcast_ref() {
        return Some(hyper_fault(error));
    }
    if error.is::<UnsafeRedirect>() {
        return Some(Fault::BadRequest);
    }
    // No client library has claimed these two, so they come from a service that makes its own connections.
    if is_untrusted(error) {
        return Some(Fault::Untrusted);
    }
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => Some(Fault::NotSent),
        _ => None,
    }
}

#[cfg(feature = "reqwest")]
fn reqwest_fault(error: &reqwest::Error) -> Option<Fault> {
    if error.is_builder() || error.is_redirect() {
        Some(Fault::BadRequest)
    } else if error.is_body() || error.is_decode() {
        Some(Fault::MayHaveRun)
    } else {
        None
    }
}

#[cfg(feature = "grpc")]
fn tonic_fault(error: Cause<'_>) -> Option<Fault> {
    // A channel returns this in place of handing the request to a connection.
    if error.is::<tonic::ConnectError>() {
        return Some(connect_fault(error));
    }
    if error.is::<tonic::transport::Error>() {
        return error.source()?.downcast_ref().map(send_fault);
    }
    None
}

#[cfg(feature = "hyper")]
fn hyper_util_fault(error: &hyper_util::client::legacy::Error) -> Fault {
    if error.is_connect() {
        return connect_fault(error);
    }
    match error.source() {
        // It has no accessor for a relative URI or an unsupported version, but only those come without a cause.
        None => Fault::BadRequest,
        Some(cause) => cause.downcast_ref().map_or(Fault::MayHaveRun, send_fault),
    }
}

/// No connection was made: it was refused, or DNS or the TLS handshake failed.
#[cfg(feature = "hyper")]
fn connect_fault(error: Cause<'_>) -> Fault {
    if chain(error).any(is_untrusted) { Fault::Untrusted } else { Fault::NotSent }
}

/// For an error that is known to have come in place of a response, and not from a response's body.
#[cfg(feature = "hyper")]
fn send_fault(error: &hyper::Error) -> Fault {
    // The cause of a user error is the error of the request's body, which may be another stream's reset.
    if error.is_user() {
        return hyper_fault(error);
    }
    match error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).filter(|cause| cause.is_remote()) {
        Some(cause) if cause.is_go_away() => Fault::GoAway,
        // RFC 9113, section 8.7: the peer closed the stream before any processing.
        Some(cause) if cause.reason() == Some(h2::Reason::REFUSED_STREAM) => Fault::NotSent,
        _ => hyper_fault(error),
    }
}

#[cfg(feature = "hyper")]
fn hyper_fault(error: &hyper::Error) -> Fault {
    if error.is_body_write_aborted() {
        Fault::BadRequest
    } else if error.is_user() {
        // The connection's task was dropped, or the request's body failed.
        Fault::Local
    } else if error.is_canceled() && error.source().is_some_and(|cause| cause.is::<hyper::Error>()) {
        // Only HTTP/1 gives the connection's error as the cause, and only to a request that was still in its queue.
        // HTTP/2 also cancels requests whose streams are open.
        Fault::NotSent
    } else {
        Fault::MayHaveRun
    }
}

#[cfg(feature = "rustls")]
fn is_untrusted(error: Cause<'_>) -> bool {
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
}

#[cfg(not(feature = "rustls"))]
fn is_untrusted(_: Cause<'_>) -> bool {
    false
}

#[cfg(feature = "reqwest")]
fn is_from_reqwest(error: &Error) -> bool {
    // Other middleware may have hidden reqwest's own error.
    error.downcast_ref::<reqwest_middleware::Error>().is_some() || error.downcast_ref::<reqwest::Error>().is_some()
}

#[cfg(not(feature = "reqwest"))]
fn is_from_reqwest(_: &Error) -> bool {
    false
}
