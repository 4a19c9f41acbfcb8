//! The calls that wait for one quota, and who goes next. It has no lock and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::Duration;

use super::Conditions;
pub(crate) use super::pace::Answer;
use super::pace::Pace;
use crate::time::Time;

/// A line that nothing has used for this long is forgotten, and its pace with it.
const IDLE_FOR: Duration = Duration::from_secs(60);
/// A first in line that is this late is not being polled, and others go past it.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// The most routes that are remembered as always being throttled.
const MAX_HOPELESS: usize = 32;

/// Why a call leaves the line.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Release {
    Turn(Turn),
    /// Waiting is of no use: the peer has had no successes, or has them only on other routes.
    Dismissed,
}

/// Why the peer is expected to accept a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Turn {
    /// The pace has room for it, and learns from its answer under this number.
    Paced(u64),
    /// A later request for the same route has succeeded without waiting, so the peer has room again.
    Overtaken,
}

/// A request that has been answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub(crate) at: Time,
    pub(crate) route: u64,
    pub(crate) turn: Option<Turn>,
}

#[derive(Debug)]
pub(super) struct Line {
    pace: Pace,
    /// By order of arrival.
    waiting: BTreeMap<u64, Waiter>,
    /// Those that another call's success has let go, until they are polled.
    released: BTreeMap<u64, Release>,
    arrivals: u64,
    /// The routes on which a call waited in vain. They are not lined up until one succeeds.
    hopeless: VecDeque<u64>,
    /// The route and the time of the latest success.
    last_success: Option<(u64, Time)>,
    last_used: Time,
}

#[derive(Debug)]
struct Waiter {
    route: u64,
    since: Time,
    waker: Option<Waker>,
}

impl Line {
    pub(super) fn new(now: Time) -> Self {
        Self {
            pace: Pace::new(),
            waiting: BTreeMap::new(),
            released: BTreeMap::new(),
            arrivals: 0,
            hopeless: VecDeque::new(),
            last_success: None,
            last_used: now,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_idle(&self, now: Time) -> bool {
        self.waiting.is_empty() && self.released.is_empty() && now.since(self.last_used) > IDLE_FOR
    }

    /// Whether a call to `route` that joined now could be sent within `time_left`.
    pub(super) fn is_worth_joining(&mut self, route: u64, time_left: Duration, now: Time) -> bool {
        self.last_used = now;
        // The rate is given the benefit of the doubt, since a call that waits in vain loses only time.
        let room = self.pace.measured_rate().map_or(f64::INFINITY, |rate| 2.0 * rate * time_left.as_secs_f64());
        !self.hopeless.contains(&route) && self.waiting.len() as f64 <= room
    }

    pub(super) fn has_succeeded_since(&self, route: u64, since: Time) -> bool {
        self.last_success.is_some_and(|(succeeded, at)| succeeded == route && at >= since)
    }

    /// Notes that a call to `route` has given up, after it was first throttled at `since`.
    pub(super) fn give_up(&mut self, route: u64, since: Time) {
        if !self.has_succeeded_since(route, since) && !self.hopeless.contains(&route) {
            self.hopeless.truncate(MAX_HOPELESS - 1);
            self.hopeless.push_front(route);
        }
    }

    /// Takes a place at the back, and returns its number.
    pub(super) fn join(&mut self, route: u64, now: Time) -> u64 {
        self.arrivals += 1;
        self.last_used = now;
        self.waiting.insert(self.arrivals, Waiter { route, since: now, waker: None });
        self.arrivals
    }

    /// Lets place `number` go, or says when it should ask again. It is woken sooner if that changes.
    pub(super) fn ask(
        &mut self,
        number: u64,
        conditions: Conditions,
        waker: &Waker,
        now: Time,
    ) -> Result<Release, Time> {
        if let Some(release) = self.released.remove(&number) {
            return Ok(release);
        }
        self.pace.settle(now);
        let due = self.pace.due().max(conditions.not_before);
        let Some((&first, &Waiter { since: first_since, .. })) = self.waiting.first_key_value() else {
            return Ok(Release::Dismissed);
        };
        let is_next = number == first || now > due.max(first_since).plus(STALLED_AFTER);
        if is_next && !conditions.expects_success {
            return Ok(Release::Dismissed);
        }
        if is_next && now >= due {
            self.last_used = now;
            return Ok(Release::Turn(Turn::Paced(self.pace.send(first_since, now))));
        }
        if let Some(waiter) = self.waiting.get_mut(&number) {
            waiter.waker = Some(waker.clone());
        }
        Err(if is_next { due } else { due.max(now).plus(2 * STALLED_AFTER) })
    }

    /// Gives up place `number`. Returns its own waker, and that of the call which is now first.
    pub(super) fn leave(&mut self, number: u64) -> (Option<Waker>, Option<Waker>) {
        self.released.remove(&number);
        let was_first = self.waiting.first_key_value().is_some_and(|(&first, _)| first == number);
        let own = self.waiting.remove(&number).and_then(|waiter| waiter.waker);
        (own, if was_first { self.first_waker() } else { None })
    }

    /// Learns from the answer to any request of this quota. Returns the calls that must look again.
    pub(super) fn answered(&mut self, sent: Sent, answer: Answer, now: Time) -> [Option<Waker>; 2] {
        if answer == Answer::Accepted {
            self.hopeless.retain(|&route| route != sent.route);
            self.last_success = Some((sent.route, now));
        }
        let due_before = self.pace.due();
        let overtaken = match sent.turn {
            Some(Turn::Paced(number)) => {
                self.pace.answered(number, answer, sent.at, now);
                None
            }
            None if answer == Answer::Accepted => self.overtake_first(sent),
            _ if answer == Answer::Throttled => {
                self.pace.other_was_throttled();
                None
            }
            _ => None,
        };
        let first_has_changed = overtaken.is_some() || self.pace.due() < due_before;
        [overtaken.flatten(), if first_has_changed { self.first_waker() } else { None }]
    }

    /// Lets the first in line go if the request that succeeded was sent after it began to wait. Each success lets one
    /// call go, so these resends never outnumber the successes.
    fn overtake_first(&mut self, success: Sent) -> Option<Option<Waker>> {
        let first = self.waiting.first_entry().filter(|first| first.get().since < success.at)?;
        let (number, waiter) = first.remove_entry();
        let release = if waiter.route == success.route { Release::Turn(Turn::Overtaken) } else { Release::Dismissed };
        self.released.insert(number, release);
        Some(waiter.waker)
    }

    fn first_waker(&mut self) -> Option<Waker> {
        self.waiting.values_mut().next()?.waker.take()
    }
}
