//! What a client's error says about the request. Errors are told apart by type, never by text.

use std::error::Error as StdError;
use std::io;

use crate::error::chain;
use crate::{Error, Health, Verdict};

/// From least to most telling: the most telling cause in a chain decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// It went wrong on this side, perhaps after the request was sent.
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    Local,
    NotSent,
    #[cfg_attr(not(feature = "rustls"), expect(dead_code))]
    Untrusted,
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    Callers,
}

/// `follows_redirects` is the setting, if it was given.
pub(super) fn verdict(error: &Error, follows_redirects: Option<bool>) -> Verdict {
    let verdict = match chain(error).filter_map(fault).max() {
        None => return Verdict::transient(),
        Some(Fault::Local) => return Verdict::transient().with_health(Health::Neutral),
        Some(Fault::Callers) => return Verdict::permanent().with_health(Health::Neutral),
        Some(Fault::Untrusted) => Verdict::deferred().with_health(Health::Failure),
        Some(Fault::NotSent) => Verdict::transient(),
    };
    // The connection that failed may have been for the second hop of a redirect, after the first had run.
    if follows_redirects.unwrap_or_else(|| is_from_reqwest(error)) { verdict } else { verdict.not_run() }
}

fn fault(error: &(dyn StdError + 'static)) -> Option<Fault> {
    #[cfg(feature = "rustls")]
    if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
        return Some(Fault::Untrusted);
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return (error.is_builder() || error.is_redirect()).then_some(Fault::Callers);
    }
    #[cfg(feature = "grpc")]
    if error.is::<tonic::ConnectError>() {
        return Some(Fault::NotSent);
    }
    #[cfg(feature = "hyper")]
    if let Some(fault) = hyper_fault(error) {
        return Some(fault);
    }
    (error.downcast_ref::<io::Error>()?.kind() == io::ErrorKind::ConnectionRefused).then_some(Fault::NotSent)
}

#[cfg(feature = "hyper")]
fn hyper_fault(error: &(dyn StdError + 'static)) -> Option<Fault> {
    if let Some(error) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        // It has no accessor for a relative URI or an unsupported version, but only those come without a cause.
        let misused = error.source().is_none().then_some(Fault::Callers);
        return error.is_connect().then_some(Fault::NotSent).or(misused);
    }
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        // `is_user` covers a connection whose task was dropped, as well as a request body that failed.
        let ours = if error.is_body_write_aborted() { Fault::Callers } else { Fault::Local };
        return error.is_canceled().then_some(Fault::NotSent).or(error.is_user().then_some(ours));
    }
    // h2 hands a peer's GOAWAY only to the streams above its last id. The others end with an I/O error.
    let error = error.downcast_ref::<h2::Error>().filter(|error| error.is_remote())?;
    (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)).then_some(Fault::NotSent)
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
