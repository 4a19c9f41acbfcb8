//! What only a fleet or a response body does to a breaker. The rest is tested from outside.

use std::sync::Arc;
use std::time::Duration;

use super::machine::{Admission, Entry, Machine};
use super::window::Mark;
use super::{BreakerConfig, BreakerState, Order, Window};
use crate::event::FleetUpdate;
use crate::settings::Section;
use crate::time::Time;

fn machine(config: BreakerConfig) -> (Machine, Time) {
    let now = Time::now();
    (Machine::new(Arc::new(config.resolve()), now), now)
}

fn call(machine: &mut Machine, mark: Mark, now: Time) -> Option<Entry> {
    let Admission::Counted(ticket) = machine.admit(now, Time::NEVER, false) else { panic!("not admitted") };
    machine.record(ticket, mark, now)
}

fn wait_for_trial(machine: &mut Machine) -> Time {
    let trial = machine.open_until().unwrap();
    machine.advance(trial);
    trial
}

fn half_open(config: BreakerConfig) -> (Machine, Time) {
    let (mut breaker, now) = machine(config);
    breaker.obey(Order::FleetOpened, now);
    let now = wait_for_trial(&mut breaker);
    (breaker, now)
}

#[test]
fn only_its_own_calls_make_news() {
    let (mut breaker, now) = machine(BreakerConfig::default().consecutive_failures(1).probes(1));
    for (order, state) in [(Order::FleetOpened, BreakerState::Open), (Order::FleetClosed, BreakerState::Closed)] {
        breaker.obey(order, now);
        assert!(breaker.state() == state && breaker.take_fleet_update().is_none());
    }
    call(&mut breaker, Mark::Failure, now);
    assert!(matches!(breaker.take_fleet_update(), Some(FleetUpdate::Opened(time)) if time == Duration::from_secs(5)));
    let now = wait_for_trial(&mut breaker);
    call(&mut breaker, Mark::Success, now);
    assert!(matches!(breaker.take_fleet_update(), Some(FleetUpdate::Recovered)));
}

#[test]
fn a_fleet_overrules_neither_an_operator_nor_a_breaker_that_is_off() {
    let (mut breaker, now) = machine(BreakerConfig::default().enabled(false));
    breaker.obey(Order::FleetOpened, now);
    assert_eq!(breaker.state(), BreakerState::Closed);
    breaker.obey(Order::ForceOpen, now);
    breaker.obey(Order::FleetClosed, now);
    assert_eq!(breaker.state(), BreakerState::ForcedOpen);
}

#[test]
fn a_held_breaker_asks_for_its_turn_and_probes_when_the_hold_ends() {
    let (mut breaker, now) = half_open(BreakerConfig::default());
    let until = now.plus(Duration::from_secs(1));
    assert!(!breaker.hold_probes(until));
    assert!(matches!(breaker.admit(now, Time::NEVER, false), Admission::Refused { setting: "fleet", .. }));
    assert_eq!([breaker.hold_probes(until), breaker.hold_probes(until)], [true, false]);
    assert!(matches!(breaker.admit(until, Time::NEVER, false), Admission::Counted(_)));
    assert_eq!([breaker.hold_probes(until), breaker.hold_probes(until)], [true, true]);
}

#[test]
fn a_breaker_whose_probe_has_failed_asks_for_no_turn() {
    let (mut breaker, now) = half_open(BreakerConfig::default());
    call(&mut breaker, Mark::Failure, now);
    assert!(!breaker.hold_probes(now));
}

#[test]
fn bodies_that_break_count_as_failures_in_a_row() {
    let (mut breaker, now) = machine(BreakerConfig::default().window(Window::Calls(50)).consecutive_failures(3));
    for broken in 1..=3 {
        assert_eq!(breaker.state(), BreakerState::Closed);
        let entry = call(&mut breaker, Mark::Success, now).unwrap();
        breaker.amend(entry, now);
        assert_eq!((breaker.totals().calls, breaker.totals().failures), (broken, broken));
    }
    assert_eq!(breaker.state(), BreakerState::Open);
}

#[test]
fn a_body_counts_only_in_the_state_that_admitted_its_call() {
    let (mut breaker, now) = machine(BreakerConfig::default());
    let old = call(&mut breaker, Mark::Success, now).unwrap();
    breaker.obey(Order::FleetOpened, now);
    let now = wait_for_trial(&mut breaker);
    let probe = call(&mut breaker, Mark::Success, now).unwrap();
    for (entry, state) in [(old, BreakerState::HalfOpen), (probe, BreakerState::Open)] {
        breaker.amend(entry, now);
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn a_turn_that_passes_unused_is_worth_one_probe() {
    let (mut breaker, now) = half_open(BreakerConfig::default());
    let held = now.plus(Duration::from_secs(1));
    let mut admits_after = |holds: &[Time]| {
        holds.iter().for_each(|&until| _ = breaker.hold_probes(until));
        matches!(breaker.admit(now, Time::NEVER, false), Admission::Counted(_))
    };
    assert_eq!([&[held, held][..], &[Time::PAST, held], &[held]].map(&mut admits_after), [false, true, false]);
}

#[test]
fn a_probe_holds_its_slot_until_its_callers_deadline_and_then_fails_nothing() {
    let (mut breaker, now) = half_open(BreakerConfig::default().probes(1));
    let deadline = now.plus(Duration::from_secs(1));
    assert!(matches!(breaker.admit(now, deadline, true), Admission::Counted(_)));
    for (time, is_full) in [(now, true), (deadline, false)] {
        breaker.advance(time);
        assert_eq!((breaker.state(), breaker.is_refusing()), (BreakerState::HalfOpen, is_full));
    }
}
