//! One unbroken body, read from as many responses as it takes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::Original;
use super::representation::Representation;
use crate::event::EventKind;
use crate::http::{Body, Incoming};
use crate::middleware::BoxFuture;
use crate::time::Time;
use crate::time::alarm::wait_until;
use crate::{BoxError, random};

/// A response that brings less than this has made no progress to speak of.
const PROGRESS: u64 = 16 << 10;
/// It gives up after this many of those in a row, and waits twice as long after each.
const MAX_FRUITLESS: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Resuming {
    stage: Stage,
    download: Arc<Download>,
    /// The bytes that the reader has had, and had when the current response began.
    offset: u64,
    piece_began: u64,
    fruitless: u32,
}

struct Download {
    original: Box<Original>,
    representation: Representation,
    /// The limit on the whole body, which resuming must not get round.
    ends: Time,
}

enum Stage {
    Reading(Body),
    /// The reader gets `error` if the rest cannot be had.
    Asking {
        rest: BoxFuture<'static, Option<Body>>,
        error: Option<BoxError>,
    },
}

impl Resuming {
    pub(super) fn new(body: Body, original: Box<Original>, representation: Representation, ends: Time) -> Self {
        let stage = Stage::Reading(original.watch_for_stall(body));
        let download = Arc::new(Download { original, representation, ends });
        Self { stage, download, offset: 0, piece_began: 0, fruitless: 0 }
    }

    fn remaining(&self) -> u64 {
        self.download.representation.length.saturating_sub(self.offset)
    }

    /// Drops the broken body, with its connection and permit, and asks for the rest.
    fn ask_for_rest(&mut self, error: BoxError) {
        self.fruitless = if self.offset - self.piece_began < PROGRESS { self.fruitless + 1 } else { 0 };
        self.piece_began = self.offset;
        let rest = Arc::clone(&self.download).fetch_rest(self.offset, self.fruitless);
        self.stage = Stage::Asking { rest: Box::pin(rest), error: Some(error) };
    }
}

impl Download {
    async fn fetch_rest(self: Arc<Self>, offset: u64, fruitless: u32) -> Option<Body> {
        let Self { original, representation, ends } = &*self;
        if fruitless > MAX_FRUITLESS || Time::now() >= *ends {
            return None;
        }
        if fruitless > 0 {
            let delay = FIRST_DELAY * 2_u32.pow(fruitless - 1);
            wait_until(Time::now().plus(random::between(delay / 2, delay)).min(*ends)).await;
        }
        let asking = (original.client)(original.request_for_rest(representation, offset, *ends));
        let answer = tokio::time::timeout(ends.since(Time::now()), asking).await;
        let response = Incoming::from(answer.ok()?.ok()?);
        if !representation.continues(offset, response.head(), response.final_url()) {
            return None;
        }
        original.count.fetch_add(1, Ordering::Relaxed);
        original.reporter.emit(EventKind::DownloadResumed { offset });
        Some(original.watch_for_stall(response.into_http().into_body()))
    }
}

impl http_body::Body for Resuming {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            match &mut self.stage {
                Stage::Reading(body) => match ready!(Pin::new(body).poll_frame(cx)) {
                    Some(Ok(frame)) => {
                        self.offset += frame.data_ref().map_or(0, Bytes::len) as u64;
                        return Poll::Ready(Some(Ok(frame)));
                    }
                    end if self.remaining() == 0 => return Poll::Ready(end),
                    Some(Err(error)) => self.ask_for_rest(error),
                    None => self.ask_for_rest("the body ended before its declared length".into()),
                },
                Stage::Asking { error: None, .. } => return Poll::Ready(None),
                Stage::Asking { rest, error } => match ready!(rest.as_mut().poll(cx)) {
                    Some(body) => self.stage = Stage::Reading(body),
                    None => return Poll::Ready(error.take().map(Err)),
                },
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.stage, Stage::Reading(body) if self.remaining() == 0 && body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining())
    }
}
