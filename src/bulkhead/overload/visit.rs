//! One request, from its arrival to its end.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::gate::{Decision, Slot};
use super::profile::InFlight;
use super::routes::{Route, RouteId};
use super::{FEW, Overload, QUICK};
use crate::bulkhead::queue::Ticket;
use crate::bulkhead::round::Ending;
use crate::error::NO_TIME_TO_WAIT;
use crate::event::{Gauge, Level};
use crate::sync::Ordering;
use crate::time::Time;
use crate::{Error, ErrorKind, Priority};

/// Arrivals and answers drive the gate. If both stop, a waiting request drives it this often.
const TICK: Duration = Duration::from_millis(250);

/// A request that is being watched. If it is dropped before it has ended, it counts as wasted.
#[derive(Debug)]
pub(crate) struct Visit {
    overload: Arc<Overload>,
    route: RouteId,
    priority: Priority,
    /// Its place among its route's arrivals.
    number: u32,
    arrived: Time,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Running(Running),
    Waiting(Ticket),
    Ended,
}

#[derive(Clone, Copy, Debug)]
struct Running {
    since: Time,
    /// With this request included.
    at_start: InFlight,
    /// Its route is slow by nature, so it is left out of the server's count.
    is_long: bool,
    slot: Option<Slot>,
}

impl Visit {
    #[inline]
    pub(super) fn new(overload: Arc<Overload>, id: RouteId, priority: Priority, now: Time) -> Self {
        let route = overload.routes.get(id);
        let number = route.arrivals.add();
        if let Some(stall) = route.arrivals.stall(number, now) {
            overload.judge_stall(route, stall, now);
        }
        let mut visit = Self { overload, route: id, priority, number, arrived: now, stage: Stage::Ended };
        visit.start(None, now);
        visit
    }

    #[inline]
    fn route(&self) -> &Route {
        self.overload.routes.get(self.route)
    }

    /// Whether its route is under a limit in which it has no place yet.
    #[inline]
    pub(crate) fn must_wait(&self) -> bool {
        self.overload.limits(self.route()) && matches!(self.stage, Stage::Running(Running { slot: None, .. }))
    }

    /// Waits for a place under the limit, until `deadline` at the latest.
    pub(crate) async fn wait(&mut self, deadline: Time) -> Result<(), Error> {
        let overload = Arc::clone(&self.overload);
        let mut now = Time::now();
        self.dismiss();
        let ticket = overload.change(now, |gate| gate.enter(self.priority, now));
        self.stage = Stage::Waiting(ticket);
        let _queued = Level::raise(Gauge::Queued, &overload.reporter);
        let setting = loop {
            let decided = poll_fn(|cx| overload.gate.lock().poll(ticket, cx.waker()));
            let decided = tokio::time::timeout_at(now.plus(TICK).min(deadline).instant(), decided).await;
            now = Time::now();
            match decided {
                Ok(Decision::Run(slot)) => {
                    self.start(slot, now);
                    return Ok(());
                }
                Ok(Decision::Shed) => break "overload",
                Err(_) if now >= deadline => break NO_TIME_TO_WAIT,
                Err(_) => overload.change(now, |_| {}),
            }
        };
        self.dismiss();
        Err(overload.reporter.refuse(Error::refusal(ErrorKind::Overloaded, setting, None)))
    }

    /// Whether the handler is likely to keep its thread until it has answered.
    #[inline]
    pub(crate) fn blocks_thread(&self) -> bool {
        self.route().profile.blocks_thread()
    }

    /// Ends it in a way that says nothing about load: it was refused, or was the caller's mistake.
    pub(crate) fn dismiss(&mut self) {
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Running(running) => {
                self.stop(running);
                self.release(running.slot, Ending::Error, Time::now());
            }
            Stage::Waiting(ticket) => {
                let now = Time::now();
                let in_flight = self.overload.in_flight.load(Ordering::Relaxed);
                self.overload.change(now, |gate| gate.leave(ticket, in_flight, now));
            }
            Stage::Ended => {}
        }
    }

    /// The handler has given its caller an answer. `blocked_since` is when it started, if it never waited for anything.
    #[inline]
    pub(crate) fn answered(mut self, blocked_since: Option<Time>) {
        let Stage::Running(running) = self.stage else { return };
        self.stage = Stage::Ended;
        let now = Time::now();
        let took = now.since(running.since);
        let in_flight = self.stop(running);
        self.route().profile.handler_ended(blocked_since.map(|started| now.since(started)));
        self.route().profile.answered(running.at_start, took);
        self.route().arrivals.answered();
        if running.slot.is_some() {
            self.route().answered_under_limit.store(now);
            self.release(running.slot, Ending::Answer, now);
        } else if took >= QUICK {
            self.overload.judge_answer(self.route(), self.number, in_flight, took, now);
        } else if running.at_start.server < FEW {
            self.overload.rests_until.store(now.plus(QUICK));
        }
    }

    #[inline]
    fn start(&mut self, slot: Option<Slot>, now: Time) {
        let is_long = self.route().profile.is_long();
        let route = self.route().in_flight.fetch_add(1, Ordering::Relaxed) + 1;
        let server = if is_long { route } else { self.overload.in_flight.fetch_add(1, Ordering::Relaxed) + 1 };
        self.stage = Stage::Running(Running { since: now, at_start: InFlight { route, server }, is_long, slot });
    }

    /// Undoes the counts of `start`. Returns them as they were with this request.
    #[inline]
    fn stop(&self, running: Running) -> InFlight {
        let route = self.route().in_flight.fetch_sub(1, Ordering::Relaxed);
        let server = if running.is_long { route } else { self.overload.in_flight.fetch_sub(1, Ordering::Relaxed) };
        InFlight { route, server }
    }

    #[cold]
    fn wasted(&self, running: Running) {
        let now = Time::now();
        let took = now.since(running.since);
        let at_end = self.stop(running);
        let lasted = now.since(self.arrived);
        match running.slot {
            // Where the oldest goes first, each gets its place just before its caller leaves. The handler is not to blame.
            Some(slot) if lasted > took * 2 => self.overload.change(now, |gate| {
                gate.lost_to_the_wait(self.priority, lasted, at_end.server, now);
                gate.release(slot, Ending::Error, now);
            }),
            Some(slot) => self.overload.judge_waste_under_limit(self.route(), slot, took, now),
            None => self.overload.judge_waste(self.route(), running.at_start, at_end, took, now),
        }
    }

    fn release(&self, slot: Option<Slot>, ending: Ending, now: Time) {
        if let Some(slot) = slot {
            self.overload.change(now, |gate| gate.release(slot, ending, now));
        }
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        match self.stage {
            Stage::Running(running) => self.wasted(running),
            Stage::Waiting(_) => self.dismiss(),
            Stage::Ended => {}
        }
    }
}
