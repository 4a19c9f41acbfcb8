//! The client preset as a Tower service.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;
use tracing::instrument::Instrumented;
use tracing::{Instrument, Span};

use super::mailbox::{Instruction, Mailbox};
use super::pipeline;
use super::router::Router;
use crate::context::pipeline::{Pipeline, PipelineContext};
use crate::context::scope::{Scope, Timed};
use crate::http::{Incoming, request_id};
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::{Body, BoxError, Error};

/// An HTTP client under a [`ClientLayer`](super::ClientLayer).
///
/// It takes requests with any body, and calls the inner client with a [`Body`]. It is always ready: the inner client
/// is readied for each attempt, under the call's deadline.
#[derive(Clone)]
pub struct Client<S> {
    pub(super) inner: S,
    pub(super) router: Arc<Router>,
}

opaque_debug!(Client<S>);

impl<S> Client<S> {
    inner_accessors!();
}

impl<S, B, R> Service<Request<B>> for Client<S>
where
    S: Service<Request<Body>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ClientFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut context = PipelineContext::new(request_id(request.headers()));
        let mailbox = Arc::new(Mailbox::default());
        let mut pipeline = new_pipeline(&self.router, &mailbox, request.map(Body::new), &context);
        let mut inner = self.inner.clone();
        let first = context.start(|cx| {
            pipeline.start(cx);
            match mailbox.next_instruction()? {
                (_, Instruction::Send(request, scope, span)) => Some(send(&mut inner, request, scope, span)),
                (_, Instruction::Cancel) => None,
            }
        });
        ClientFuture { first, copies: Vec::new(), pipeline, mailbox, inner, context, body: PhantomData }
    }
}

/// Not generic, so that the pipeline is compiled once, in this crate.
fn new_pipeline(
    router: &Arc<Router>,
    mailbox: &Arc<Mailbox>,
    mut request: Request<Body>,
    context: &PipelineContext,
) -> Pipeline<Result<Response<Body>, Error>> {
    let router = Arc::clone(router);
    let mailbox = Arc::clone(mailbox);
    let started = context.started();
    Pipeline::new(
        async move { pipeline::run(&router, &*mailbox, &mut request, started).await.map(Incoming::into_http) },
    )
}

/// One request to the inner service, under its deadline and in its attempt's span.
type InFlight<S> = Instrumented<Timed<Dispatch<S, Request<Body>>>>;

#[inline]
fn send<S>(inner: &mut S, request: Request<Body>, mut scope: Scope, span: Span) -> InFlight<S>
where
    S: Service<Request<Body>, Error: Into<BoxError> + 'static> + Clone,
{
    let entered = scope.enter_without_timer();
    let sent = span.in_scope(|| Dispatch::shared(inner, request));
    drop(entered);
    Timed::new(scope, sent).instrument(span)
}

pin_project! {
    /// The future of a [`Client`].
    pub struct ClientFuture<S, R>
    where
        S: Service<Request<Body>, Response = Response<R>>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        R: http_body::Body,
        R: Send,
        R: 'static,
        R::Error: Into<BoxError>,
    {
        // The request of the mailbox's first slot, and those of the others. They are dropped before the pipeline, which
        // holds their permits.
        #[pin]
        first: Option<InFlight<S>>,
        copies: Vec<Option<Pin<Box<InFlight<S>>>>>,
        pipeline: Pipeline<Result<Response<Body>, Error>>,
        mailbox: Arc<Mailbox>,
        inner: S,
        #[pin]
        context: PipelineContext,
        body: PhantomData<fn() -> R>,
    }
}

opaque_debug!(ClientFuture<S, R> where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
);

impl<S, R> Future for ClientFuture<S, R>
where
    S: Service<Request<Body>, Response = Response<R>> + Clone,
    S::Error: Into<BoxError> + 'static,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut requests = Requests { first: this.first, copies: this.copies, mailbox: this.mailbox };
        let result = ready!(this.context.poll(cx, |cx| {
            loop {
                requests.post_answers(cx);
                let poll = this.pipeline.poll(cx);
                if poll.is_ready() || !requests.follow_instructions(this.inner) {
                    return poll;
                }
            }
        }));
        // A copy that lost is cancelled now, however long the caller keeps this future.
        requests.first.set(None);
        requests.copies.clear();
        Poll::Ready(result)
    }
}

/// The requests in flight, each under the number of its slot in the mailbox.
struct Requests<'a, S: Service<Request<Body>>> {
    first: Pin<&'a mut Option<InFlight<S>>>,
    copies: &'a mut Vec<Option<Pin<Box<InFlight<S>>>>>,
    mailbox: &'a Mailbox,
}

impl<S, R> Requests<'_, S>
where
    S: Service<Request<Body>, Response = Response<R>, Error: Into<BoxError> + 'static> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    /// Polls each request, and hands the pipeline the answers of those that have ended.
    #[inline]
    fn post_answers(&mut self, cx: &mut Context<'_>) {
        for number in 0..=self.copies.len() {
            let in_flight = match number {
                0 => self.first.as_mut().as_pin_mut(),
                _ => self.copies[number - 1].as_mut().map(Pin::as_mut),
            };
            if let Some(Poll::Ready(result)) = in_flight.map(|in_flight| in_flight.poll(cx)) {
                self.replace(number, None);
                self.mailbox.answer(number, result.map(|response| response.map(Body::new)));
            }
        }
    }

    /// Sends and cancels what the pipeline has asked for. Returns whether there is a new request to poll.
    #[inline]
    fn follow_instructions(&mut self, inner: &mut S) -> bool {
        let mut has_sent = false;
        while let Some((number, instruction)) = self.mailbox.next_instruction() {
            match instruction {
                Instruction::Cancel => self.replace(number, None),
                Instruction::Send(request, scope, span) => {
                    self.replace(number, Some(send(inner, request, scope, span)));
                    has_sent = true;
                }
            }
        }
        has_sent
    }

    #[inline]
    fn replace(&mut self, number: usize, request: Option<InFlight<S>>) {
        if number == 0 {
            self.first.set(request);
            return;
        }
        if self.copies.len() < number {
            self.copies.resize_with(number, || None);
        }
        self.copies[number - 1] = request.map(Box::pin);
    }
}
