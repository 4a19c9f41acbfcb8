//! What only a fleet, a response body or a preset does to a breaker. The rest is tested from outside.

mod bodies;
mod evidence;
mod routes;
mod silence;
mod trial;
mod window;

use std::sync::Arc;
use std::time::Duration;

use super::machine::Machine;
use super::tally::Tally;
use super::ticket::{Admission, Entry, Ticket, Traffic};
use super::window::Mark;
use super::{Admitted, Breaker, BreakerConfig, BreakerHandle, BreakerState, Order, Patience, Window};
use crate::event::{FleetUpdate, Reporter};
use crate::eviction::{Evictable, Retention};
use crate::settings::Section;
use crate::testing::ms;
use crate::time::Time;
use crate::{Cause, Verdict};

fn machine(config: BreakerConfig) -> (Machine, Time) {
    let now = Time::now();
    (Machine::new(Arc::new(config.resolve()), now), now)
}

/// Asks for a call that cannot wait. Returns its ticket if it is counted.
fn admit(machine: &mut Machine, now: Time) -> Option<Ticket> {
    admit_with(machine, Patience::None, now).ok()
}

fn admit_with(machine: &mut Machine, patience: Patience, now: Time) -> Result<Ticket, Admission> {
    machine.advance(now);
    let number = machine.evidence.next_number();
    machine.evidence.note_traffic(Traffic { sent: number.0 + 1, released: 0 });
    let ticket = Ticket { generation: machine.generation(), number, is_probe: false };
    match machine.admit(number, patience, now) {
        Admission::Counted => Ok(ticket),
        Admission::Probe => Ok(Ticket { is_probe: true, ..ticket }),
        other => Err(other),
    }
}

fn call(machine: &mut Machine, mark: Mark, now: Time) -> Option<Entry> {
    let ticket = admit(machine, now).expect("it is admitted");
    machine.record(ticket, mark, false, now)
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
    assert!(matches!(breaker.take_fleet_update(), Some(FleetUpdate::Opened(time)) if time == ms(250)));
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
    assert!(matches!(admit_with(&mut breaker, Patience::None, now), Err(Admission::Refused { setting: "fleet", .. })));
    assert_eq!([breaker.hold_probes(until), breaker.hold_probes(until)], [true, false]);
    assert!(admit(&mut breaker, until).is_some());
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
        assert_eq!((breaker.evidence.totals().calls, breaker.evidence.totals().failures), (broken, broken));
    }
    assert_eq!(breaker.state(), BreakerState::Open);
}

#[test]
fn a_body_counts_only_in_the_state_that_admitted_its_call() {
    let (mut breaker, now) = machine(BreakerConfig::default().probes(2));
    let old = call(&mut breaker, Mark::Success, now).unwrap();
    breaker.obey(Order::FleetOpened, now.plus(ms(1)));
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
        admit(&mut breaker, now).is_some()
    };
    assert_eq!([&[held, held][..], &[Time::PAST, held], &[held]].map(&mut admits_after), [false, true, false]);
}

#[test]
fn bodies_that_break_out_of_order_each_replace_their_own_success() {
    let (mut breaker, now) = machine(BreakerConfig::default().window(Window::Calls(50)));
    let entries = [Mark::Success; 3].map(|mark| call(&mut breaker, mark, now).unwrap());
    entries.into_iter().rev().for_each(|entry| breaker.amend(entry, now));
    assert_eq!((breaker.evidence.totals().calls, breaker.evidence.totals().failures), (3, 3));
}

#[test]
fn a_success_that_could_complete_min_calls_or_end_a_run_of_failures_is_not_just_tallied() {
    for blemish in [Mark::Failure, Mark::Slow] {
        let (mut breaker, now) = machine(BreakerConfig::default().window(Window::Calls(50)).min_calls(4));
        let is_calm = [Mark::Success, blemish, Mark::Success, Mark::Success, Mark::Failure].map(|mark| {
            call(&mut breaker, mark, now);
            breaker.calm_until() > now
        });
        assert_eq!(is_calm, [true, false, false, true, false]);
    }
}

#[test]
fn the_tally_numbers_successes_only_while_it_is_open_and_current() {
    let tally = Tally::new();
    let now = Time::now();
    let until = now.plus(ms(1));
    tally.close();
    tally.reopen(7, until);
    let tries = [(now, true), (until, true), (now, false), (now, true)];
    assert_eq!(tries.map(|(time, is_current)| tally.add(time, || is_current)), [Some(8), None, None, Some(9)]);
    assert_eq!(tally.close(), 9);
    assert_eq!(tally.add(now, || true), None);
}

#[test]
fn new_thresholds_apply_to_the_results_so_far_unless_the_window_changes_shape() {
    let strict = || BreakerConfig::default().failure_rate(0.5).min_calls(1);
    for (config, state) in [(strict(), BreakerState::Open), (strict().window(Window::Calls(5)), BreakerState::Closed)] {
        let (mut breaker, now) = machine(BreakerConfig::default());
        call(&mut breaker, Mark::Failure, now);
        call(&mut breaker, Mark::Success, now);
        breaker.reconfigure(Arc::new(config.resolve()), now);
        assert_eq!(breaker.state(), state);
    }
}

/// Sends `calls` calls at once at `now`, and fails them.
fn fail_many(machine: &mut Machine, calls: u32, now: Time) {
    let tickets: Vec<_> = (0..calls).filter_map(|_| admit(machine, now)).collect();
    tickets.into_iter().for_each(|ticket| _ = machine.record(ticket, Mark::Failure, false, now));
}

#[test]
fn by_default_it_takes_fifty_failures_in_a_row_that_span_a_second() {
    for (min_calls, failures, span, opens) in [
        (20, 50, 1000, true),
        (20, 49, 1000, false),
        (20, 500, 999, false),
        (100, 99, 1000, false),
        (100, 100, 1000, true),
    ] {
        let (mut breaker, now) = machine(BreakerConfig::default().min_calls(min_calls));
        fail_many(&mut breaker, failures - 1, now);
        fail_many(&mut breaker, 1, now.plus(ms(span)));
        assert_eq!(breaker.state() == BreakerState::Open, opens, "{min_calls}, {failures}, {span}");
    }
}

#[test]
fn calls_that_are_still_running_among_the_failures_keep_it_closed() {
    for (running, opens) in [(5, true), (6, false)] {
        let (mut breaker, now) = machine(BreakerConfig::default());
        fail_many(&mut breaker, 99, now);
        (0..running).for_each(|_| _ = admit(&mut breaker, now));
        fail_many(&mut breaker, 1, now.plus(ms(1000)));
        assert_eq!(breaker.state() == BreakerState::Open, opens, "{running}");
    }
}

#[test]
fn only_a_success_that_was_sent_after_the_failures_began_contradicts_them() {
    let (mut breaker, start) = machine(BreakerConfig::default());
    let older = [(); 2].map(|()| admit(&mut breaker, start).unwrap());
    fail_many(&mut breaker, 60, start);
    let newer = admit(&mut breaker, start).unwrap();
    breaker.record(older[0], Mark::Success, false, start);
    let now = start.plus(ms(1000));
    fail_many(&mut breaker, 1, now);
    for (ticket, state) in [(older[1], BreakerState::Open), (newer, BreakerState::Closed)] {
        breaker.record(ticket, Mark::Success, false, now);
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn the_quick_failures_of_a_burst_are_held_against_all_its_calls() {
    for (failures, opens) in [(49, false), (50, true)] {
        let (mut breaker, now) = machine(BreakerConfig::default().failure_rate(0.5));
        let tickets: Vec<_> = (0..100).filter_map(|_| admit(&mut breaker, now)).collect();
        tickets[..failures].iter().for_each(|&ticket| _ = breaker.record(ticket, Mark::Failure, false, now));
        assert_eq!(breaker.state() == BreakerState::Open, opens);
    }
}

#[test]
fn a_probe_that_hangs_makes_room_for_others_which_nobody_waits_for_and_may_still_close_it() {
    let (mut breaker, start) = half_open(BreakerConfig::default());
    let first = admit(&mut breaker, start).unwrap();
    let mut ask = |later| match admit_with(&mut breaker, Patience::ForAnswer, start.plus(ms(later))) {
        Ok(_) => 'p',
        Err(Admission::Wait(_)) => 'w',
        Err(_) => '-',
    };
    // Once the wait for the first is over, two calls are refused between two probes.
    let admissions = [499, 600, 601, 9000, 9999, 10_000, 11_400, 11_400, 11_400, 11_400].map(&mut ask);
    assert_eq!(String::from_iter(admissions), "wpwpw---p-");
    breaker.record(first, Mark::Success, false, start.plus(ms(11_400)));
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[test]
fn a_batch_waits_up_to_its_limit_and_then_sends_first_attempts_unless_the_outage_is_a_new_one() {
    let (mut breaker, opened) = machine(BreakerConfig::default().open_for(Duration::MAX));
    breaker.obey(Order::FleetOpened, opened);
    let mut ask = |later, is_retry| {
        admit_with(&mut breaker, Patience::Batch { limit: ms(5000), is_retry }, opened.plus(ms(later)))
    };
    assert!(matches!(ask(4999, false), Err(Admission::Wait(_))));
    assert!(ask(5000, false).is_ok());
    assert!(matches!(ask(5000, true), Err(Admission::Refused { .. })));
    assert!(matches!(ask(65_001, false), Err(Admission::Wait(_))));
}

fn shared(config: BreakerConfig, order: Option<Order>) -> Arc<Breaker> {
    Breaker::new(Arc::new(config.resolve()), order, Reporter::default())
}

#[test]
fn an_open_breaker_is_kept_for_ten_minutes_after_its_trial_was_due_and_an_order_for_good() {
    let tripped = shared(BreakerConfig::default(), Some(Order::FleetOpened));
    let due = tripped.at(Time::now(), |machine| machine.open_until()).unwrap();
    let retention = [600_000, 600_001].map(|later| tripped.retention(due.plus(ms(later))));
    assert_eq!(retention, [Retention::Troubled, Retention::Idle]);
    let forced = shared(BreakerConfig::default(), Some(Order::ForceOpen));
    assert!(forced.retention(Time::NEVER) == Retention::Ordered);
}

#[test]
fn only_the_body_of_a_success_is_followed_and_that_of_a_retry_counts_for_nothing() {
    let breaker = shared(BreakerConfig::default().consecutive_failures(1), None);
    let admit = || Admitted::by(&breaker).unwrap();
    assert!(admit().record(&Verdict::success(), false, Time::now()).is_none());
    let repeated = |mut verdict: Verdict| {
        verdict.is_repeat = true;
        admit().record(&verdict, true, Time::now())
    };
    assert!(repeated(Verdict::transient()).is_none());
    repeated(Verdict::success()).unwrap().fail(Cause::ConnectionReset);
    assert!(breaker.is_closed());
    admit().record(&Verdict::success(), true, Time::now()).unwrap().fail(Cause::ConnectionReset);
    assert!(!breaker.is_closed());
}

#[cfg(feature = "redis")]
#[test]
fn a_breaker_in_shadow_mode_tells_its_fleet_nothing() {
    for shadow in [false, true] {
        let breaker = shared(BreakerConfig::default().consecutive_failures(1).shadow(shadow), None);
        let (sender, updates) = std::sync::mpsc::channel();
        breaker.reporter.join_fleet(move |_, update| sender.send(update).unwrap());
        Admitted::by(&breaker).unwrap().record(&Verdict::transient(), false, Time::now());
        assert_eq!(matches!(updates.try_recv(), Ok(FleetUpdate::Opened(_))), !shadow);
    }
}

#[test]
fn successes_that_were_counted_without_the_lock_are_counted_once() {
    let breaker = shared(BreakerConfig::default(), None);
    for calls in 1..=3 {
        Admitted::by(&breaker).unwrap().record(&Verdict::success(), false, Time::now());
        assert_eq!(BreakerHandle(Arc::clone(&breaker)).snapshot().calls, calls);
    }
}

#[test]
fn only_a_breaker_that_is_closed_admits_a_call_without_a_decision() {
    let on = BreakerConfig::default;
    // Whether it admits, and whether it counts nothing.
    let cases = [
        (on(), None, (true, false)),
        (on().enabled(false), None, (true, true)),
        (on(), Some(Order::ForceClosed), (true, true)),
        (on(), Some(Order::ForceOpen), (false, false)),
        (on(), Some(Order::FleetOpened), (false, false)),
    ];
    for (config, order, expected) in cases {
        let breaker = shared(config, order);
        assert_eq!((Admitted::by(&breaker).is_ok(), breaker.is_bypassed()), expected, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_until_its_time_is_up() {
    let breaker = shared(BreakerConfig::default(), Some(Order::FleetOpened));
    let until = breaker.at(Time::now(), |machine| machine.open_until()).unwrap();
    tokio::time::advance(until.since(Time::now()) - ms(1)).await;
    assert_eq!(Admitted::by(&breaker).err().unwrap().retry_after(), Some(ms(1)));
    tokio::time::advance(ms(1)).await;
    assert!(Admitted::by(&breaker).is_ok());
}

#[test]
fn a_breaker_that_is_off_counts_nothing() {
    let (mut breaker, now) = machine(BreakerConfig::default().enabled(false));
    assert!(matches!(admit_with(&mut breaker, Patience::None, now), Err(Admission::Uncounted)));
}

#[test]
fn a_fleet_learns_whether_a_breaker_has_a_use_for_a_turn_to_probe() {
    let closed = BreakerHandle(shared(BreakerConfig::default(), None));
    assert!(!closed.hold_probes(Time::PAST));
}
