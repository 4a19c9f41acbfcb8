//! Making another copy of a request.

use std::sync::Arc;

use crate::context::journal::{self, Journal, Protocol};
use crate::middleware::BoxFuture;
use crate::middleware::macros::opaque_debug;
use crate::{BoxError, Error, StopReason, Verdict};

/// Keeps what is needed to send a request again.
#[diagnostic::on_unimplemented(
    message = "a retry needs a copy of the request, and `{Self}` cannot make one of `{Req}`",
    note = "derive `Clone` for it, pass a function to `RetryLayer::copy_with`, or use `RetryLayer::for_http`"
)]
pub trait Replay<Req> {
    /// What the inner service is called with.
    type Attempt;
    /// What is kept between attempts.
    type Saved;

    /// Returns the first attempt, and what later ones are made from.
    fn start(&self, request: Req) -> (Self::Attempt, Self::Saved);

    /// Notes on the `error` of the latest attempt what has been seen of that attempt.
    fn observe(&self, _saved: &Self::Saved, _error: &mut Error) {}

    /// What the request allows after an attempt that ended with `verdict`.
    fn resend(&self, _saved: &mut Self::Saved, _verdict: &Verdict) -> Resend {
        Resend { allowed: Ok(()), echo: None, is_write: false }
    }

    /// The journal that its failed attempts belong in, if it may become a dead letter.
    fn journal(&self, _saved: &Self::Saved) -> Option<Arc<Journal>> {
        journal::current(Protocol::Other)
    }

    /// Makes the next attempt. This may cut off the one before, so it is the last step of deciding to retry.
    fn replay(&self, saved: &mut Self::Saved) -> Option<Self::Attempt>;

    /// Puts the last touches to attempt `number`, after the back-off.
    fn prepare(&self, attempt: Self::Attempt, _number: u32, _last_status: Option<u16>) -> Prepared<Self::Attempt> {
        Prepared::Now(attempt)
    }
}

/// What a request allows after a failed attempt.
#[derive(Clone, Copy, Debug)]
pub struct Resend {
    pub(crate) allowed: Result<(), StopReason>,
    /// What the failure would say of an earlier attempt that may have run.
    pub(crate) echo: Option<Echo>,
    /// A retry could be answered with [`Echo::AlreadyApplied`].
    pub(crate) is_write: bool,
}

/// An answer to a retry that is likely to be about the call's own earlier attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echo {
    /// The retry's precondition failed, or what it was to delete is gone, perhaps because that attempt had its effect.
    AlreadyApplied,
    /// The peer is still working on that attempt.
    StillRunning,
}

pub(crate) type Preparing<A> = BoxFuture<'static, Result<A, BoxError>>;

/// An attempt that is ready to send, or will be.
#[expect(missing_debug_implementations, reason = "not nameable outside the crate")]
pub enum Prepared<A> {
    /// Send it as it is.
    Now(A),
    /// A hook is working on it.
    Later(Preparing<A>),
}

/// Copies requests with [`Clone`]. The default for services that do not speak HTTP.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CloneRequest;

#[diagnostic::do_not_recommend]
impl<Req: Clone> Replay<Req> for CloneRequest {
    type Attempt = Req;
    type Saved = Req;

    #[inline]
    fn start(&self, request: Req) -> (Req, Req) {
        (request.clone(), request)
    }

    fn replay(&self, saved: &mut Req) -> Option<Req> {
        Some(saved.clone())
    }
}

/// Copies requests with a function. See [`RetryLayer::copy_with`](crate::RetryLayer::copy_with).
#[derive(Clone, Copy)]
pub struct CopyWith<F>(pub(crate) F);

impl<Req, F: Fn(&Req) -> Option<Req>> Replay<Req> for CopyWith<F> {
    type Attempt = Req;
    type Saved = Option<Req>;

    fn start(&self, request: Req) -> (Req, Option<Req>) {
        let saved = (self.0)(&request);
        (request, saved)
    }

    fn replay(&self, saved: &mut Option<Req>) -> Option<Req> {
        let attempt = saved.take()?;
        *saved = (self.0)(&attempt);
        Some(attempt)
    }
}

opaque_debug!(CopyWith<F>);
