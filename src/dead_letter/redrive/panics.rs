//! Runs a user's code so that a panic in it costs one record a redrive, and no more.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use crate::dead_letter::Letter;
use crate::dead_letter::queue::SharedQueue;
use crate::event::EventKind;

/// `None` if `work` panics. The panic hook has then printed its message.
pub(super) async fn catch<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))) {
        Ok(polled) => polled.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}

pub(super) fn report(queue: &SharedQueue, letter: &Letter, culprit: &'static str) {
    queue.reporter.emit(EventKind::RedrivePanicked { id: letter.id.clone(), culprit });
}
