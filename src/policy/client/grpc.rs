//! [`ClientLayer`] under a generated tonic client.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use pin_project_lite::pin_project;
use tonic::Status;
use tower_layer::Layer;
use tower_service::Service;

use super::{Client, ClientFuture, ClientLayer};
use crate::http::forward_size;
use crate::middleware::macros::opaque_debug;
use crate::{Body, BoxError, Error};

type TonicBody = tonic::body::Body;

impl ClientLayer {
    /// Wraps a tonic `Channel`, for a generated client's `new`.
    ///
    /// ```
    /// use tonic_health::pb::health_client::HealthClient;
    ///
    /// # #[tokio::main] async fn main() {
    /// let channel = tonic::transport::Channel::from_static("http://localhost:50051").connect_lazy();
    /// let client = HealthClient::new(seawall::ClientLayer::default().grpc(channel));
    /// # }
    /// ```
    ///
    /// Every gRPC call is a POST, so `UNAVAILABLE` is retried only for methods that are listed in
    /// `retry.repeatable_paths` or marked with [`CallOptions`](crate::CallOptions), and for calls that certainly did
    /// not run.
    ///
    /// A channel does not show its address, so the channels under one policy share one breaker. Give each upstream a
    /// policy of its own, or build the client with `with_origin`.
    pub fn grpc<S>(&self, channel: S) -> GrpcClient<S> {
        GrpcClient(self.layer(Channel(channel)))
    }
}

/// A tonic channel under a [`ClientLayer`]. Made by [`ClientLayer::grpc`].
///
/// A refusal reaches the caller as `UNAVAILABLE` and a timeout as `DEADLINE_EXCEEDED`, and [`Error::find`] gets the
/// details out of the `Status`.
#[derive(Clone)]
pub struct GrpcClient<S>(Client<Channel<S>>);

opaque_debug!(GrpcClient<S>);

impl<S> Service<Request<TonicBody>> for GrpcClient<S>
where
    S: Service<Request<TonicBody>, Response = Response<TonicBody>> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Response = Response<TonicBody>;
    type Error = Status;
    type Future = GrpcFuture<S>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<TonicBody>) -> Self::Future {
        GrpcFuture { inner: self.0.call(request) }
    }
}

pin_project! {
    /// The future of a [`GrpcClient`].
    pub struct GrpcFuture<S>
    where
        S: Service<Request<TonicBody>, Response = Response<TonicBody>>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
    {
        #[pin]
        inner: ClientFuture<Channel<S>, TonicBody>,
    }
}

opaque_debug!(GrpcFuture<S> where
    S: Service<Request<TonicBody>, Response = Response<TonicBody>, Error: Into<BoxError> + 'static> + Clone,
);

impl<S> Future for GrpcFuture<S>
where
    S: Service<Request<TonicBody>, Response = Response<TonicBody>> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    type Output = Result<Response<TonicBody>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let poll = self.project().inner.poll(cx);
        poll.map_ok(|response| response.map(|body| TonicBody::new(WithStatus { body }))).map_err(Status::from)
    }
}

/// A channel takes only tonic's own body type.
#[derive(Clone)]
struct Channel<S>(S);

impl<S: Service<Request<TonicBody>>> Service<Request<Body>> for Channel<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        self.0.call(request.map(TonicBody::new))
    }
}

/// Turns our body timeouts into a `Status`, since tonic reads any other error as `UNKNOWN`.
struct WithStatus {
    body: Body,
}

impl http_body::Body for WithStatus {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let to_status =
            |error: BoxError| error.downcast::<Error>().map_or_else(|other| other, |ours| Status::from(*ours).into());
        Pin::new(&mut self.body).poll_frame(cx).map_err(to_status)
    }

    forward_size!();
}
