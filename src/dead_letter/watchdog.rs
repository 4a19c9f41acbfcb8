//! Notices a store that has stopped taking writes, so that calls do not each wait for it in turn.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

use crate::event::{EventKind, Reporter};
use crate::lease::{StoreFuture, within};
use crate::sync::Mutex;
use crate::time::Time;
use crate::{StoreError, StoreErrorKind};

/// A call that had less than this left to wait, or half of `store_timeout`, proves nothing of the store.
const SHORTEST_STALL: Duration = Duration::from_millis(500);

/// The store is *stuck* from when a call has waited in vain while no write succeeded, until a write succeeds.
pub(super) struct Watchdog {
    state: Mutex<State>,
    got_stuck: Notify,
    reporter: Reporter,
}

struct State {
    is_stuck: bool,
    writes_under_way: usize,
    last_success: Time,
}

impl Watchdog {
    pub(super) fn new(reporter: Reporter) -> Self {
        let state = State { is_stuck: false, writes_under_way: 0, last_success: Time::PAST };
        Self { state: Mutex::new(state), got_stuck: Notify::new(), reporter }
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.state.lock().is_stuck
    }

    /// Whether to start a write that a call can do without. A stuck store gets one at a time, to show when it is back.
    pub(super) fn allows_optional_write(&self) -> bool {
        let state = self.state.lock();
        !state.is_stuck || state.writes_under_way == 0
    }

    /// Runs `write`, and learns from its result.
    pub(super) async fn observe<T>(&self, write: StoreFuture<'_, T>) -> Result<T, StoreError> {
        let _under_way = UnderWay::new(self);
        let written = write.await?;
        let was_stuck = {
            let mut state = self.state.lock();
            state.last_success = Time::now();
            std::mem::take(&mut state.is_stuck)
        };
        if was_stuck {
            self.reporter.emit(EventKind::StoreRecovered {});
        }
        Ok(written)
    }

    /// Waits for `answer` for at most `limit`, and no longer once the store is stuck. `answer` is always polled once.
    pub(super) async fn wait<T>(
        &self,
        limit: Duration,
        store_timeout: Duration,
        answer: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let started = Time::now();
        let mut answer = pin!(answer);
        // Made before the flag is read, so that no notice falls between the two.
        let mut got_stuck = pin!(self.got_stuck.notified());
        let answer_unless_stuck = poll_fn(|cx| match answer.as_mut().poll(cx) {
            Poll::Ready(answer) => Poll::Ready(Ok(answer)),
            Poll::Pending if got_stuck.as_mut().poll(cx).is_ready() || self.is_stuck() => Poll::Ready(Err(stuck())),
            Poll::Pending => Poll::Pending,
        });
        let late = match within(limit, answer_unless_stuck).await {
            Ok(answer) => return answer,
            Err(late) => late,
        };
        let mut state = self.state.lock();
        // A store that is only slow has finished other calls' writes meanwhile.
        if state.last_success > started || limit < (store_timeout / 2).min(SHORTEST_STALL) {
            return Err(late);
        }
        state.is_stuck = true;
        drop(state);
        self.got_stuck.notify_waiters();
        Err(stuck())
    }
}

pub(super) fn stuck() -> StoreError {
    StoreError::new(StoreErrorKind::Timeout, "the store is stuck, so calls do not wait for it until a write succeeds")
}

struct UnderWay<'a>(&'a Watchdog);

impl<'a> UnderWay<'a> {
    fn new(watchdog: &'a Watchdog) -> Self {
        watchdog.state.lock().writes_under_way += 1;
        Self(watchdog)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.state.lock().writes_under_way -= 1;
    }
}
