//! Connects the search for a limit to the calls and their permits.

use std::sync::Arc;

use super::BulkheadSettings;
use super::permits::Permits;
use super::round::{Ending, Reading, Round};
use super::search::Search;
use crate::time::Time;
use crate::{Error, ErrorKind};

/// A limit that is found by measuring. It is kept under the lock of the queue that it limits.
#[derive(Debug)]
pub(super) struct Adaptive {
    pub(super) search: Search,
    round: Round,
}

impl Adaptive {
    /// The state that `settings` call for. What was learnt `before` is kept.
    pub(super) fn configured(
        before: Option<Box<Self>>,
        settings: &BulkheadSettings,
        running: u32,
    ) -> Option<Box<Self>> {
        (settings.enabled && settings.adaptive).then(|| {
            let fresh = || Box::new(Self { search: Search::new(running), round: Round::new(Time::now(), running) });
            let mut adaptive = before.unwrap_or_else(fresh);
            adaptive.search.set_ceiling(settings.max_concurrent);
            adaptive
        })
    }

    pub(super) fn starting_at(limit: u32, now: Time) -> Self {
        Self { search: Search::starting_at(limit.into()), round: Round::new(now, 0) }
    }

    pub(super) fn limit(&self) -> u32 {
        self.search.limit()
    }

    /// `running` includes the new call.
    pub(super) fn call_started(&mut self, now: Time, running: u32) {
        self.round.call_started(now, running);
    }

    /// Returns the reading that this call completed, if it completed one. The limit has learnt from it already.
    pub(super) fn call_ended(&mut self, now: Time, running: u32, ending: Ending) -> Option<Reading> {
        if running > self.limit() {
            // Until the calls above a lowered limit have ended, it is the old limit that would be measured.
            self.restart_round(now, running);
            return None;
        }
        self.measure(now, running, ending)
    }

    /// Like `call_ended`, for an owner that lets some calls run above the limit on purpose.
    pub(super) fn measure(&mut self, now: Time, running: u32, ending: Ending) -> Option<Reading> {
        let reading = self.round.call_ended(now, running, ending)?;
        self.search.learn(reading);
        Some(reading)
    }

    pub(super) fn restart_round(&mut self, now: Time, running: u32) {
        self.round = Round::new(now, running);
    }
}

/// Reports one call to the search. Drop it after the call's permit.
#[derive(Debug)]
pub(crate) struct Observer {
    permits: Arc<Permits>,
    ending: Ending,
}

impl Observer {
    /// For a call that has just been given its permit. `None` unless the bulkhead is adaptive.
    #[inline]
    pub(crate) fn start(permits: &Arc<Permits>) -> Option<Self> {
        permits.is_adaptive().then(|| Self::new(permits))
    }

    #[inline(never)]
    fn new(permits: &Arc<Permits>) -> Self {
        permits.adapt(|adaptive, running| adaptive.call_started(Time::now(), running));
        // A timeout outside the bulkhead drops the call, and so does a caller that has waited too long.
        Self { permits: Arc::clone(permits), ending: Ending::Timeout }
    }

    /// `Ok(false)` is a response that reports an error.
    pub(crate) fn finish(mut self, answered: Result<bool, &Error>) {
        self.ending = match answered {
            Ok(true) => Ending::Answer,
            Err(error) if error.kind() == ErrorKind::Timeout => Ending::Timeout,
            Ok(false) | Err(_) => Ending::Error,
        };
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.permits.adapt(|adaptive, running| _ = adaptive.call_ended(Time::now(), running, self.ending));
    }
}
