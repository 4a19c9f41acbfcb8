use std::task::{Poll, Waker};

use super::super::episode::Evidence;
use super::super::gate::{Decision, Gate, Slot};
use super::{QUEUE, at, ms};
use crate::Priority::{self, Critical, Normal, Sheddable};
use crate::bulkhead::queue::Ticket;
use crate::bulkhead::round::Ending::Answer;
use crate::event::EventKind;

/// Runs a request for which there is room.
pub(super) fn take_slot(gate: &mut Gate, now: u64) -> Slot {
    let ticket = enter(gate, Normal, now);
    let Poll::Ready(Decision::Run(Some(slot))) = gate.poll(ticket, Waker::noop()) else { panic!("no room") };
    slot
}

fn enter(gate: &mut Gate, priority: Priority, now: u64) -> Ticket {
    let ticket = gate.enter(priority, at(now));
    gate.advance(at(now));
    ticket
}

fn fate(gate: &mut Gate, ticket: Ticket) -> &'static str {
    match gate.poll(ticket, Waker::noop()) {
        Poll::Pending => "waits",
        Poll::Ready(Decision::Run(_)) => "runs",
        Poll::Ready(Decision::Shed) => "shed",
    }
}

/// A gate whose four places are taken, with room for three to wait.
fn full(evidence: Evidence, wasted: u32) -> (Gate, [Slot; 4]) {
    let mut gate = Gate::new();
    gate.max_waiting = 3;
    gate.climbed(evidence, at(0));
    (0..wasted).for_each(|_| gate.wasted(evidence, 0, at(0)));
    let slots = [(); 4].map(|()| take_slot(&mut gate, 0));
    (gate, slots)
}

/// How many more wasted requests it takes to begin an episode.
fn waste_needed(gate: &mut Gate, in_flight: u32, now: u64) -> Option<u32> {
    (1..100).find(|_| {
        gate.wasted(QUEUE, in_flight, at(now));
        gate.current().is_some()
    })
}

#[test]
fn it_takes_ten_wasted_requests_or_an_eighth_of_those_in_flight() {
    assert_eq!([0, 160].map(|in_flight| waste_needed(&mut Gate::new(), in_flight, 0)), [Some(10), Some(20)]);
}

#[test]
fn three_slow_answers_cancel_a_wasted_request_and_old_waste_is_forgotten() {
    for (slow_answers, now, needed) in [(0, 2000, 1), (0, 2001, 10), (3, 0, 2), (4, 0, 3)] {
        let mut gate = Gate::new();
        (0..9).for_each(|_| gate.wasted(QUEUE, 0, at(0)));
        (0..slow_answers).for_each(|_| gate.served_late());
        assert_eq!(waste_needed(&mut gate, 0, now), Some(needed));
    }
}

#[test]
fn answers_under_the_limit_cancel_waste_too() {
    let (mut gate, [first, second, third, _]) = full(QUEUE, 1);
    for (slot, has_waste) in [(first, true), (second, true), (third, false)] {
        gate.release(slot, Answer, at(900));
        assert_eq!(gate.has_waste(), has_waste);
    }
}

#[test]
fn the_highest_priority_runs_first_and_its_oldest_until_there_is_waste() {
    for (wasted, fates) in [(9, ["runs", "waits", "waits"]), (10, ["waits", "runs", "waits"])] {
        let (mut gate, [slot, ..]) = full(QUEUE, wasted);
        let tickets = [Normal, Normal, Sheddable].map(|priority| enter(&mut gate, priority, 0));
        assert_eq!(tickets.map(|ticket| fate(&mut gate, ticket)), ["waits"; 3]);
        gate.release(slot, Answer, at(900));
        gate.advance(at(900));
        assert_eq!(gate.effects.wake.len(), 1);
        assert_eq!(tickets.map(|ticket| fate(&mut gate, ticket)), fates);
    }
}

#[test]
fn a_full_queue_sheds_the_oldest_of_the_lowest_priority() {
    let (mut gate, _) = full(QUEUE, 0);
    let tickets = [Normal, Sheddable, Sheddable, Normal, Critical].map(|priority| enter(&mut gate, priority, 0));
    assert_eq!(tickets.map(|ticket| fate(&mut gate, ticket)), ["waits", "shed", "waits", "waits", "runs"]);
}

#[test]
fn a_caller_who_leaves_gives_back_a_place_that_it_never_learnt_of() {
    let (mut gate, [slot, ..]) = full(QUEUE, 0);
    gate.release(slot, Answer, at(0));
    let [first, second] = [(); 2].map(|()| enter(&mut gate, Normal, 0));
    gate.leave(first, 0, at(0));
    gate.advance(at(0));
    assert_eq!(fate(&mut gate, second), "runs");
}

#[test]
fn leaving_the_queue_is_waste_after_half_the_congested_latency_and_half_the_longest_wait() {
    for (entered, left, is_waste) in [(0, 499, false), (0, 500, true), (801, 1600, false), (800, 1600, true)] {
        let (mut gate, _) = full(QUEUE, 0);
        enter(&mut gate, Normal, 0);
        let ticket = enter(&mut gate, Normal, entered);
        gate.leave(ticket, 0, at(left));
        assert_eq!(gate.has_waste(), is_waste, "from {entered} to {left}");
    }
}

#[test]
fn requests_that_wait_count_among_those_in_flight_of_which_an_eighth_must_be_lost() {
    // Only waste puts a limit on critical requests.
    for (lost, fifth_critical) in [(19, "runs"), (20, "waits")] {
        let (mut gate, _) = full(QUEUE, 0);
        gate.max_waiting = 200;
        (0..156).for_each(|_| _ = enter(&mut gate, Normal, 0));
        (0..lost).for_each(|_| gate.lost_to_the_wait(Normal, ms(1000), 4, at(1000)));
        let [.., fifth] = [(); 5].map(|()| enter(&mut gate, Critical, 1000));
        assert_eq!(fate(&mut gate, fifth), fifth_critical);
    }
}

#[test]
fn a_limit_that_did_not_help_lets_everyone_run_and_is_not_soon_tried_again() {
    for (congested, rest) in [(100, 10_000), (2000, 20_000)] {
        for wasted in [0, 10] {
            let (mut gate, _) = full(Evidence { congested: ms(congested), ..QUEUE }, wasted);
            let ticket = enter(&mut gate, Normal, 0);
            gate.advance(at(60_000));
            assert_eq!((fate(&mut gate, ticket), gate.has_waste()), ("runs", false));
            assert!(gate.effects.events.is_empty() && gate.wary_until < at(0));
            gate.climbed(QUEUE, at(59_999 + rest));
            assert_eq!(gate.current(), None);
            // Waste is news if the limit was tried without any.
            assert_eq!(waste_needed(&mut gate, 0, 59_999 + rest).is_some(), wasted == 0);
            gate.climbed(QUEUE, at(60_000 + rest));
            assert_eq!(gate.current(), Some(2));
        }
    }
}

#[test]
fn shedding_refuses_the_overdue_is_announced_once_and_leaves_the_gate_wary_for_a_minute() {
    let mut gate = Gate::new();
    gate.max_waiting = 1;
    (0..10).for_each(|_| gate.wasted(Evidence { knee: 16, ..QUEUE }, 0, at(0)));
    // After the first answer, twice the load takes twice as long.
    let mut now = 0;
    for load in [1].into_iter().chain([5; 10]).chain([10; 5]) {
        let slots: Vec<_> = (0..load).map(|_| take_slot(&mut gate, now)).collect();
        now += 2 * load;
        slots.into_iter().for_each(|slot| gate.release(slot, Answer, at(now)));
    }
    let [.., last] = [(); 17].map(|()| enter(&mut gate, Normal, 300));
    for (now, expected) in [(349, "waits"), (350, "shed")] {
        gate.advance(at(now));
        assert_eq!(fate(&mut gate, last), expected);
    }
    gate.advance(at(2350));
    assert!(matches!(gate.effects.events[..], [EventKind::Overloaded { limit: 16 }, EventKind::OverloadEnded {}]));
    assert_eq!(gate.wary_until, at(62_350));
}

#[test]
fn a_route_shares_the_queue_from_a_quarter_of_its_latency() {
    let (gate, _) = full(QUEUE, 0);
    assert_eq!([249, 250].map(|took| gate.shares_the_queue(Evidence { congested: ms(took), ..QUEUE })), [false, true]);
}

#[test]
fn a_guess_gives_way_to_evidence_and_its_places_do_not_carry_over() {
    let guess = Evidence { unloaded: ms(0), ..QUEUE };
    let (mut gate, [old, ..]) = full(guess, 10);
    assert_eq!([guess, QUEUE].map(|evidence| gate.shares_the_queue(evidence)), [true, false]);
    for (evidence, episode) in [(guess, 1), (QUEUE, 2), (QUEUE, 2)] {
        gate.climbed(evidence, at(0));
        assert_eq!(gate.current(), Some(episode));
    }
    take_slot(&mut gate, 0);
    gate.release(old, Answer, at(0));
    assert_eq!(gate.snapshot().unwrap().running, 1);
}
