//! The pauses in force, by quota.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::{PauseSnapshot, RetryAfterSettings};
use crate::error::NO_TIME_TO_WAIT;
use crate::event::{EventKind, FleetUpdate, Reporter};
use crate::eviction::{self, Evictable, Retention};
use crate::random;
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::time::Time;
use crate::verdict::PauseReach;
use crate::{Error, ErrorKind, Verdict};

/// The most quotas that can be paused at once. Past it, the pause that ends first makes room.
const MAX_PAUSES: usize = 10_000;

/// Identifies a quota. Only this digest of a credential is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuotaId(pub(crate) u64);

impl QuotaId {
    pub(crate) fn of(key: &impl Hash) -> Self {
        Self(crate::digest::of(key))
    }
}

/// The quotas that one request draws on.
pub trait QuotaKey {
    /// The quota that a pause with this reach is for.
    fn id(&self, reach: PauseReach) -> QuotaId;
}

impl QuotaKey for () {
    fn id(&self, _: PauseReach) -> QuotaId {
        QuotaId::of(self)
    }
}

#[derive(Debug)]
pub(crate) struct Pauses {
    /// Whether there may be a pause. While there is none, a call needs neither the lock nor its quota's id.
    any: AtomicBool,
    table: Mutex<Table>,
    pub(super) reporter: Reporter,
}

#[derive(Debug)]
struct Table {
    settings: RetryAfterSettings,
    pauses: HashMap<QuotaId, Pause>,
    waiting: HashMap<QuotaId, u32>,
    last_end: Time,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause {
    pub(crate) until: Time,
    length: Duration,
}

impl Pause {
    /// When a call leaves: after the end, spread over a fifth of the length, and well before `limit`.
    pub(super) fn release_time(self, limit: Time) -> Time {
        self.until.plus(random::stretch(Duration::ZERO, self.length, limit.since(self.until) / 2))
    }
}

impl Pauses {
    pub(crate) fn new(settings: RetryAfterSettings, reporter: Reporter) -> Arc<Self> {
        let table = Table { settings, pauses: HashMap::new(), waiting: HashMap::new(), last_end: Time::PAST };
        eviction::announce(Self { any: AtomicBool::new(false), table: Mutex::new(table), reporter })
    }

    pub(super) fn reconfigure(&self, settings: RetryAfterSettings) {
        let mut table = self.table.lock();
        if !settings.enabled {
            self.clear(&mut table);
        }
        table.settings = settings;
    }

    /// The pause that holds `key` longest, and the quota that it is for.
    pub(crate) fn holding(&self, key: &impl QuotaKey, now: Time) -> Option<(QuotaId, Pause)> {
        let quotas = [PauseReach::Route, PauseReach::Quota, PauseReach::Credential].map(|reach| key.id(reach));
        let pauses = quotas.into_iter().filter_map(|quota| Some((quota, self.look_up(quota, now)?)));
        pauses.max_by_key(|(_, pause)| pause.until)
    }

    /// The same now. It reads neither the clock nor `key` unless something is paused.
    #[inline]
    pub(super) fn current(&self, key: &impl QuotaKey) -> Option<(QuotaId, Pause)> {
        if self.may_hold_any() { self.holding(key, Time::now()) } else { None }
    }

    /// Starts the pause that `verdict` asks for, if any.
    pub(crate) fn obey_verdict(&self, key: &impl QuotaKey, verdict: &Verdict) {
        if let (Some(wait), Some(reach)) = (verdict.pause(), verdict.pause_reach()) {
            self.obey(key.id(reach), wait, Time::now());
        }
    }

    /// Whether it is worth looking a quota up.
    #[inline]
    pub(crate) fn may_hold_any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    pub(crate) fn look_up(&self, quota: QuotaId, now: Time) -> Option<Pause> {
        let mut table = self.table.lock();
        if now >= table.last_end {
            self.clear(&mut table);
        }
        table.pauses.get(&quota).copied().filter(|pause| now < pause.until)
    }

    /// Starts a pause that the peer asked of this process, and tells the fleet.
    pub(crate) fn obey(&self, quota: QuotaId, hint: Duration, now: Time) {
        if let Some(length) = self.begin(quota, hint, now) {
            self.reporter.tell_fleet(FleetUpdate::Paused { quota: quota.0, length });
        }
    }

    /// Starts a pause, or makes the one in force longer. Returns its length, if it changed anything.
    pub(super) fn begin(&self, quota: QuotaId, hint: Duration, now: Time) -> Option<Duration> {
        let mut table = self.table.lock();
        let length = hint.min(table.settings.max_wait);
        let until = now.plus(length);
        let before = table.pauses.get(&quota).map_or(Time::PAST, |pause| pause.until);
        if !table.settings.enabled || until <= before.max(now) {
            return None;
        }
        if before == Time::PAST && table.pauses.len() >= MAX_PAUSES {
            let first_end = table.pauses.values().map(|pause| pause.until).min().unwrap_or(now);
            table.pauses.retain(|_, pause| pause.until > first_end.max(now));
        }
        table.pauses.insert(quota, Pause { until, length });
        table.last_end = table.last_end.max(until);
        self.any.store(true, Ordering::Release);
        drop(table);
        // The answers to calls that were in flight each extend it a little, and are not news.
        if before <= now {
            self.reporter.emit(EventKind::Paused { duration: length });
        }
        Some(length)
    }

    /// Takes a place among the calls that wait for `quota`.
    pub(crate) fn join(self: &Arc<Self>, quota: QuotaId, pause: Pause, now: Time) -> Result<Waiter, Error> {
        let mut table = self.table.lock();
        let RetryAfterSettings { max_wait, max_waiting, .. } = table.settings;
        if table.waiting.get(&quota).copied().unwrap_or(0) >= max_waiting {
            drop(table);
            return Err(self.refuse("retry_after.max_waiting", pause, now));
        }
        *table.waiting.entry(quota).or_default() += 1;
        Ok(Waiter { pauses: Arc::clone(self), quota, patience: now.plus(max_wait) })
    }

    fn refuse(&self, setting: &'static str, pause: Pause, now: Time) -> Error {
        self.reporter.refuse(Error::refusal(ErrorKind::Paused, setting, Some(pause.until.since(now))))
    }

    pub(super) fn lift(&self) {
        self.clear(&mut self.table.lock());
    }

    fn clear(&self, table: &mut Table) {
        table.pauses = HashMap::new();
        table.last_end = Time::PAST;
        self.any.store(false, Ordering::Release);
    }

    pub(super) fn snapshot(&self, now: Time) -> PauseSnapshot {
        let table = self.table.lock();
        PauseSnapshot {
            paused: table.pauses.values().filter(|pause| now < pause.until).count() as u32,
            waiting: table.waiting.values().sum(),
            time_left: (now < table.last_end).then(|| table.last_end.since(now)),
        }
    }
}

impl Evictable for Pauses {
    fn retention(&self, now: Time) -> Retention {
        if now < self.table.lock().last_end { Retention::Troubled } else { Retention::Idle }
    }
}

/// A place among the calls that wait for a pause to end.
#[derive(Debug)]
pub(crate) struct Waiter {
    pauses: Arc<Pauses>,
    quota: QuotaId,
    /// `max_wait` after it began to wait.
    patience: Time,
}

impl Waiter {
    /// When to look again, or `None` if the call may go.
    pub(crate) fn next_look(&self, now: Time, deadline: Time) -> Result<Option<Time>, Error> {
        match self.pauses.look_up(self.quota, now) {
            None => Ok(None),
            Some(pause) if pause.until >= deadline => Err(self.pauses.refuse(NO_TIME_TO_WAIT, pause, now)),
            Some(pause) if pause.until > self.patience => Err(self.pauses.refuse("retry_after.max_wait", pause, now)),
            Some(pause) => Ok(Some(pause.release_time(deadline.min(self.patience)))),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let waiting = &mut self.pauses.table.lock().waiting;
        if let Some(count) = waiting.remove(&self.quota).filter(|&count| count > 1) {
            waiting.insert(self.quota, count - 1);
        }
    }
}
