//! The one error that every layer returns.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io, iter};

use crate::base::downcast;
use crate::base::time::pretty;
use crate::deadline::Limit;
use crate::event::Reporter;
use crate::{Attempts, StopReason};

/// Any error that can cross threads. The same type as `tower::BoxError`.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a call failed.
///
/// Layers flatten it instead of nesting it, so the type is the same whatever their order. The inner service's error
/// is its [`source`](StdError::source), and [`downcast_ref`](Self::downcast_ref) finds it by type.
///
/// `Display` and `Debug` show only the root cause, since the errors in between tend to quote the request's URL.
pub struct Error {
    kind: ErrorKind,
    /// The inner service was not called on the last attempt.
    refused: bool,
    /// It is not the peer's fault.
    excused: bool,
    /// A layer has emitted the event for it.
    reported: bool,
    /// It has left a client preset, so to a server it is the handler's failure and no refusal of its own.
    outbound: bool,
    /// An attempt before the last may have had its effect.
    ran_earlier: bool,
    attempts: Attempts,
    setting: Option<&'static str>,
    /// The limit that passed, for a timeout. Otherwise, the time until a call may be admitted.
    duration: Option<Duration>,
    reporter: Option<Reporter>,
    cause: Option<BoxError>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The inner service failed.
    Inner,
    /// A time limit passed.
    Timeout,
    /// The circuit breaker is open, or has all the probes it wants.
    BreakerOpen,
    /// The bulkhead had no permit in time.
    BulkheadFull,
    /// The peer asked for a pause that this call could not wait out.
    Paused,
    /// The call needs a new key, and every key in the table is in use.
    TooManyKeys,
}

impl ErrorKind {
    /// A short name in `snake_case`, as used in logs and metric labels.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Inner => ("inner", "the call failed"),
            Self::Timeout => ("timeout", "timed out"),
            Self::BreakerOpen => ("breaker_open", "the circuit breaker is open"),
            Self::BulkheadFull => ("bulkhead_full", "the bulkhead is full"),
            Self::Paused => ("paused", "the peer asked for a pause"),
            Self::TooManyKeys => ("too_many_keys", "too many keys are in use"),
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

impl Error {
    /// Wraps the error of an inner service. An `Error`, boxed or not, is returned as it is.
    #[inline]
    pub fn new<E: Into<BoxError> + 'static>(error: E) -> Self {
        downcast(error).unwrap_or_else(|error: E| Self::from(error.into()))
    }

    /// Finds an `Error` in `error` or among its causes: inside a reqwest, anyhow or boxed error, for example.
    ///
    /// ```
    /// let error = anyhow::Error::new(seawall::Error::new("no route to host")).context("charging the card");
    /// assert_eq!(seawall::Error::find(error.as_ref()).unwrap().kind(), seawall::ErrorKind::Inner);
    /// ```
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        chain(error).find_map(|error| error.downcast_ref())
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How long until a refused call would be admitted, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.duration.filter(|wait| self.kind != ErrorKind::Timeout && *wait != Duration::MAX)
    }

    /// The attempts made, and why retrying stopped.
    pub fn attempts(&self) -> Attempts {
        self.attempts
    }

    /// Whether the last attempt was turned away on this side, before it reached the inner service.
    #[inline]
    pub fn is_refusal(&self) -> bool {
        self.refused
    }

    /// The name of the policy or layer that raised the error, if it has one.
    pub fn policy(&self) -> Option<&str> {
        self.reporter.as_ref()?.name()
    }

    /// The setting that refused or ended the call, such as `"timeout.total"`.
    pub fn setting(&self) -> Option<&str> {
        self.setting
    }

    /// The status of the last response, if a retry was refused after it.
    pub fn last_status(&self) -> Option<u16> {
        self.downcast_ref::<LastStatus>().map(|status| status.0)
    }

    /// The first error of type `E` among the causes.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        chain(self.source()?).find_map(|error| error.downcast_ref())
    }

    /// Takes out the direct cause, if it is an `E`.
    pub fn downcast<E: StdError + 'static>(mut self) -> Result<E, Self> {
        match self.cause.take().map(|cause| cause.downcast()) {
            Some(Ok(cause)) => Ok(*cause),
            Some(Err(cause)) => Err(self.caused_by(cause)),
            None => Err(self),
        }
    }

    #[inline]
    fn of_kind(kind: ErrorKind) -> Self {
        Self {
            kind,
            refused: false,
            excused: false,
            reported: false,
            outbound: false,
            ran_earlier: false,
            attempts: Attempts::ONE,
            setting: None,
            duration: None,
            reporter: None,
            cause: None,
        }
    }

    #[inline]
    pub(crate) fn refusal(kind: ErrorKind, setting: &'static str, retry_after: Option<Duration>) -> Self {
        Self { setting: Some(setting), duration: retry_after, ..Self::of_kind(kind) }.unsent()
    }

    pub(crate) fn timeout(limit: Limit) -> Self {
        let Limit { duration, setting, excused } = limit;
        Self { excused, setting: Some(setting), duration: Some(duration), ..Self::of_kind(ErrorKind::Timeout) }
    }

    /// Marks it as raised before the inner service was called.
    #[inline]
    pub(crate) fn unsent(self) -> Self {
        Self { refused: true, attempts: Attempts::NONE, ..self }
    }

    pub(crate) fn excused(self) -> Self {
        Self { excused: true, ..self }
    }

    pub(crate) fn is_excused(&self) -> bool {
        self.excused
    }

    pub(crate) fn outbound(self) -> Self {
        Self { outbound: true, ..self }
    }

    pub(crate) fn is_outbound(&self) -> bool {
        self.outbound
    }

    /// Whether layers around a server's handler turned the request away, so that the handler never ran.
    pub(crate) fn is_shed(&self) -> bool {
        self.refused && !self.ran_earlier && !self.outbound
    }

    pub(crate) fn after(self, attempts: Attempts, ran_earlier: bool) -> Self {
        Self { attempts, ran_earlier: self.ran_earlier || ran_earlier, ..self }
    }

    pub(crate) fn caused_by(self, cause: BoxError) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The inner service's error, or this one if the failure was ours.
    pub(crate) fn into_cause(mut self) -> BoxError {
        match self.cause.take_if(|_| self.kind == ErrorKind::Inner) {
            Some(cause) => cause,
            None => Box::new(self),
        }
    }

    pub(crate) fn map_cause(self, change: impl FnOnce(BoxError) -> BoxError) -> Self {
        Self { cause: self.cause.map(change), ..self }
    }

    pub(crate) fn limit(&self) -> Option<Duration> {
        self.duration.filter(|_| self.kind == ErrorKind::Timeout)
    }

    /// Gives it the name of `reporter`, if it has none.
    pub(crate) fn named_by(mut self, reporter: &Reporter) -> Self {
        if self.policy().is_none() {
            self.reporter = reporter.if_distinct();
        }
        self
    }

    /// Names `reporter` as the source, unless a layer has done so already. Returns whether this was the first.
    #[inline]
    pub(crate) fn claim(&mut self, reporter: &Reporter) -> bool {
        if self.reported {
            return false;
        }
        self.reporter = reporter.if_distinct();
        self.reported = true;
        true
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        error.downcast().map_or_else(|other| Self::of_kind(ErrorKind::Inner).caused_by(other), |ours| *ours)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(policy) = self.policy() {
            write!(f, "{policy}: ")?;
        }
        write!(f, "{}", self.kind)?;
        if let Some(limit) = self.limit() {
            write!(f, " after {}", pretty(limit))?;
        }
        if let Some(setting) = self.setting {
            write!(f, " ({setting})")?;
        }
        if let Some(wait) = self.retry_after() {
            write!(f, ", try again in {}", pretty(wait))?;
        }
        match (self.attempts.count(), self.attempts.stop_reason()) {
            (0 | 1, None) | (0, _) => {}
            (1, Some(StopReason::Refused)) => write!(f, "; made 1 attempt")?,
            (count, None | Some(StopReason::Refused)) => write!(f, "; made {count} attempts")?,
            (1, Some(reason)) => write!(f, "; made 1 attempt, and {reason}")?,
            (count, Some(reason)) => write!(f, "; made {count} attempts, and {reason}")?,
        }
        root_cause(self).map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("seawall::Error")
            .field("kind", &self.kind)
            .field("policy", &self.policy())
            .field("setting", &self.setting)
            .field("retry_after", &self.retry_after())
            .field("attempts", &self.attempts)
            .field("root_cause", &root_cause(self))
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Stands in for a failed response that was dropped before a retry.
#[derive(Debug)]
pub(crate) struct LastStatus(pub(crate) u16);

impl fmt::Display for LastStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the last response had status {}", self.0)
    }
}

impl StdError for LastStatus {}

fn root_cause(error: &Error) -> Option<&(dyn StdError + 'static)> {
    chain(error.source()?).last()
}

/// `error` and its causes, including those that `source()` steps over.
pub(crate) fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            return Some(wrapped as _);
        }
        #[cfg(feature = "reqwest")]
        match error.downcast_ref() {
            Some(reqwest_middleware::Error::Middleware(wrapped)) => return Some(wrapped.as_ref()),
            Some(reqwest_middleware::Error::Reqwest(wrapped)) => return Some(wrapped as _),
            None => {}
        }
        error.source()
    })
}
