//! One call through reqwest, on the direct way or in the pipeline.
//!
//! Whatever is held across an `await` here lies in the middleware's future. The allocator has a quick path only for blocks of
//! up to about 1 KiB, so the pipeline is boxed, and the request has left before the first `await`.

use std::future::{self, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use http::{Extensions, Request};

use super::pipeline::{self, CallSetup, DirectCall};
use super::reqwest::{AttemptsHandle, to_reqwest_result};
use super::reqwest_chain::{Chain, ChainFuture, LastEnded, take_request};
use super::router::Router;
use super::transport::Transport;
use crate::context::pipeline::PipelineScope;
use crate::context::scope::{Scope, Timed};
use crate::http::{Incoming, ResponseView};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::time::Time;
use crate::time::alarm::Alarm;
use crate::{Attempts, Body, Error};

pub(super) enum ReqwestCall<'a> {
    Direct(Direct<'a>),
    Pipeline(BoxFuture<'a, Result<Incoming, Error>>),
}

/// A call whose first request has been handed to the next middleware.
pub(super) struct Direct<'a> {
    /// It is dropped before the call, which holds its permit until the pipeline takes over.
    sent: Option<ChainFuture<'a>>,
    call: DirectCall,
    scope: Scope,
    own_deadline: Option<Time>,
}

impl<'a> ReqwestCall<'a> {
    /// Starts the call. If it goes the direct way, its request is sent with a copy of `extensions` in `first_extensions`.
    #[inline(always)]
    pub(super) fn start(
        router: &'a Router,
        chain: &'a Chain<'_>,
        mut original: reqwest::Request,
        extensions: &Extensions,
        first_extensions: &'a mut Extensions,
        started: Time,
    ) -> Self {
        let mut request = take_request(&mut original, extensions);
        let mut call = DirectCall::new(CallSetup::new(router, chain.library(), &mut request));
        let Some(scope) = call.admit(router, chain.library(), &mut request, started) else {
            chain.keep_for_first_attempt(original);
            return Self::Pipeline(from_start(call.setup, router, chain, request, started));
        };
        let own_deadline = chain.own_deadline();
        let sent = chain.run(original, &mut request, first_extensions);
        Self::Direct(Direct { sent: Some(sent), call, scope, own_deadline })
    }

    /// Runs the call to its end. `extensions` are the caller's.
    pub(super) async fn finish(
        &mut self,
        router: &Router,
        chain: &Chain<'_>,
        extensions: &Extensions,
        started: Time,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let direct = match self {
            Self::Direct(direct) => direct,
            Self::Pipeline(pipeline) => return to_reqwest_result(pipeline.await, chain, extensions),
        };
        let rest = {
            let mut alarm = pin!(Alarm::default());
            let mut answer = None;
            poll_fn(|cx| direct.poll_answer(alarm.as_mut(), &mut answer, cx)).await;
            // The response is borrowed while it is judged, and moved only once the call has ended with it.
            if let Some(Ok(response)) = &mut answer
                && chain.annotate(response, None, direct.own_deadline).is_ok()
                && let Some((exchanged, guards)) =
                    direct.call.try_finish(router, chain.library(), ResponseView::of_reqwest(response))
                && let Some(Ok(mut response)) = answer
            {
                exchanged.mark(response.extensions_mut());
                AttemptsHandle::tell(extensions, || Attempts::of(response.extensions()));
                return Ok(guards.wrap_reqwest(response));
            }
            match answer {
                Some(answer) => {
                    let result = chain.receive(answer, None, direct.own_deadline);
                    from_attempt(&mut direct.call, router, chain, future::ready(result), started)
                }
                None => {
                    let answer = direct.take_slow_answer(chain);
                    from_attempt(&mut direct.call, router, chain, answer, started)
                }
            }
        };
        to_reqwest_result(rest.await, chain, extensions)
    }
}

impl<'a> Direct<'a> {
    /// Writes the result of the first request into `answer`. It is ready with none once the pipeline is to take over.
    #[inline(always)]
    fn poll_answer(
        &mut self,
        alarm: Pin<&mut Alarm>,
        answer: &mut Option<Result<reqwest::Response, Error>>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let sent = self.sent.as_mut().expect(POLLED_AGAIN);
        let poll = |cx: &mut Context<'_>| sent.as_mut().poll(cx).map_err(Error::new);
        ready!(self.scope.poll(alarm, self.call.slow_at(), answer, cx, poll));
        if answer.is_some() {
            // This cancels a request that has timed out.
            self.sent = None;
        }
        Poll::Ready(())
    }

    /// The rest of the wait for the first request.
    #[cold]
    fn take_slow_answer<'b>(
        &mut self,
        chain: &'b Chain<'b>,
    ) -> impl Future<Output = Result<Incoming, Error>> + Send + use<'a, 'b> {
        let sent = Timed::new(self.scope, self.sent.take().expect(POLLED_AGAIN));
        let own_deadline = self.own_deadline;
        chain.set_last_ended(LastEnded::NoneYet);
        async move {
            let answer = sent.await;
            chain.set_last_ended(LastEnded::First);
            chain.receive(answer, None, own_deadline)
        }
    }
}

#[inline(never)]
fn from_start<'a>(
    mut setup: CallSetup,
    router: &'a Router,
    chain: &'a Chain<'_>,
    mut request: Request<Body>,
    started: Time,
) -> BoxFuture<'a, Result<Incoming, Error>> {
    Box::pin(async move {
        let pipeline = pin!(pipeline::run(&mut setup, router, chain, &mut request, started));
        PipelineScope::run(pipeline, started).await
    })
}

#[cold]
fn from_attempt<'a>(
    call: &'a mut DirectCall,
    router: &'a Router,
    chain: &'a Chain<'_>,
    answer: impl Future<Output = Result<Incoming, Error>> + Send + 'a,
    started: Time,
) -> BoxFuture<'a, Result<Incoming, Error>> {
    Box::pin(async move {
        let answer = pin!(answer);
        let pipeline = pin!(call.hand_over(router, chain, answer));
        PipelineScope::run(pipeline, started).await
    })
}
