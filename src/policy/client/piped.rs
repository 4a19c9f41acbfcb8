//! A call through a Tower service that the pipeline makes, and its requests in flight.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;
use tracing::instrument::Instrumented;
use tracing::{Instrument, Span};

use super::mailbox::{Instruction, Mailbox};
use super::pipeline::{self, CallSetup, DirectCall};
use super::router::Router;
use crate::context::pipeline::{Pipeline, PipelineScope};
use crate::context::scope::{Scope, Timed};
use crate::http::Incoming;
use crate::middleware::dispatch::Dispatch;
use crate::time::Time;
use crate::{Body, BoxError, Error};

/// One request to the inner service, under its deadline and in its attempt's span.
pub(super) type InFlight<S> = Instrumented<Timed<Dispatch<S, Request<Body>>>>;

#[inline]
pub(super) fn send<S>(inner: &mut S, request: Request<Body>, mut scope: Scope, span: Span) -> InFlight<S>
where
    S: Service<Request<Body>, Error: Into<BoxError> + 'static> + Clone,
{
    let entered = scope.enter_without_timer();
    let sent = span.in_scope(|| Dispatch::shared(inner, request));
    drop(entered);
    Timed::new(scope, sent).instrument(span)
}

/// The result of a request, as the pipeline takes it.
pub(super) fn to_incoming<R>(result: Result<Response<R>, Error>) -> Result<Incoming, Error>
where
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    result.map(|response| response.map(Body::new).into())
}

type ClientPipeline = Pipeline<Result<Incoming, Error>>;

/// A call that the pipeline makes. Its requests are polled in the pipeline's scope, so that all share one timer.
pub(super) struct Piped<S: Service<Request<Body>>> {
    driver: Driver<S>,
    scope: Pin<Box<PipelineScope>>,
}

/// The pipeline, and the requests of all its mailbox's slots but the first. That one is pinned in the call's future.
struct Driver<S: Service<Request<Body>>> {
    /// They are dropped before the pipeline, which holds their permits.
    copies: Vec<Option<Pin<Box<InFlight<S>>>>>,
    pipeline: ClientPipeline,
    mailbox: Arc<Mailbox>,
}

// These two are not generic, so that the pipeline is compiled once, in this crate.

fn from_start(
    mut setup: CallSetup,
    router: Arc<Router>,
    mailbox: Arc<Mailbox>,
    mut request: Request<Body>,
    started: Time,
) -> ClientPipeline {
    Pipeline::new(async move { pipeline::run(&mut setup, &router, &*mailbox, &mut request, started).await })
}

fn from_attempt(mut direct: DirectCall, router: Arc<Router>, mailbox: Arc<Mailbox>) -> ClientPipeline {
    Pipeline::new(async move { direct.hand_over(&router, &*mailbox, pin!(mailbox.first_answer())).await })
}

impl<S, R> Piped<S>
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    pub(super) fn new(setup: CallSetup, router: Arc<Router>, request: Request<Body>, started: Time) -> Self {
        let mailbox = Arc::new(Mailbox::default());
        let pipeline = from_start(setup, router, Arc::clone(&mailbox), request, started);
        Self::with_pipeline(pipeline, mailbox, PipelineScope::new(started))
    }

    /// Takes over a call whose first request has `answer`, or else is still in flight.
    #[cold]
    pub(super) fn take_over(direct: DirectCall, router: Arc<Router>, answer: Option<Result<Incoming, Error>>) -> Self {
        let mailbox = Arc::new(Mailbox::with_first(answer));
        let scope = PipelineScope::under(direct.inherited_deadline(), Time::now());
        let pipeline = from_attempt(direct, router, Arc::clone(&mailbox));
        Self::with_pipeline(pipeline, mailbox, scope)
    }

    fn with_pipeline(pipeline: ClientPipeline, mailbox: Arc<Mailbox>, scope: PipelineScope) -> Self {
        Self { driver: Driver { copies: Vec::new(), pipeline, mailbox }, scope: Box::pin(scope) }
    }

    /// Runs the pipeline as far as it goes inside `call`. Returns its first request, if it has come to that.
    pub(super) fn start(&mut self, inner: &mut S) -> Option<InFlight<S>> {
        self.scope.as_mut().start(|cx| self.driver.start(inner, cx))
    }

    #[inline(never)]
    pub(super) fn poll(
        &mut self,
        mut first: Pin<&mut Option<InFlight<S>>>,
        inner: &mut S,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Body>, Error>> {
        self.scope.as_mut().poll(cx, |cx| self.driver.poll(first.as_mut(), inner, cx))
    }
}

impl<S, R> Driver<S>
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    fn start(&mut self, inner: &mut S, cx: &mut Context<'_>) -> Option<InFlight<S>> {
        self.pipeline.start(cx);
        match self.mailbox.next_instruction()? {
            (_, Instruction::Send(request, scope, span)) => Some(send(inner, request, scope, span)),
            (_, Instruction::Cancel) => None,
        }
    }

    fn poll(
        &mut self,
        mut first: Pin<&mut Option<InFlight<S>>>,
        inner: &mut S,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Body>, Error>> {
        loop {
            self.post_answers(first.as_mut(), cx);
            if let Poll::Ready(result) = self.pipeline.poll(cx) {
                // A copy that lost is cancelled now, however long the caller keeps the call's future.
                first.set(None);
                self.copies.clear();
                return Poll::Ready(result.map(Incoming::into_http));
            }
            if !self.follow_instructions(first.as_mut(), inner) {
                return Poll::Pending;
            }
        }
    }

    /// Polls each request, and hands the pipeline the answers of those that have ended.
    fn post_answers(&mut self, mut first: Pin<&mut Option<InFlight<S>>>, cx: &mut Context<'_>) {
        for number in 0..=self.copies.len() {
            let in_flight = match number {
                0 => first.as_mut().as_pin_mut(),
                _ => self.copies[number - 1].as_mut().map(Pin::as_mut),
            };
            if let Some(Poll::Ready(result)) = in_flight.map(|in_flight| in_flight.poll(cx)) {
                self.replace(first.as_mut(), number, None);
                self.mailbox.answer(number, to_incoming(result));
            }
        }
    }

    /// Sends and cancels what the pipeline has asked for. Returns whether there is a new request to poll.
    fn follow_instructions(&mut self, mut first: Pin<&mut Option<InFlight<S>>>, inner: &mut S) -> bool {
        let mut has_sent = false;
        while let Some((number, instruction)) = self.mailbox.next_instruction() {
            match instruction {
                Instruction::Cancel => self.replace(first.as_mut(), number, None),
                Instruction::Send(request, scope, span) => {
                    self.replace(first.as_mut(), number, Some(send(inner, request, scope, span)));
                    has_sent = true;
                }
            }
        }
        has_sent
    }

    fn replace(&mut self, mut first: Pin<&mut Option<InFlight<S>>>, number: usize, request: Option<InFlight<S>>) {
        if number == 0 {
            first.set(request);
            return;
        }
        if self.copies.len() < number {
            self.copies.resize_with(number, || None);
        }
        self.copies[number - 1] = request.map(Box::pin);
    }
}
