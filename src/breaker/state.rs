//! The breaker as threads share it: the machine behind a lock, and enough of its state in atomics that a healthy call
//! and a refusal need no lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::time::Duration;

use super::machine::{Admission, Entry, Machine, Order, Ticket};
use super::tally::Tally;
use super::window::Mark;
use super::{BreakerSettings, BreakerState};
use crate::cause::PackedCause;
use crate::context::deadline::Deadline;
use crate::event::{EventKind, Gauge, Level, Reporter, Trigger};
use crate::eviction::{self, Evictable, Retention};
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::time::{AtomicDuration, AtomicTime, Time};
use crate::{Cause, Error, ErrorKind, Health, Verdict};

#[derive(Debug)]
pub(crate) struct Breaker {
    /// The generation in the high half, and one of the constants below in the low half.
    gate: AtomicU64,
    open_until: AtomicTime,
    slow_over: AtomicDuration,
    /// The [`PackedCause`] of its latest opening, which refusals name. Nothing is decided by it.
    cause: AtomicU16,
    tally: Tally,
    locked: Mutex<Locked>,
    pub(crate) reporter: Reporter,
}

/// Admit, and count the result.
const COUNT: u32 = 0;
/// Admit, and ignore the result.
const BYPASS: u32 = 1;
/// Refuse until `open_until`.
const REFUSE: u32 = 2;
/// Ask the machine.
const ASK: u32 = 3;

#[derive(Debug)]
struct Locked {
    machine: Machine,
    not_closed: Option<Level>,
}

/// An admitted call whose result will count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    ticket: Ticket,
    /// When it becomes slow, leaving out the time that it spends in our own queues.
    slow_from: Time,
    /// See [`Machine::set_unanswered`].
    pub(super) unanswered: Option<u32>,
}

impl Pass {
    /// Whether the call's duration matters.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        self.slow_from != Time::NEVER
    }

    #[inline]
    pub(super) fn is_probe(&self) -> bool {
        self.ticket.probe.is_some()
    }

    /// Leaves time spent in our own queues out of the call's duration.
    pub(crate) fn excuse(&mut self, wait: Duration) {
        self.slow_from = self.slow_from.plus(wait);
    }
}

impl Breaker {
    pub(crate) fn new(settings: Arc<BreakerSettings>, order: Option<Order>, reporter: Reporter) -> Arc<Self> {
        let now = Time::now();
        let mut machine = Machine::new(settings, now);
        if let Some(order) = order {
            // It starts out in that state, so there is no change to report.
            machine.obey(order, now);
            machine.take_changes();
        }
        let breaker = eviction::announce(Self {
            gate: AtomicU64::new(ASK.into()),
            open_until: AtomicTime::new(Time::PAST),
            slow_over: AtomicDuration::new(Duration::MAX),
            cause: AtomicU16::new(PackedCause::NONE.0),
            tally: Tally::new(),
            locked: Mutex::new(Locked { machine, not_closed: None }),
            reporter,
        });
        breaker.with_machine(|_| {});
        breaker
    }

    #[inline]
    fn gate(&self) -> (u32, u32) {
        let gate = self.gate.load(Ordering::Acquire);
        ((gate >> 32) as u32, gate as u32)
    }

    /// Whether a call is likely to be refused, so that there is no point in waiting for the inner service.
    #[inline]
    pub(super) fn is_refusing(&self) -> bool {
        match self.gate().1 {
            COUNT | BYPASS => false,
            REFUSE => true,
            _ => self.is_machine_refusing(),
        }
    }

    #[cold]
    fn is_machine_refusing(&self) -> bool {
        self.locked.lock().machine.is_refusing()
    }

    /// If it is refusing calls, the time for which it will certainly go on doing so.
    pub(crate) fn refusing_for(&self, now: Time) -> Option<Duration> {
        if matches!(self.gate().1, COUNT | BYPASS) {
            return None;
        }
        self.at(now, |machine| machine.is_refusing().then(|| machine.time_left(now).unwrap_or_default()))
    }

    pub(crate) fn not_closed_for(&self, now: Time) -> Duration {
        self.locked.lock().machine.not_closed_for(now)
    }

    /// Whether failures, and not an operator, are keeping it from being closed.
    pub(crate) fn has_tripped(&self) -> bool {
        matches!(self.locked.lock().machine.state(), BreakerState::Open | BreakerState::HalfOpen)
    }

    /// Whether it lets every call through and counts none.
    #[inline]
    pub(crate) fn is_bypassed(&self) -> bool {
        self.gate().1 == BYPASS
    }

    /// Lets a call through, or refuses it. There is a pass if the call's result is to be counted.
    #[inline(always)]
    pub(super) fn admit(&self, deadline: &Deadline) -> Result<Option<Pass>, Error> {
        match self.gate() {
            (generation, COUNT) => return Ok(Some(self.pass(Ticket { generation, probe: None }))),
            (_, BYPASS) => return Ok(None),
            _ => {}
        }
        let now = Time::now();
        let open_until = self.open_until.load();
        if now < open_until {
            return Err(self.refuse("breaker.open_for", Some(open_until.since(now))));
        }
        self.ask(now, deadline)
    }

    /// Has the machine decide, under the lock.
    #[cold]
    fn ask(&self, now: Time, deadline: &Deadline) -> Result<Option<Pass>, Error> {
        let (admission, shadow) = self.at(now, |machine| {
            let admission = machine.admit(now, deadline.at, deadline.is_callers());
            (admission, machine.settings().shadow)
        });
        match admission {
            Admission::Counted(ticket) => Ok(Some(self.pass(ticket))),
            Admission::Uncounted => Ok(None),
            Admission::Refused { retry_after, .. } if shadow => {
                let cause = self.cause().get();
                self.reporter.emit(EventKind::Refused { reason: ErrorKind::BreakerOpen, retry_after, shadow, cause });
                Ok(None)
            }
            Admission::Refused { retry_after, setting } => Err(self.refuse(setting, retry_after)),
        }
    }

    pub(super) fn refuse(&self, setting: &'static str, retry_after: Option<Duration>) -> Error {
        let cause = self.cause();
        self.reporter.report_refusal(ErrorKind::BreakerOpen, || retry_after, cause);
        let refusal = Error::refusal(ErrorKind::BreakerOpen, setting, retry_after);
        refusal.with_packed_cause(cause).reported_by(self.reporter.if_distinct())
    }

    #[inline]
    pub(super) fn cause(&self) -> PackedCause {
        PackedCause(self.cause.load(Ordering::Relaxed))
    }

    #[inline]
    fn pass(&self, ticket: Ticket) -> Pass {
        match self.slow_over.load() {
            Duration::MAX => Pass { ticket, slow_from: Time::NEVER, unanswered: None },
            over => Pass { ticket, slow_from: Time::now().plus(over), unanswered: None },
        }
    }

    /// Whether it is still in the state that gave out `pass`. A result from an earlier one changes nothing.
    #[inline]
    pub(super) fn is_current(&self, pass: Pass) -> bool {
        self.gate().0 == pass.ticket.generation
    }

    /// Counts the result of a call. For a success, returns where it went.
    #[inline]
    pub(super) fn record(&self, pass: Pass, verdict: &Verdict, now: Time) -> Option<Entry> {
        if verdict.health() == Health::Neutral {
            self.release(pass);
            return None;
        }
        let generation = pass.ticket.generation;
        let slow = now > pass.slow_from && !verdict.untimed;
        let mark = Mark::new(verdict.health() == Health::Failure, slow);
        if mark == Mark::Success
            && let Some(number) = self.tally.add(now, || self.gate() == (generation, COUNT))
        {
            return Some(Entry { generation, time: now, number, streak: 0 });
        }
        self.record_under_lock(pass, mark, now)
    }

    #[inline(never)]
    fn record_under_lock(&self, pass: Pass, mark: Mark, now: Time) -> Option<Entry> {
        self.at(now, |machine| {
            machine.set_unanswered(pass.unanswered);
            machine.record(pass.ticket, mark, now)
        })
    }

    /// Counts a failure whose call was let go without a result, if the breaker is closed.
    pub(crate) fn add_failure(&self, now: Time) {
        if let (generation, COUNT) = self.gate() {
            let pass = Pass { unanswered: Some(0), ..self.pass(Ticket { generation, probe: None }) };
            self.record_under_lock(pass, Mark::Failure, now);
        }
    }

    /// Lets go of a call that has no result to count.
    #[inline]
    pub(super) fn release(&self, pass: Pass) {
        if pass.is_probe() {
            // Without advancing first, so that a probe which ends neutral at its deadline is not taken for a hung one.
            self.with_machine(|machine| machine.release(pass.ticket));
        }
    }

    /// Runs `step` on the machine as it stands at `now`.
    pub(super) fn at<R>(&self, now: Time, step: impl FnOnce(&mut Machine) -> R) -> R {
        self.with_machine(|machine| {
            machine.advance(now);
            step(machine)
        })
    }

    fn with_machine<R>(&self, step: impl FnOnce(&mut Machine) -> R) -> R {
        let mut locked = self.locked.lock();
        let Locked { machine, not_closed } = &mut *locked;
        let tallied = self.tally.close().wrapping_sub(machine.recorded());
        if tallied > 0 {
            machine.count(Mark::Success, tallied);
        }
        let result = step(machine);
        let mut changes = machine.take_changes();
        for change in &mut changes {
            self.explain(change);
        }
        self.publish(machine);
        if machine.state().is_closed() {
            *not_closed = None;
        } else {
            not_closed.get_or_insert_with(|| Level::raise(Gauge::OpenBreakers, &self.reporter));
        }
        // A threshold on trial must not open other processes' breakers.
        let update = machine.take_fleet_update().filter(|_| !machine.settings().shadow);
        drop(locked);
        if let Some(update) = update {
            self.reporter.tell_fleet(update);
        }
        for change in changes {
            self.reporter.emit(change);
        }
        result
    }

    /// Gives an opening its cause, and ends the run of failures when the breaker closes.
    #[cold]
    fn explain(&self, change: &mut EventKind) {
        match change {
            EventKind::BreakerChanged { opening: Some(opening), .. } => {
                opening.cause = match opening.trigger {
                    Trigger::Operator | Trigger::SlowCallRate if opening.failed_trials == 0 => None,
                    _ => self.reporter.failing().map(|failing| failing.cause),
                };
                self.cause.store(PackedCause::new(opening.cause).0, Ordering::Relaxed);
            }
            EventKind::BreakerChanged { to: BreakerState::Closed, .. } => self.reporter.clear_failures(),
            _ => {}
        }
    }

    fn publish(&self, machine: &Machine) {
        let settings = machine.settings();
        let open_until = machine.open_until().filter(|_| !settings.shadow);
        let action = match machine.state() {
            _ if open_until.is_some() => REFUSE,
            _ if machine.is_ramping() => ASK,
            BreakerState::Closed if settings.enabled => COUNT,
            BreakerState::Closed | BreakerState::ForcedClosed => BYPASS,
            _ => ASK,
        };
        self.open_until.store(open_until.unwrap_or(Time::PAST));
        self.slow_over.store(machine.slow_over());
        self.gate.store(u64::from(machine.generation()) << 32 | u64::from(action), Ordering::Release);
        self.tally.reopen(machine.recorded(), machine.calm_until());
    }
}

impl Evictable for Breaker {
    fn retention(&self, now: Time) -> Retention {
        let machine = &self.locked.lock().machine;
        match machine.state() {
            BreakerState::Closed => Retention::Idle,
            BreakerState::Open | BreakerState::HalfOpen if machine.is_stale(now) => Retention::Idle,
            BreakerState::Open | BreakerState::HalfOpen => Retention::Troubled,
            BreakerState::ForcedOpen | BreakerState::ForcedClosed => Retention::Ordered,
        }
    }
}

/// A success that a breaker has let through, and that can still turn out to be a failure.
#[derive(Debug)]
pub struct Recorded {
    pub(super) breaker: Arc<Breaker>,
    /// Where it was counted, if it was.
    pub(super) entry: Option<Entry>,
}

impl Recorded {
    pub(crate) fn fail(self, cause: Cause) {
        let now = Time::now();
        self.breaker.reporter.report_body_failure(cause, now);
        if let Some(entry) = self.entry {
            self.breaker.at(now, |machine| machine.amend(entry, now));
        }
    }
}
