//! Reads a response body within its attempt, so that one which is cut short can be retried.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use http_body::{Body as _, Frame, SizeHint};

use super::{Body, NextFrame, preceded_by};
use crate::http::grpc;
use crate::{BoxError, Error};

pub(crate) struct Buffering {
    response: Response<Body>,
    read: BytesMut,
    limit: usize,
}

impl Buffering {
    /// Whether the body can end within `limit`. Event streams and gRPC are meant to be read as they come.
    pub(crate) fn suits(response: &Response<Body>, limit: usize) -> bool {
        let (headers, body) = (response.headers(), response.body());
        let events = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        body.in_memory().is_none() && body.size_hint().lower() <= limit as u64 && !events && !grpc::is_grpc(headers)
    }

    pub(crate) fn new(response: Response<Body>, limit: usize) -> Self {
        Self { response, read: BytesMut::new(), limit }
    }

    /// Yields the response once its body has ended, or has proved larger than the limit.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<Body>, Error>> {
        let (trailers, rest) = loop {
            match ready!(self.response.body_mut().poll_next(cx)).transpose()?.map(Frame::into_data) {
                None => break (None, Body::empty()),
                Some(Err(trailers)) => break (trailers.into_trailers().ok(), Body::empty()),
                Some(Ok(data)) => self.read.extend_from_slice(&data),
            }
            if self.read.len() > self.limit {
                break (None, mem::take(self.response.body_mut()));
            }
        };
        let read = mem::take(&mut self.read).freeze();
        let whole = trailers.is_none() && rest.is_end_stream();
        let body = if whole { Body::from(read) } else { Body::streaming(Resumed { read, trailers, rest }) };
        Poll::Ready(Ok(mem::take(&mut self.response).map(|_| body)))
    }
}

/// What was read, and then the trailers or whatever was not.
struct Resumed {
    read: Bytes,
    trailers: Option<HeaderMap>,
    rest: Body,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.read)))));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(Frame::trailers(trailers)))),
            None => self.rest.poll_next(cx),
        }
    }

    fn size_hint(&self) -> SizeHint {
        // HTTP/1.1 can send trailers only after a body of unstated length.
        if self.trailers.is_some() { SizeHint::new() } else { preceded_by(self.read.len(), &self.rest.size_hint()) }
    }
}
