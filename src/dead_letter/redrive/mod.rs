//! Sends dead letters again.

mod delivery;
mod pass;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tower_service::Service;

use self::pass::Pass;
use super::queue::SharedQueue;
use super::{Filter, Letter, Unpack};
use crate::classify::judge;
use crate::context::journal::{Journal, Protocol};
use crate::middleware::BoxFuture;
use crate::middleware::dispatch::Dispatch;
use crate::middleware::macros::opaque_debug;
use crate::random;
use crate::{BoxError, Classify, Error, Rate, StoreError, Verdict};

type Sender<Req> = dyn Fn(Req, Arc<Journal>) -> BoxFuture<'static, Sent> + Send + Sync;
type Hook<Req> = dyn Fn(&Letter, Req) -> BoxFuture<'static, Result<Req, BoxError>> + Send + Sync;
type Observer = dyn Fn(&Letter, Fate) + Send + Sync;

struct Sent {
    verdict: Verdict,
    /// No attempt reached the inner service.
    refused: bool,
}

/// Sends the records of one queue again, oldest first. Made by a dead letter layer's or a client policy's `redrive`.
///
/// Delivery is at least once: a record is leased, sent, and removed only after a success. It keeps its id and its
/// idempotency key. A failure holds up only the records with the same ordering key, and a refusal or a wait hint only
/// those for the same origin. Any number of processes may redrive one queue.
#[must_use = "nothing is sent until `run` or `spawn`"]
pub struct Redrive<Req> {
    desk: Arc<SharedQueue>,
    protocol: Protocol,
    unpack: fn(&Letter) -> Result<Req, BoxError>,
    hooks: Vec<Arc<Hook<Req>>>,
    send: Arc<Sender<Req>>,
    observer: Option<Arc<Observer>>,
    options: Options,
}

#[derive(Clone, Debug)]
struct Options {
    filter: Filter,
    rate: Option<Rate>,
    concurrency: usize,
    force: bool,
    dry_run: bool,
    interval: Duration,
}

opaque_debug!(Redrive<Req>);

impl<Req> Clone for Redrive<Req> {
    fn clone(&self) -> Self {
        let Self { desk, hooks, send, observer, options, .. } = self;
        let (hooks, observer, options) = (hooks.clone(), observer.clone(), options.clone());
        Self { desk: Arc::clone(desk), hooks, send: Arc::clone(send), observer, options, ..*self }
    }
}

impl<Req: Send + 'static> Redrive<Req> {
    pub(super) fn new<P, S, C>(desk: Arc<SharedQueue>, service: S, classifier: Arc<C>) -> Self
    where
        P: Unpack<Request = Req>,
        S: Service<Req, Future: Send> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError> + 'static,
        C: Classify<Req, S::Response, Note: Send> + Send + Sync + 'static,
    {
        let send = move |request, journal: Arc<Journal>| -> BoxFuture<'static, Sent> {
            let (classifier, note) = (Arc::clone(&classifier), classifier.note(&request));
            let sent = journal.enter(|| Dispatch::owned(service.clone(), request));
            Box::pin(async move {
                let mut sent = pin!(sent);
                let result = poll_fn(|cx| journal.enter(|| sent.as_mut().poll(cx))).await;
                let verdict = judge(&*classifier, &note, &result);
                journal.close(&result, &verdict);
                Sent { verdict, refused: result.is_err_and(|error: Error| error.attempts().count() == 0) }
            })
        };
        let interval = Duration::from_secs(5);
        let options =
            Options { filter: Filter::new(), rate: None, concurrency: 1, force: false, dry_run: false, interval };
        Self {
            desk,
            protocol: P::PROTOCOL,
            unpack: P::unpack,
            hooks: Vec::new(),
            send: Arc::new(send),
            observer: None,
            options,
        }
    }

    /// Sends only the records that `filter` picks. Parked ones are sent if it asks for that status, or for their ids.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.options.filter = filter;
        self
    }

    /// Sends at most at this rate. Default: as fast as answers come.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.options.rate = Some(rate);
        self
    }

    /// Sends up to this many records at once, and still one at a time for each ordering key. Default: 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.options.concurrency = concurrency.max(1);
        self
    }

    /// Also sends the records that may have run and are not repeatable, at the risk of running them twice.
    pub fn force(mut self, force: bool) -> Self {
        self.options.force = force;
        self
    }

    /// Only counts the records that it would send, and changes nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }

    /// Sets how often a [spawned](Self::spawn) redrive looks for records. A record that has failed waits this long,
    /// doubled with each further failure, up to an hour. Default: 5s.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.options.interval = interval.max(Duration::from_millis(1));
        self
    }

    /// Calls `observer` with each record that it is done with: to show progress, say.
    pub fn on_fate(mut self, observer: impl Fn(&Letter, Fate) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    pub(crate) fn before_send(
        mut self,
        hook: impl Fn(&Letter, Req) -> BoxFuture<'static, Result<Req, BoxError>> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Goes through the queue once, and tries each record at most once. If it is dropped, no record is lost.
    pub async fn run(&self) -> Result<RedriveReport, StoreError> {
        Pass::new(self, false).run().await
    }

    /// Keeps redriving in the background until the returned guard is dropped.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> RedriveTask {
        const SLOWEST: u32 = 12;

        RedriveTask(tokio::spawn(async move {
            let mut slowdown = 1;
            loop {
                let report = Pass::new(&self, true).run().await.map_err(|error| self.desk.report(error));
                let is_stuck =
                    report.map_or(true, |report| report.delivered == 0 && report.failed + report.refused > 0);
                slowdown = if is_stuck { SLOWEST.min(slowdown * 2) } else { 1 };
                let wait = self.options.interval.saturating_mul(slowdown);
                tokio::time::sleep(random::stretch(wait, wait, Duration::MAX)).await;
            }
        }))
    }
}

/// What a redrive made of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// It was delivered, and removed.
    Delivered,
    /// It failed, and stays.
    Failed,
    /// It failed for good or once too often, and was parked.
    Parked,
    /// It was turned away on this side, by an open breaker for example. That does not use up a redrive.
    Refused,
    /// It would have been sent, but this is a dry run.
    WouldSend,
}

/// The records of one run, by their [`Fate`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RedriveReport {
    /// See [`Fate::Delivered`].
    pub delivered: u64,
    /// See [`Fate::Failed`].
    pub failed: u64,
    /// See [`Fate::Parked`].
    pub parked: u64,
    /// See [`Fate::Refused`].
    pub refused: u64,
    /// See [`Fate::WouldSend`].
    pub would_send: u64,
    /// Those of the above that may have run over a day ago, so that the server may have forgotten their keys.
    pub stale: u64,
    /// The records that were left alone because they may have run and are not repeatable.
    pub needing_force: u64,
}

/// Keeps a [`Redrive`] running until it is dropped.
#[derive(Debug)]
#[must_use = "redriving stops when this is dropped; bind it with `let _redrive = ...`"]
pub struct RedriveTask(JoinHandle<()>);

impl Drop for RedriveTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}
