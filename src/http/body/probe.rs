//! Whether a connection has begun to read a request's body, which tells what an HTTP/2 GOAWAY means for that request.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Context;

use http_body::Body as _;
use tokio::task;

use super::{Body, Kind, NextFrame};
use crate::Error;

/// Watches the body of one attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Probe {
    was_taken: Arc<AtomicBool>,
}

impl Probe {
    /// Starts to watch `body`. It must be called in the task that sends the request.
    pub(crate) fn attach(self, body: &mut Body) {
        let probed = Probed { body: mem::take(body), unread: Some((self.was_taken, task::try_id())) };
        *body = Body(Kind::Probed(Box::new(probed)));
    }

    /// Notes what it has seen on the error that the attempt ended with.
    pub(crate) fn report_to(&self, error: &mut Error) {
        error.observed_mut().body_was_taken = self.was_taken.load(Ordering::Acquire);
    }
}

pub(super) struct Probed {
    pub(super) body: Body,
    /// Until it is first read, the probe's flag and the task that sends the request.
    unread: Option<(Arc<AtomicBool>, Option<task::Id>)>,
}

impl Probed {
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> NextFrame {
        if let Some((was_taken, sender)) = self.unread.take() {
            // A connection has a task of its own. In the sender's, it is middleware that reads the body.
            was_taken.store(task::try_id() != sender, Ordering::Release);
        }
        self.body.poll_next(cx)
    }

    /// An empty body denies its end until it has been read, or hyper would never read it.
    pub(super) fn is_end_stream(&self) -> bool {
        self.unread.is_none() && self.body.is_end_stream()
    }
}
