//! What became of the caller's own request body, so that the peer is not blamed for it.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, Request};

use super::{Body, Kind, NextFrame, forward_size};
use crate::BoxError;
use crate::context::deadline;
use crate::http::SavedRequest;
use crate::sync::Mutex;
use crate::time::Time;

/// A body in memory is handed to the transport in pieces of this size, if it has more than a few of them.
const PIECE: usize = 64 << 10;

/// The progress of a request's body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upload(Arc<Mutex<Progress>>);

#[derive(Debug, Default)]
struct Progress {
    stalled_since: Option<Time>,
    stalled_before: Duration,
    failed: bool,
    /// When the transport last took a piece.
    last_taken: Option<Time>,
}

impl Upload {
    /// The progress of the body of a copy of `request`, unless that is so small that it is sent at once.
    #[inline]
    pub(crate) fn of_copy(request: &SavedRequest) -> Option<Self> {
        match request.body_in_memory() {
            None => request.head().extensions().get().cloned(),
            Some(bytes) => (bytes.len() > 4 * PIECE).then(Self::default),
        }
    }

    /// Has a `body` that is in memory report its progress here. One that streams does so already.
    pub(crate) fn follow(self, body: &mut Body) {
        if let Some(bytes) = body.in_memory().cloned() {
            *body = Body(Kind::InPieces(Box::new(Pieces { bytes, upload: self })));
        }
    }

    /// Like [`watch_upload`], for a body that has been taken out of the request with `extensions`.
    pub(crate) fn watch(body: &mut Body, extensions: &mut Extensions) {
        if body.in_memory().is_none() {
            let upload = Self::default();
            extensions.insert(upload.clone());
            *body = Body::streaming(Watched { body: mem::take(body), upload });
        }
    }

    pub(crate) fn last_progress(&self) -> Time {
        self.0.lock().last_taken.unwrap_or(Time::PAST)
    }
}

/// A body in memory that shows how far the transport has got with it.
pub(super) struct Pieces {
    pub(super) bytes: Bytes,
    upload: Upload,
}

impl Pieces {
    pub(super) fn take(&mut self) -> Bytes {
        self.upload.0.lock().last_taken = Some(Time::now());
        self.bytes.split_to(PIECE.min(self.bytes.len()))
    }
}

impl Progress {
    fn stalled(&self, now: Time) -> Duration {
        self.stalled_before + self.stalled_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    /// Returns the length of the stall that has ended.
    fn resume(&mut self) -> Duration {
        let stall = self.stalled_since.take().map_or(Duration::ZERO, |since| Time::now().since(since));
        self.stalled_before += stall;
        stall
    }
}

/// Starts to watch the body of `request`, unless it is in memory and so can neither stall nor fail.
#[inline]
pub(crate) fn watch_upload(request: &mut Request<Body>) {
    if request.body().in_memory().is_none() {
        let mut body = mem::take(request.body_mut());
        Upload::watch(&mut body, request.extensions_mut());
        *request.body_mut() = body;
    }
}

/// A watched upload, as it stood when an attempt began.
pub(crate) struct UploadMark {
    upload: Upload,
    at: Time,
    stalled: Duration,
}

impl UploadMark {
    #[inline]
    pub(crate) fn of(extensions: &Extensions) -> Option<Self> {
        let upload = extensions.get::<Upload>()?.clone();
        let at = Time::now();
        let stalled = upload.0.lock().stalled(at);
        Some(Self { upload, at, stalled })
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.upload.0.lock().failed
    }

    /// Whether most of the attempt went on waiting for the body.
    pub(crate) fn took_most_of_the_time(&self) -> bool {
        let now = Time::now();
        self.upload.0.lock().stalled(now).saturating_sub(self.stalled) > now.since(self.at) / 2
    }
}

struct Watched {
    body: Body,
    upload: Upload,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let poll = self.body.poll_next(cx);
        let mut progress = self.upload.0.lock();
        match &poll {
            Poll::Pending => progress.stalled_since = progress.stalled_since.or_else(|| Some(Time::now())),
            Poll::Ready(frame) => {
                // Nor is a later call by the handler to blame if it finds little of the deadline left.
                deadline::book_wait(progress.resume());
                progress.last_taken = Some(Time::now());
                progress.failed |= matches!(frame, Some(Err(_)));
            }
        }
        poll
    }

    forward_size!();
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.upload.0.lock().resume();
    }
}
