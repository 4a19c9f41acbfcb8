//! One call's wait for a permit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Permit;
use super::permits::{Permits, Place};
use crate::error::NO_TIME_TO_WAIT;
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::time::Time;
use crate::time::alarm::Wait;
use crate::{Error, ErrorKind, Priority};

/// Yields a permit, or the refusal if none comes in time.
#[derive(Debug)]
pub(crate) struct Queued {
    permits: Arc<Permits>,
    /// Given up as soon as the wait ends, however long this is kept.
    place: Option<Place>,
    priority: Priority,
    wait: Wait,
    /// The setting that ends the wait.
    setting: &'static str,
}

impl Queued {
    pub(super) fn new(
        permits: Arc<Permits>,
        place: Place,
        priority: Priority,
        max_wait: Duration,
        deadline: Time,
    ) -> Box<Self> {
        let now = Time::now();
        let until = now.plus(max_wait).min(deadline);
        let setting = if until == deadline { NO_TIME_TO_WAIT } else { "bulkhead.max_wait" };
        Box::new(Self { permits, place: Some(place), priority, wait: Wait::new(now, until), setting })
    }

    fn refuse(&self, setting: &'static str) -> Error {
        self.permits.refuse(ErrorKind::BulkheadFull, setting, None)
    }
}

impl Future for Queued {
    type Output = Result<Permit, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let granted = self.place.as_mut().expect(POLLED_AGAIN).poll(cx);
        if granted.is_pending() {
            ready!(self.wait.poll(cx));
        }
        self.place = None;
        let waited = self.wait.finish().since(self.wait.started());
        // Calls that queued before the overload was seen are shed too, as their turns come.
        if self.permits.shortened_wait(self.priority).is_some_and(|longest| waited >= longest) {
            drop(granted);
            return Poll::Ready(Err(self.refuse("bulkhead.adaptive")));
        }
        match granted {
            Poll::Ready(Some(permit)) => Poll::Ready(Ok(permit)),
            Poll::Ready(None) => Poll::Ready(Err(self.refuse("bulkhead.max_queue"))),
            Poll::Pending => Poll::Ready(Err(self.refuse(self.setting))),
        }
    }
}
