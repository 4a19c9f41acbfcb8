//! The permits, and the queue for them.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::BulkheadSettings;
use super::adaptive::Adaptive;
use super::queue::{Ticket, WaitQueue};
use super::queued::Queued;
use crate::event::{Gauge, Level, Reporter};
use crate::eviction::{self, Evictable, Retention};
use crate::middleware::dispatch::POLLED_AGAIN;
use crate::sync::{AtomicBool, AtomicU32, Mutex, MutexGuard, Ordering};
use crate::time::Time;
use crate::{Error, ErrorKind, Priority};

/// Set in `running` while calls wait. A newcomer then cannot jump the queue, and a release knows to serve it.
const QUEUED: u32 = 1 << 31;

/// The order of the fields is fixed, so that `running` lies beside the count of its `Arc`. Each permit changes both, and
/// threads then contend for one cache line and not two.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Permits {
    running: AtomicU32,
    limit: AtomicU32,
    /// Whether responses that can carry their permit are given it.
    pub(super) outlive_call: AtomicBool,
    /// Whether `Queue::adaptive` is set, for calls to read without the lock.
    adaptive: AtomicBool,
    queue: Mutex<Queue>,
    pub(super) reporter: Reporter,
}

#[derive(Debug)]
struct Queue {
    /// A ticket that is neither here nor in `displaced` has been given a permit.
    waiting: WaitQueue<Option<Waker>>,
    /// The tickets that lost their places to calls of a higher priority, until their owners learn of it.
    displaced: HashSet<Ticket>,
    max_queue: u32,
    max_wait: Duration,
    adaptive: Option<Box<Adaptive>>,
}

impl Queue {
    /// A critical call keeps its whole wait: it is served first, so it needs that only while the limit is being probed.
    fn shortened_wait(&self, priority: Priority) -> Option<Duration> {
        let wait = self.adaptive.as_ref()?.search.max_wait()?;
        (wait < self.max_wait && priority != Priority::Critical).then_some(wait)
    }

    /// Takes the place of the newest call of the lowest priority, if that is below `priority`. Returns its waker.
    fn displace_below(&mut self, priority: Priority) -> Option<Option<Waker>> {
        let lowest = self.waiting.lowest().filter(|lowest| lowest.rank() > priority.rank())?;
        let (ticket, waker) = self.waiting.pop_newest(lowest)?;
        self.displaced.insert(ticket);
        Some(waker)
    }
}

pub(crate) enum Entrance {
    Now(Permit),
    Queued(Box<Queued>),
    Refused(Error),
}

impl Permits {
    pub(super) fn new(settings: &BulkheadSettings, reporter: Reporter) -> Arc<Self> {
        let BulkheadSettings { max_queue, max_wait, .. } = *settings;
        let adaptive = Adaptive::configured(None, settings, 0);
        eviction::announce(Self {
            running: AtomicU32::new(0),
            limit: AtomicU32::new(limit(settings, adaptive.as_deref())),
            outlive_call: AtomicBool::new(false),
            adaptive: AtomicBool::new(adaptive.is_some()),
            queue: Mutex::new(Queue {
                waiting: WaitQueue::new(),
                displaced: HashSet::new(),
                max_queue,
                max_wait,
                adaptive,
            }),
            reporter,
        })
    }

    /// Calls that run above a lowered limit finish. Calls that wait above a shortened queue keep their places.
    pub(super) fn reconfigure(&self, settings: &BulkheadSettings) {
        let mut queue = self.queue.lock();
        queue.max_queue = settings.max_queue;
        queue.max_wait = settings.max_wait;
        queue.adaptive = Adaptive::configured(queue.adaptive.take(), settings, self.running());
        self.adaptive.store(queue.adaptive.is_some(), Ordering::Relaxed);
        self.limit.store(limit(settings, queue.adaptive.as_deref()), Ordering::Release);
        self.serve(queue);
    }

    #[inline]
    pub(super) fn is_adaptive(&self) -> bool {
        self.adaptive.load(Ordering::Relaxed)
    }

    /// Shows `learn` the adaptive state and the number of permits held, and puts the limit that results in force.
    pub(super) fn adapt(&self, learn: impl FnOnce(&mut Adaptive, u32)) {
        let mut queue = self.queue.lock();
        let Some(adaptive) = &mut queue.adaptive else { return };
        learn(adaptive, self.running());
        if adaptive.search.limit() != self.limit() {
            self.limit.store(adaptive.search.limit(), Ordering::Release);
            self.serve(queue);
        }
    }

    /// How long a call may wait, if `adaptive` has made that less than `max_wait`.
    pub(super) fn shortened_wait(&self, priority: Priority) -> Option<Duration> {
        self.is_adaptive().then(|| self.queue.lock().shortened_wait(priority))?
    }

    /// Takes a permit, or a place in the queue that is given up at `deadline` at the latest.
    #[inline]
    pub(crate) fn enter(self: &Arc<Self>, priority: Priority, deadline: Time) -> Entrance {
        match self.take_free() {
            Some(permit) => Entrance::Now(permit),
            None => self.join_queue(priority, deadline),
        }
    }

    /// Takes a permit, if one is free and nobody waits.
    #[inline]
    pub(super) fn take_free(self: &Arc<Self>) -> Option<Permit> {
        // With `QUEUED` set, the word is above any limit.
        self.take_if(|running| running < self.limit()).then(|| self.permit())
    }

    #[cold]
    fn join_queue(self: &Arc<Self>, priority: Priority, deadline: Time) -> Entrance {
        let mut queue = self.queue.lock();
        let max_wait = queue.shortened_wait(priority).unwrap_or(queue.max_wait);
        let is_full = queue.waiting.len() >= queue.max_queue as usize;
        let displaced = if is_full && !max_wait.is_zero() { queue.displace_below(priority) } else { None };
        if max_wait.is_zero() || (is_full && displaced.is_none()) {
            let setting = if queue.waiting.is_empty() { "bulkhead.max_concurrent" } else { "bulkhead.max_queue" };
            drop(queue);
            return Entrance::Refused(self.refuse(ErrorKind::BulkheadFull, setting, None));
        }
        let ticket = queue.waiting.push(priority, None);
        // A permit released before the flag went up woke nobody, so look again after raising it.
        self.running.fetch_or(QUEUED, Ordering::AcqRel);
        self.serve(queue);
        if let Some(waker) = displaced.flatten() {
            waker.wake();
        }
        let _queued = Level::raise(Gauge::Queued, &self.reporter);
        let place = Place { permits: Arc::clone(self), ticket: Some(ticket), _queued };
        Entrance::Queued(Queued::new(Arc::clone(self), place, priority, max_wait, deadline))
    }

    /// Hands free permits to the head of the queue, and wakes their owners once the lock is released.
    fn serve(&self, mut queue: MutexGuard<'_, Queue>) {
        let mut served = Vec::new();
        while let Some(priority) = queue.waiting.highest()
            && self.take_if(|running| running & !QUEUED < self.limit())
        {
            served.extend(queue.waiting.pop_oldest(priority).and_then(|(_, waker)| waker));
        }
        if queue.waiting.is_empty() {
            self.running.fetch_and(!QUEUED, Ordering::AcqRel);
        }
        drop(queue);
        served.into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn take_if(&self, free: impl Fn(u32) -> bool) -> bool {
        let take = |running| free(running).then(|| running + 1);
        self.running.fetch_update(Ordering::AcqRel, Ordering::Acquire, take).is_ok()
    }

    #[inline]
    fn release(&self) {
        if self.running.fetch_sub(1, Ordering::AcqRel) & QUEUED != 0 {
            self.serve_next();
        }
    }

    #[cold]
    fn serve_next(&self) {
        self.serve(self.queue.lock());
    }

    #[inline]
    fn permit(self: &Arc<Self>) -> Permit {
        Permit(Arc::clone(self))
    }

    pub(super) fn refuse(&self, kind: ErrorKind, setting: &'static str, retry_after: Option<Duration>) -> Error {
        self.reporter.refuse(Error::refusal(kind, setting, retry_after))
    }

    #[inline]
    fn limit(&self) -> u32 {
        self.limit.load(Ordering::Acquire)
    }

    pub(super) fn max_concurrent(&self) -> Option<u32> {
        Some(self.limit()).filter(|&limit| limit != UNLIMITED)
    }

    pub(crate) fn running(&self) -> u32 {
        self.running.load(Ordering::Acquire) & !QUEUED
    }

    pub(super) fn queued(&self) -> u32 {
        self.queue.lock().waiting.len() as u32
    }
}

/// Calls are counted even with no limit, so that one switched on later starts from the truth.
const UNLIMITED: u32 = QUEUED - 1;

fn limit(settings: &BulkheadSettings, adaptive: Option<&Adaptive>) -> u32 {
    let fixed = if settings.enabled { settings.max_concurrent } else { UNLIMITED };
    adaptive.map_or(fixed, |adaptive| adaptive.search.limit())
}

impl Evictable for Permits {
    fn retention(&self, _: Time) -> Retention {
        if self.running.load(Ordering::Acquire) == 0 { Retention::Idle } else { Retention::InUse }
    }
}

/// The right to run one call. Dropping it gives it back.
#[derive(Debug)]
pub struct Permit(Arc<Permits>);

impl Permit {
    #[inline]
    pub(crate) fn outlives_call(&self) -> bool {
        self.0.outlive_call.load(Ordering::Relaxed)
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}

/// A place in the queue. Dropping it gives up the place, or the permit that it has just been given.
#[derive(Debug)]
pub(super) struct Place {
    permits: Arc<Permits>,
    ticket: Option<Ticket>,
    _queued: Level,
}

impl Place {
    /// `None` if a call of a higher priority has taken its place.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Permit>> {
        let ticket = self.ticket.expect(POLLED_AGAIN);
        let mut queue = self.permits.queue.lock();
        if let Some(waker) = queue.waiting.get_mut(ticket) {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.ticket = None;
        let was_displaced = queue.displaced.remove(&ticket);
        Poll::Ready((!was_displaced).then(|| self.permits.permit()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut queue = self.permits.queue.lock();
        // The waker is dropped after the lock: it may be the last owner of a task that holds other places.
        let waker = queue.waiting.remove(ticket);
        if waker.is_none() && !queue.displaced.remove(&ticket) {
            self.permits.running.fetch_sub(1, Ordering::AcqRel);
        }
        self.permits.serve(queue);
    }
}
