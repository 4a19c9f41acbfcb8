//! The server preset as a Tower service.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::pipeline::{self, HAS_ENDED, Stage, StageProjection};
use super::policy::ServerPolicy;
use crate::context::call::Call;
use crate::event::CallMeter;
use crate::http::server::respond;
use crate::http::{FromBody, Rules, grpc, request_id};
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::middleware::macros::{inner_accessors, opaque_debug};
use crate::time::alarm::Alarm;
use crate::{Body, BoxError};

/// A handler or router under a [`ServerLayer`](super::ServerLayer).
///
/// It is always ready: the inner service is readied once a request is admitted, under its deadline.
#[derive(Clone)]
pub struct Server<S> {
    pub(super) inner: S,
    pub(super) policy: Arc<ServerPolicy>,
}

opaque_debug!(Server<S>);

impl<S> Server<S> {
    inner_accessors!();
}

impl<S, B, R> Service<Request<B>> for Server<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ServerFuture<S, B, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut call = Call::inbound(request_id(request.headers()));
        let arrived = call.started;
        let policy = &self.policy;
        let rules = policy.http.load();
        let meter = Some(CallMeter::start(&policy.reporter, || rules.route_key(&request)));
        let is_grpc = grpc::is_grpc(request.headers());
        let current = call.make_current();
        let stage = pipeline::start(policy, &rules, &mut self.inner, request, arrived);
        drop(current);
        ServerFuture { stage, alarm: Alarm::default(), call, rules, meter, is_grpc, body: PhantomData }
    }
}

pin_project! {
    /// The future of a [`Server`].
    pub struct ServerFuture<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>>,
        S: Clone,
        S: Send,
        S: 'static,
        S::Future: Send,
        B: FromBody,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        R: http_body::Body,
        R: Send,
        R: 'static,
        R::Error: Into<BoxError>,
    {
        #[pin]
        stage: Stage<S, B>,
        #[pin]
        alarm: Alarm,
        call: Call,
        rules: Arc<Rules>,
        meter: Option<CallMeter>,
        is_grpc: bool,
        body: PhantomData<fn() -> R>,
    }
}

opaque_debug!(ServerFuture<S, B, R> where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError> + 'static, Future: Send> + Clone + Send + 'static,
    B: FromBody,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
);

impl<S, B, R> Future for ServerFuture<S, B, R>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    B: FromBody,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Result<Response<Body>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let _current = this.call.make_current();
        let mut ended = None;
        match this.stage.as_mut().project() {
            StageProjection::Handling { handling } => {
                ready!(handling.poll(this.rules, this.alarm.as_mut(), &mut ended, cx))
            }
            StageProjection::Boxed { pipeline, scope } => {
                ended = Some(ready!(scope.as_mut().poll(cx, |cx| pipeline.poll(cx))));
            }
            StageProjection::Ended { refusal } => ended = Some(Err(refusal.take().expect(POLLED_AGAIN))),
        }
        // A handler that has timed out is cancelled now, however long the caller keeps this future.
        this.stage.set(Stage::Ended { refusal: None });
        this.alarm.set(Alarm::default());
        let meter = this.meter.take().expect(POLLED_AGAIN);
        let result = ended.as_mut().expect(HAS_ENDED);
        respond(this.rules, result, *this.is_grpc, meter);
        let Some(Ok(response)) = ended else { unreachable!("every result becomes a response") };
        Poll::Ready(Ok(response))
    }
}
