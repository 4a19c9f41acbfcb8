//! Fetching a token once for all the calls that need it.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::watch;

use super::{Credential, CredentialSnapshot};
use crate::event::{EventKind, Reporter};
use crate::time::{Time, pretty};
use crate::{BoxError, Cause, Error, ErrorKind};

/// After a fetch that failed, or whose token was no better, the next waits this long. Otherwise a path that always answers
/// 401 would cost the issuer a token for each call.
const COOL_DOWN: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The tokens that this task is fetching.
    static RENEWING: Arc<Tokens>;
}

/// Whether the current task is `credential`'s own function. Its calls go without the token, or they would wait for themselves.
pub(crate) fn is_renewing(credential: &Credential) -> bool {
    RENEWING.try_with(|tokens| Arc::ptr_eq(tokens, &credential.tokens)).unwrap_or(false)
}

/// Which token a request carried, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u32);

#[derive(Default)]
pub(crate) struct Tokens(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// It is kept when a renewal fails, since the 401 may have been about one path only.
    token: Option<HeaderValue>,
    generation: Generation,
    is_fetching: bool,
    /// The fetches that have ended, in whatever way.
    fetches: u64,
    /// Why the last one failed.
    failure: Option<Arc<dyn StdError + Send + Sync>>,
    cools_down_until: Option<Time>,
}

impl State {
    fn error(&self) -> Option<Error> {
        let cause = Arc::clone(self.failure.as_ref()?);
        Some(Error::refusal(ErrorKind::Credential, "credential", None).caused_by(Box::new(cause)))
    }
}

impl Credential {
    /// The token, unless there is none or a better one is about to come.
    pub(crate) fn current(&self) -> Option<(HeaderValue, Generation)> {
        let state = self.tokens.0.borrow();
        // An issuer that has failed once may well hang again, and must not hold up calls that would succeed.
        let is_worth_waiting = state.is_fetching && state.failure.is_none();
        state.token.clone().filter(|_| !is_worth_waiting).map(|token| (token, state.generation))
    }

    /// Waits for the first token, or for the end of the renewal that is under way.
    pub(crate) async fn ready(&self, reporter: &Reporter) -> Result<(), Error> {
        self.renew(Generation::default(), reporter);
        self.fetch_ends().await;
        let state = self.tokens.0.borrow();
        state.error().filter(|_| state.token.is_none()).map_or(Ok(()), Err)
    }

    /// Starts a fetch, unless `rejected` has been replaced already, one is under way, or it is too soon.
    pub(crate) fn renew(&self, rejected: Generation, reporter: &Reporter) {
        let now = Time::now();
        let starts = self.tokens.0.send_if_modified(|state| {
            let is_too_soon = state.cools_down_until.is_some_and(|until| now < until);
            let starts = state.generation == rejected && !state.is_fetching && !is_too_soon;
            state.is_fetching |= starts;
            starts
        });
        if starts {
            let fetching = Fetching { tokens: Arc::clone(&self.tokens), reporter: reporter.clone(), result: None };
            // A task of its own, so that a refresh token which works only once is not lost when a caller leaves.
            tokio::spawn(RENEWING.scope(Arc::clone(&self.tokens), self.clone().fetch_into(fetching)));
        }
    }

    /// Waits for what `renew` has begun. Returns whether there is a newer token than `rejected`.
    pub(crate) async fn replacement(&self, rejected: Generation) -> Result<bool, Error> {
        if self.tokens.0.borrow().generation == rejected {
            self.fetch_ends().await;
        }
        let state = self.tokens.0.borrow();
        if state.generation != rejected {
            return Ok(true);
        }
        state.error().map_or(Ok(false), Err)
    }

    /// Notes that a new token was rejected as the old one had been.
    pub(crate) fn cool_down(&self, now: Time) {
        self.tokens.0.send_modify(|state| state.cools_down_until = Some(now.plus(COOL_DOWN)));
    }

    pub(crate) fn snapshot(&self) -> CredentialSnapshot {
        let state = self.tokens.0.borrow();
        CredentialSnapshot {
            origins: self.origins.iter().map(|origin| origin.key().as_str().to_owned()).collect(),
            fetched: state.generation.0.into(),
            failing: state.failure.is_some(),
        }
    }

    async fn fetch_ends(&self) {
        let mut changes = self.tokens.0.subscribe();
        let fetches = changes.borrow().fetches;
        // It cannot fail, since `self` holds the sender.
        drop(changes.wait_for(|state| !state.is_fetching || state.fetches != fetches).await);
    }

    async fn fetch_into(self, mut fetching: Fetching) {
        let too_slow = |_| {
            let message = format!("it took longer than {}", pretty(self.timeout));
            Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
        };
        fetching.result = Some(tokio::time::timeout(self.timeout, (self.fetch)()).await.unwrap_or_else(too_slow));
    }
}

/// Publishes the result when it is dropped, so that the waiting calls are woken even if the function panics.
struct Fetching {
    tokens: Arc<Tokens>,
    reporter: Reporter,
    result: Option<Result<HeaderValue, BoxError>>,
}

impl Drop for Fetching {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or_else(|| Err("its function panicked or was cancelled".into()));
        let event = match &result {
            Ok(_) => EventKind::CredentialRenewed {},
            Err(error) => EventKind::CredentialFailed { cause: Cause::of(&**error).unwrap_or(Cause::Other) },
        };
        self.tokens.0.send_modify(|state| {
            state.is_fetching = false;
            state.fetches += 1;
            match result {
                Ok(token) => {
                    state.token = Some(token);
                    state.generation.0 = state.generation.0.wrapping_add(1);
                    state.failure = None;
                }
                Err(error) => {
                    state.failure = Some(error.into());
                    state.cools_down_until = Some(Time::now().plus(COOL_DOWN));
                }
            }
        });
        self.reporter.emit(event);
    }
}
