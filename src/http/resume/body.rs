//! One unbroken body, read from as many responses as it takes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{sleep, timeout};

use super::representation::Representation;
use super::{Original, source};
use crate::event::EventKind;
use crate::http::{Body, Incoming, ResponseHead, hints, is_fallback};
use crate::middleware::BoxFuture;
use crate::time::Time;
use crate::{BoxError, random};

/// A response that brings less than this has made no progress to speak of.
const PROGRESS: u64 = 16 << 10;
/// It gives up after this many of those in a row, and waits twice as long after each.
const MAX_FRUITLESS: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// How long the server may be away, and the longest back-off between two requests to it meanwhile.
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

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
        self.download.representation.length().saturating_sub(self.offset)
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
        if fruitless > MAX_FRUITLESS {
            return None;
        }
        let time_left = self.ends.since(Time::now());
        let response = timeout(time_left, self.ask_until_answered(offset, fruitless)).await.ok()??;
        if !self.representation.continues(offset, response.head(), source(&response)) {
            return None;
        }
        self.original.count.fetch_add(1, Ordering::Relaxed);
        self.original.reporter.emit(EventKind::DownloadResumed { offset });
        Some(self.original.watch_for_stall(response.into_http().into_body()))
    }

    /// Asks for the rest until the server is there to answer. A call's own retries are over too soon for a restart.
    async fn ask_until_answered(&self, offset: u64, mut failures: u32) -> Option<Incoming> {
        let gives_up_at = Time::now().plus(LONGEST_ABSENCE).min(self.ends);
        let mut hint = None;
        loop {
            let delay = back_off(failures).max(hint.unwrap_or_default());
            if Time::now().plus(delay) >= gives_up_at {
                return None;
            }
            sleep(delay).await;
            let request = self.original.request_for_rest(&self.representation, offset, self.ends);
            hint = match (self.original.client)(request).await {
                Ok(response) if is_unavailable(ResponseHead::of(&response)) => hints::wait(response.headers(), None),
                Ok(response) => return Some(response.into()),
                Err(error) => error.retry_after(),
            };
            failures += 1;
        }
    }
}

fn back_off(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    let longest = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_DELAY);
    random::between(longest / 2, longest)
}

/// Whether `response` says only that the server cannot answer now, and nothing of the file.
fn is_unavailable(response: ResponseHead<'_>) -> bool {
    matches!(response.status.as_u16(), 408 | 429 | 500..) || is_fallback(response.headers)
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
