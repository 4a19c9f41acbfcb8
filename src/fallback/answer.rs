//! What to answer instead, and when.

use std::future::ready;
use std::sync::Arc;

use tower_service::Service;

use super::Standby;
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::receipt::{Stored, may_be_kept};
use crate::{BoxError, Error, ErrorKind, Verdict};

pub(crate) type Answering<Res> = BoxFuture<'static, Result<Res, BoxError>>;
type Condition<Req> = dyn Fn(&Failed<Req>) -> bool + Send + Sync;

/// What a [`FallbackLayer`](super::FallbackLayer) or a preset answers when a call fails.
pub struct Fallback<Req, Res> {
    answer: Arc<dyn Fn(Failed<Req>) -> Answering<Res> + Send + Sync>,
    pub(crate) condition: Option<Arc<Condition<Req>>>,
    /// It sends the request again, somewhere else.
    resends: bool,
}

opaque_debug!(Fallback<Req, Res>);

impl<Req, Res> Clone for Fallback<Req, Res> {
    fn clone(&self) -> Self {
        Self { answer: Arc::clone(&self.answer), condition: self.condition.clone(), resends: self.resends }
    }
}

impl<Req, Res> Fallback<Req, Res> {
    /// Answers with a clone of `value`.
    pub fn value(value: Res) -> Self
    where
        Res: Clone + Send + Sync + 'static,
    {
        Self::from_fn(move |_| ready(Ok(value.clone())))
    }

    /// Answers with what `answer` makes: from a cache, say.
    pub fn from_fn<F>(answer: impl Fn(Failed<Req>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Res, BoxError>> + Send + 'static,
    {
        Self { answer: Arc::new(move |failed| Box::pin(answer(failed))), condition: None, resends: false }
    }

    /// Sends the request to `service`, unless it has become a dead letter. In HTTP that is done only if it is as safe
    /// as a retry, and the body is in memory.
    pub fn service<S>(service: S) -> Self
    where
        S: Service<Req, Response = Res, Future: Send> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError> + 'static,
        Req: Send + 'static,
    {
        let send = move |failed: Failed<Req>| {
            let sent = Dispatch::owned(service.clone(), failed.request);
            async { Ok(sent.await?) }
        };
        Self { resends: true, ..Self::from_fn(send) }
    }

    /// Steps in only for the failures that `condition` picks, permanent ones too.
    ///
    /// ```
    /// use seawall::{ErrorKind, Fallback};
    ///
    /// let fallback = Fallback::<u64, &str>::value("busy").when(|failed| failed.kind() == Some(ErrorKind::BreakerOpen));
    /// ```
    #[must_use]
    pub fn when(self, condition: impl Fn(&Failed<Req>) -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Arc::new(condition)), ..self }
    }

    /// Starts on the answer to a call that ended with `verdict`, if that is a failure to step in for. `error` is
    /// `None` if the call got a response, and `stored` is its receipt.
    pub(crate) fn start(
        &self,
        standby: Standby<Req>,
        verdict: Verdict,
        error: Option<&Error>,
        stored: Option<&Stored>,
    ) -> Option<Answering<Res>> {
        if verdict.is_success() {
            return None;
        }
        let failed = Failed { request: standby.request, verdict, kind: error.map(Error::kind) };
        let wanted = match &self.condition {
            Some(condition) => condition(&failed),
            None => !verdict.is_permanent(),
        };
        let may_have_run = verdict.may_have_run() || error.is_some_and(Error::ran_earlier);
        // A dead letter will be redriven, so another service would run it a second time.
        let is_kept = stored.is_some_and(may_be_kept);
        let safe_to_resend = standby.whole && !is_kept && (standby.repeatable || !may_have_run);
        if !wanted || (self.resends && !safe_to_resend) {
            return None;
        }
        Some((self.answer)(failed))
    }
}

/// A call that failed, as a [`Fallback`] sees it.
pub struct Failed<Req> {
    pub(super) request: Req,
    pub(super) verdict: Verdict,
    pub(super) kind: Option<ErrorKind>,
}

opaque_debug!(Failed<Req>);

impl<Req> Failed<Req> {
    /// A copy of the request. In HTTP, a streaming body is left out.
    pub fn request(&self) -> &Req {
        &self.request
    }

    /// Takes out the copy of the request.
    pub fn into_request(self) -> Req {
        self.request
    }

    /// What the result means.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The kind of the error, unless the failure was a response.
    pub fn kind(&self) -> Option<ErrorKind> {
        self.kind
    }

    /// The HTTP status, if the failure was a response.
    pub fn status(&self) -> Option<u16> {
        self.verdict.status
    }
}
