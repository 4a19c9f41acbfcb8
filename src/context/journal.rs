//! The outcome of each attempt of a call that may become a dead letter.
//!
//! A dead letter layer lends its journal to this thread while it makes and polls the call, and a retry inside it
//! writes down the failures that its caller would otherwise never see.

use std::sync::Arc;
use std::time::SystemTime;

use super::with_ambient;
use crate::sync::Mutex;
use crate::{Error, Verdict};

/// The attempts that a record remembers. Older ones make room.
const MAX_ATTEMPTS: usize = 50;
const MAX_OUTCOME_LENGTH: usize = 500;

/// Keeps the HTTP calls that a message's handler makes out of the message's own journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP requests.
    Http,
    /// Any other message.
    Other,
}

/// One attempt to deliver a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// When it ended.
    pub at: SystemTime,
    /// The status of its response, if it got one.
    pub status: Option<u16>,
    /// What came of it, in words.
    pub outcome: String,
    /// Whether it may have had its effect.
    pub may_have_run: bool,
}

impl Attempt {
    pub(crate) fn new(outcome: &str, may_have_run: bool) -> Self {
        let outcome = crate::text::truncated(outcome, MAX_OUTCOME_LENGTH).to_owned();
        Self { at: SystemTime::now(), status: None, outcome, may_have_run }
    }

    pub(crate) fn ended<Res>(result: &Result<Res, Error>, verdict: &Verdict) -> Self {
        let outcome = match (result, verdict.status) {
            (Err(error), _) => error.summary(),
            (Ok(_), Some(status)) => match verdict.undelivered {
                Some(reason) => format!("status {status}: {}", reason.explanation()),
                None => format!("status {status}"),
            },
            (Ok(_), None) => "the response was a failure".to_owned(),
        };
        Self { status: verdict.status, ..Self::new(&outcome, verdict.may_have_run()) }
    }
}

/// The attempts so far, and whether any of them, remembered or not, may have run.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) may_have_run: bool,
}

#[derive(Debug)]
pub struct Journal {
    protocol: Protocol,
    /// The queue that the call comes from, if it is a redrive.
    redriven_from: Option<Arc<str>>,
    history: Mutex<History>,
}

impl Journal {
    pub(crate) fn new(protocol: Protocol, redriven_from: Option<Arc<str>>, history: History) -> Arc<Self> {
        Arc::new(Self { protocol, redriven_from, history: Mutex::new(history) })
    }

    /// Runs `work` with this as the current journal.
    pub(crate) fn enter<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<Arc<Journal>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                with_ambient(|ambient| ambient.journal.replace(self.0.take()));
            }
        }

        let _restore = Restore(with_ambient(|ambient| ambient.journal.replace(Some(Arc::clone(self)))));
        work()
    }

    pub(crate) fn push(&self, attempt: Attempt) {
        let mut history = self.history.lock();
        history.may_have_run |= attempt.may_have_run;
        if history.attempts.len() >= MAX_ATTEMPTS {
            history.attempts.remove(0);
        }
        history.attempts.push(attempt);
    }

    /// Writes down how the whole call ended.
    pub(crate) fn close<Res>(&self, result: &Result<Res, Error>, verdict: &Verdict) {
        self.push(Attempt::ended(result, verdict));
        self.history.lock().may_have_run |= result.as_ref().is_err_and(Error::ran_earlier);
    }

    pub(crate) fn history(&self) -> History {
        self.history.lock().clone()
    }
}

/// The ambient journal, if it is one for `protocol`.
pub(crate) fn current(protocol: Protocol) -> Option<Arc<Journal>> {
    with_ambient(|ambient| ambient.journal.borrow().clone()).filter(|journal| journal.protocol == protocol)
}

/// The queue that the current call is being redriven from.
pub(crate) fn redriven_from(protocol: Protocol) -> Option<Arc<str>> {
    current(protocol)?.redriven_from.clone()
}
