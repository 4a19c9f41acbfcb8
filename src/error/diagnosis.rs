//! From an error to its [`Cause`]. This only names a failure: `http/transport.rs` decides whether a retry is safe.

use std::error::Error as StdError;
use std::io;

use super::{Error, ErrorKind, LastStatus, chain};
use crate::Cause;

type Source<'a> = &'a (dyn StdError + 'static);

/// The outermost error that says anything decides, since those beneath it may belong to another exchange.
#[cold]
pub(crate) fn diagnose(error: Source<'_>) -> Option<Cause> {
    let mut unexplained = Some(Cause::Other);
    for source in chain(error) {
        match source.downcast_ref::<Error>() {
            Some(ours) if ours.known_cause().is_some() => return ours.known_cause(),
            Some(ours) if ours.kind() != ErrorKind::Inner && ours.source().is_none() => unexplained = None,
            Some(_) => {}
            None => {
                if let Some(cause) = of_library(source) {
                    return Some(cause);
                }
            }
        }
    }
    unexplained
}

/// `None` if `error` leaves the answer to its sources.
fn of_library(error: Source<'_>) -> Option<Cause> {
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref() {
        return of_reqwest(error);
    }
    #[cfg(feature = "grpc")]
    if let Some(cause) = of_tonic(error) {
        return Some(cause);
    }
    #[cfg(feature = "hyper")]
    if let Some(cause) = with_hyper::of(error) {
        return Some(cause);
    }
    if let Some(&LastStatus(status)) = error.downcast_ref() {
        return Some(Cause::Status(status));
    }
    of_rustls(error).or_else(|| of_io(error))
}

fn of_io(error: Source<'_>) -> Option<Cause> {
    use io::ErrorKind::*;

    match error.downcast_ref::<io::Error>()?.kind() {
        ConnectionRefused => Some(Cause::ConnectionRefused),
        ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof => Some(Cause::ConnectionReset),
        HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable => Some(Cause::Connect),
        TimedOut => Some(Cause::TransportTimeout),
        _ => None,
    }
}

#[cfg(feature = "rustls")]
fn of_rustls(error: Source<'_>) -> Option<Cause> {
    match error.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => Some(Cause::TlsCertificate),
        _ => Some(Cause::Tls),
    }
}

#[cfg(not(feature = "rustls"))]
fn of_rustls(_: Source<'_>) -> Option<Cause> {
    None
}

#[cfg(feature = "reqwest")]
fn of_reqwest(error: &reqwest::Error) -> Option<Cause> {
    if error.is_dns() {
        Some(Cause::Dns)
    } else if error.is_timeout() {
        Some(if error.is_connect() { Cause::ConnectTimeout } else { Cause::TransportTimeout })
    } else if error.is_builder() || error.is_redirect() {
        Some(Cause::Request)
    } else if error.is_body() || error.is_decode() {
        // It wraps the end of our own limits on a body too.
        let timeout = Error::find(error).filter(|ours| ours.kind() == ErrorKind::Timeout);
        timeout.and_then(Error::known_cause).or(Some(Cause::BrokenBody))
    } else {
        error.status().map(|status| Cause::Status(status.as_u16()))
    }
}

#[cfg(feature = "grpc")]
fn of_tonic(error: Source<'_>) -> Option<Cause> {
    if error.is::<tonic::ConnectError>() {
        return Some(with_hyper::of_connecting(error));
    }
    if error.is::<tonic::TimeoutExpired>() {
        return Some(Cause::TransportTimeout);
    }
    // A status with a source was made on this side, from that source.
    let status = error.downcast_ref::<tonic::Status>().filter(|status| status.source().is_none())?;
    Some(Cause::Grpc(status.code() as u16))
}

#[cfg(feature = "hyper")]
mod with_hyper {
    use std::error::Error as _;
    use std::io;

    use hyper_util::client::legacy;

    use super::{Source, chain, of_io, of_rustls};
    use crate::Cause;

    /// The error of resolving a name and opening a socket. hyper-util does not export it by name.
    type TcpError = <legacy::connect::HttpConnector as tower_service::Service<http::Uri>>::Error;

    pub(super) fn of(error: Source<'_>) -> Option<Cause> {
        if let Some(error) = error.downcast_ref::<legacy::Error>() {
            return match error.source() {
                Some(source) if error.is_connect() => Some(of_connecting(source)),
                Some(_) => None,
                // A relative URI, or an unsupported version.
                None => Some(Cause::Request),
            };
        }
        if let Some(error) = error.downcast_ref::<hyper::Error>() {
            return of_exchange(error);
        }
        let error = error.downcast_ref::<h2::Error>()?;
        // An error that h2 itself raised means that the peer broke the protocol.
        Some(if error.is_library() { Cause::Protocol } else { Cause::ConnectionReset })
    }

    fn of_exchange(error: &hyper::Error) -> Option<Cause> {
        if error.is_user() {
            Some(Cause::Request)
        } else if error.is_parse() {
            Some(Cause::Protocol)
        } else if error.is_timeout() {
            Some(Cause::TransportTimeout)
        } else if error.is_incomplete_message() || error.is_closed() || error.is_canceled() {
            Some(Cause::ConnectionReset)
        } else {
            None
        }
    }

    /// For the error of a connector.
    pub(super) fn of_connecting(error: Source<'_>) -> Cause {
        let tcp = chain(error).find_map(|source| source.downcast_ref::<TcpError>());
        // The type has no accessor, and a resolver's error may be of any type, even a refused connection. So this one
        // decision rests on a fixed message. A test with a real connector holds hyper-util to it.
        if tcp.is_some_and(|tcp| tcp.to_string() == "dns error") {
            return Cause::Dns;
        }
        if let Some(cause) = chain(error).find_map(of_rustls) {
            return cause;
        }
        // The socket was opened, so the handshake failed. tokio-rustls reports that with these two kinds.
        let is_handshake = |source: Source<'_>| {
            let kind = source.downcast_ref().map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof))
        };
        if tcp.is_none() && chain(error).any(is_handshake) {
            return Cause::Tls;
        }
        match chain(error).find_map(of_io) {
            Some(Cause::TransportTimeout) => Cause::ConnectTimeout,
            Some(cause) => cause,
            None => Cause::Connect,
        }
    }
}
