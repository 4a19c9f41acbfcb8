//! A call's view of time.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::Time;
use super::alarm::wait_until;
use crate::context::deadline::Deadline;

/// The time, and a call's deadline. A pipeline does all its waiting through this, so that the peer is never blamed for
/// time that was spent on this side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallClock {
    /// The time when the call last waited for anything. Reading the real clock at each step would be too dear.
    pub(crate) now: Time,
    pub(crate) deadline: Deadline,
}

impl CallClock {
    /// Waits for `length`, or until the deadline if that is sooner.
    pub(crate) async fn wait(&mut self, length: Duration) {
        if !length.is_zero() {
            let until = self.now.plus(length).min(self.deadline.at);
            self.wait_for(wait_until(until)).await;
        }
    }

    /// Like `wait`, but it always lets other tasks run, so that retries without a delay cannot hog the thread.
    pub(crate) async fn back_off(&mut self, length: Duration) {
        if length.is_zero() {
            yield_once().await;
            self.now = Time::now();
        }
        self.wait(length).await;
    }

    /// Waits for one of our own queues. `queue` must end by the deadline.
    pub(crate) async fn wait_for<F: Future>(&mut self, queue: F) -> F::Output {
        let output = queue.await;
        let now = Time::now();
        self.deadline.book_wait(now.since(self.now));
        self.now = now;
        output
    }
}

/// Unlike Tokio's `yield_now`, this wakes the task at once, so a retry keeps its place among the tasks that are ready.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
