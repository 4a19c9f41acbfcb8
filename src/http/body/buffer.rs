//! Reads a body into memory, up to a limit, and can still pass on all of it.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body::{Body as _, Frame, SizeHint};

use super::{Body, NextFrame, preceded_by};
use crate::BoxError;

pub(crate) struct Buffering {
    body: Body,
    read: BytesMut,
    limit: usize,
}

/// What was read of a body, and whatever was not.
pub(crate) struct Buffered {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
    /// Why the body is not all here.
    pub(crate) shortfall: Option<Shortfall>,
    rest: Body,
}

pub(crate) enum Shortfall {
    TooLarge,
    TooSlow,
    Failed(BoxError),
}

/// Event streams are meant to be read as they come.
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

impl Buffering {
    pub(crate) fn new(body: Body, limit: usize) -> Self {
        Self { body, read: BytesMut::new(), limit }
    }

    /// Reads for at most `patience`.
    pub(crate) async fn within(mut self, patience: Duration) -> Buffered {
        let read = tokio::time::timeout(patience, poll_fn(|cx| self.poll(cx))).await;
        read.unwrap_or_else(|_| self.finish(None, Some(Shortfall::TooSlow)))
    }

    /// Yields once the body has ended, has failed, or has proved larger than the limit.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Buffered> {
        if let Some(data) = self.body.in_memory().filter(|data| data.len() <= self.limit) {
            return Poll::Ready(Buffered { data: data.clone(), trailers: None, shortfall: None, rest: Body::empty() });
        }
        while self.body.size_hint().lower().saturating_add(self.read.len() as u64) <= self.limit as u64 {
            match ready!(self.body.poll_next(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.read.extend_from_slice(&data),
                Some(Ok(Err(trailers))) => return Poll::Ready(self.finish(trailers.into_trailers().ok(), None)),
                Some(Err(error)) => return Poll::Ready(self.finish(None, Some(Shortfall::Failed(error)))),
                None => return Poll::Ready(self.finish(None, None)),
            }
        }
        Poll::Ready(self.finish(None, Some(Shortfall::TooLarge)))
    }

    fn finish(&mut self, trailers: Option<HeaderMap>, shortfall: Option<Shortfall>) -> Buffered {
        let rest = if shortfall.is_some() { mem::take(&mut self.body) } else { Body::empty() };
        Buffered { data: mem::take(&mut self.read).freeze(), trailers, shortfall, rest }
    }
}

impl Buffered {
    /// The same frames as the body would have yielded.
    pub(crate) fn into_body(self) -> Body {
        match self.shortfall {
            None => Body::whole(self.data, self.trailers),
            Some(Shortfall::TooLarge | Shortfall::TooSlow) if self.data.is_empty() => self.rest,
            Some(_) => Body::streaming(self),
        }
    }
}

impl Body {
    pub(crate) fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        match trailers {
            None => data.into(),
            trailers => Self::streaming(Buffered { data, trailers, shortfall: None, rest: Self::empty() }),
        }
    }
}

impl http_body::Body for Buffered {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.data)))));
        }
        match (self.trailers.take(), self.shortfall.take()) {
            (Some(trailers), _) => Poll::Ready(Some(Ok(Frame::trailers(trailers)))),
            (_, Some(Shortfall::Failed(error))) => Poll::Ready(Some(Err(error))),
            _ => self.rest.poll_next(cx),
        }
    }

    fn size_hint(&self) -> SizeHint {
        // HTTP/1.1 can send trailers only after a body of unstated length, and one that failed must not look whole.
        if self.trailers.is_some() || matches!(self.shortfall, Some(Shortfall::Failed(_))) {
            return SizeHint::new();
        }
        preceded_by(self.data.len(), &self.rest.size_hint())
    }
}
