//! What each slow or wasted request tells the gate, and which routes come under its limit.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Overload;
use super::arrivals::Stall;
use super::episode::Evidence;
use super::gate::{Gate, Slot};
use super::profile::InFlight;
use super::routes::Route;
use crate::bulkhead::round::Ending;
use crate::sync::Ordering;
use crate::time::Time;

/// During an episode, this many requests wasted in a row show that a route is in trouble too.
const IN_TROUBLE: u32 = 4;
/// A limit is tried on a guess only with this many requests in flight, and callers who leave sooner than from long polls.
const CROWD: u32 = 32;
const USUAL_PATIENCE: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(10);

impl Overload {
    /// Whether `route` is under the limit of an episode.
    #[inline]
    pub(super) fn limits(&self, route: &Route) -> bool {
        let episode = self.episode.load(Ordering::Relaxed);
        episode != 0 && route.limited_in.load(Ordering::Relaxed) == episode
    }

    /// For an answer outside the limit, to the route's arrival with this `number`. It takes the lock only if that was
    /// slow, and something is wrong already or latency has climbed.
    pub(super) fn judge_answer(&self, route: &Route, number: u32, in_flight: InFlight, took: Duration, now: Time) {
        let is_limited = self.limits(route);
        if !is_limited {
            _ = self.answers_awaited.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
        }
        let has_waste = self.has_waste.load(Ordering::Relaxed);
        let profile = &route.profile;
        let is_congested = profile.is_congested();
        if !(has_waste || is_congested) || !profile.is_slow(took) {
            return;
        }
        if has_waste {
            self.change(now, Gate::served_late);
        }
        if is_limited || !is_congested {
            return;
        }
        // Waste is no mark to wait for in a surge: work may go on for callers who have left, and a server with no CPU
        // to spare does not even notice them leave.
        let is_surge = profile.is_surge(route.arrivals.since(number), took.max(profile.recent()));
        let acts_early = is_surge || self.has_priorities.load(Ordering::Relaxed) || now < self.wary_until.load();
        let has_climbed = profile.blocks_thread() || (acts_early && profile.has_climbed());
        if has_climbed || self.is_in_episode() {
            let evidence = profile.evidence(profile.recent(), in_flight);
            self.change(now, |gate| {
                if has_climbed {
                    gate.climbed(evidence, now);
                }
                join(gate, route, evidence, now);
            });
        }
    }

    /// For a request that arrives while its route gives no answers. Threads that share a CPU all finish late and
    /// together, so a steep surge gives no answers in which to see latency climb.
    #[cold]
    pub(super) fn judge_stall(&self, route: &Route, stall: Stall, now: Time) {
        let in_flight =
            InFlight { route: route.in_flight.load(Ordering::Relaxed), server: self.in_flight.load(Ordering::Relaxed) };
        if self.limits(route) || in_flight.route < stall.arrivals {
            return;
        }
        let Some(evidence) = route.profile.evidence_of_stall(stall, in_flight) else { return };
        self.change(now, |gate| {
            gate.climbed(evidence, now);
            join(gate, route, evidence, now);
        });
    }

    /// For a request outside the limit that timed out, failed or lost its caller.
    pub(super) fn judge_waste(&self, route: &Route, at_start: InFlight, at_end: InFlight, took: Duration, now: Time) {
        let profile = &route.profile;
        let was_late = profile.wasted(took);
        let (evidence, is_waste) = if was_late && profile.blames_a_queue(at_start, at_end, took) {
            (profile.evidence(took, at_end), true)
        } else if self.may_be_swamped(at_end, took) {
            (Evidence { unloaded: Duration::ZERO, congested: took, knee: 0, backlog: None }, true)
        } else if was_late && self.is_in_episode() && profile.wasted_in_a_row() >= IN_TROUBLE {
            (profile.evidence(took, at_end), false)
        } else {
            return;
        };
        self.change(now, |gate| {
            if is_waste {
                gate.wasted(evidence, at_end.server, now);
            }
            join(gate, route, evidence, now);
        });
    }

    pub(super) fn judge_waste_under_limit(&self, route: &Route, slot: Slot, took: Duration, now: Time) {
        let profile = &route.profile;
        // A quick failure, or a caller who leaves at once, says nothing about load.
        let ending = if profile.is_slow(took) { Ending::Timeout } else { Ending::Error };
        let keeps_failing = profile.wasted(took) && profile.wasted_in_a_row() >= IN_TROUBLE;
        let may_hang = !profile.blocks_thread() && route.answered_under_limit.load() <= slot.taken_at();
        self.change(now, |gate| {
            // Its trouble is its own, a dependency that hangs perhaps, and it would take every place under the limit.
            if keeps_failing && may_hang && gate.has_helped_others(slot) && self.limits(route) {
                route.let_go_in.store(route.limited_in.swap(0, Ordering::Relaxed), Ordering::Relaxed);
            }
            gate.release(slot, ending, now);
        });
    }

    /// A CPU that is swamped from the first request on finishes next to nothing, so there is no latency to compare. Only
    /// a limit can tell that from long polls, and a server that has served nobody yet loses little by trying one.
    fn may_be_swamped(&self, in_flight: InFlight, took: Duration) -> bool {
        self.answers_awaited.load(Ordering::Relaxed) > 0 && in_flight.server >= CROWD && USUAL_PATIENCE.contains(&took)
    }

    fn is_in_episode(&self) -> bool {
        self.episode.load(Ordering::Relaxed) != 0
    }
}

/// Puts `route` under the limit, if there is one and the route looks to wait in the same queue.
fn join(gate: &mut Gate, route: &Route, evidence: Evidence, now: Time) {
    let Some(episode) = gate.current() else { return };
    let belongs = gate.shares_the_queue(evidence) && route.let_go_in.load(Ordering::Relaxed) != episode;
    if belongs && route.limited_in.swap(episode, Ordering::Relaxed) != episode {
        gate.route_joined(now);
    }
}
