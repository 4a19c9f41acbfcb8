//! Records a streaming request body as it is sent, so that it can be sent again.
//!
//! Nothing is read ahead. Each attempt gets what was recorded so far, and then goes on reading the source. Only the
//! newest attempt may read: an older one that the transport still holds gets an error, never a short body.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};

use super::{Body, NextFrame, preceded_by};
use crate::BoxError;
use crate::sync::Mutex;

pub(crate) struct Recording(Arc<Mutex<State>>);

struct State {
    source: Body,
    ended: bool,
    /// `None` once an exact copy is impossible: the source failed, or went past the limit.
    copy: Option<Recorded>,
    limit: usize,
    /// The attempt that may read.
    reader: u32,
    reader_waker: Option<Waker>,
}

#[derive(Default)]
struct Recorded {
    /// Shared with the transport, so that a body of one chunk is never copied.
    first: Bytes,
    /// Copied, so that many small chunks cost no more than their bytes.
    rest: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Recording {
    pub(crate) fn new(source: Body, limit: usize) -> Self {
        let state =
            State { source, ended: false, copy: Some(Recorded::default()), limit, reader: 0, reader_waker: None };
        Self(Arc::new(Mutex::new(state)))
    }

    /// The body for an attempt, if it can be exact.
    pub(crate) fn replay(&self) -> Option<Body> {
        let mut state = self.0.lock();
        let copy = state.copy.as_mut()?;
        if !copy.rest.is_empty() {
            copy.first = [&*copy.first, &mem::take(&mut copy.rest)].concat().into();
        }
        let recorded = copy.first.clone();
        let trailers = copy.trailers.clone();
        state.reader += 1;
        let number = state.reader;
        let superseded = state.reader_waker.take();
        drop(state);
        superseded.into_iter().for_each(Waker::wake);
        Some(Body::streaming(Reader { state: Arc::clone(&self.0), number, recorded, trailers }))
    }
}

impl State {
    fn record(&mut self, frame: &Frame<Bytes>) {
        let Some(copy) = &mut self.copy else { return };
        match frame.data_ref() {
            Some(data) if copy.first.len() + copy.rest.len() + data.len() > self.limit => self.copy = None,
            Some(data) if copy.first.is_empty() => copy.first = data.clone(),
            Some(data) => copy.rest.extend_from_slice(data),
            None => copy.trailers = frame.trailers_ref().cloned(),
        }
    }
}

struct Reader {
    state: Arc<Mutex<State>>,
    number: u32,
    recorded: Bytes,
    trailers: Option<HeaderMap>,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        let mut state = this.state.lock();
        if state.reader != this.number {
            return Poll::Ready(Some(Err("a later attempt has taken over the request body".into())));
        }
        if !this.recorded.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut this.recorded)))));
        }
        if state.ended {
            return Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
        }
        let poll = state.source.poll_next(cx);
        match &poll {
            Poll::Pending => state.reader_waker = Some(cx.waker().clone()),
            Poll::Ready(None) => state.ended = true,
            Poll::Ready(Some(Err(_))) => state.copy = None,
            Poll::Ready(Some(Ok(frame))) => {
                state.record(frame);
                state.ended = frame.is_trailers();
            }
        }
        poll
    }

    fn is_end_stream(&self) -> bool {
        let state = self.state.lock();
        let caught_up = state.reader == self.number && self.recorded.is_empty() && self.trailers.is_none();
        caught_up && (state.ended || state.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let state = self.state.lock();
        // What the source has left says nothing of a reader that was cut off, and could make its body look whole.
        if state.reader != self.number {
            SizeHint::new()
        } else {
            preceded_by(self.recorded.len(), &state.source.size_hint())
        }
    }
}
