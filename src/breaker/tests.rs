//! What only a fleet, a response body or a preset does to a breaker. The rest is tested from outside.

use std::sync::Arc;
use std::time::Duration;

use super::machine::{Admission, Entry, Machine};
use super::tally::Tally;
use super::window::Mark;
use super::{Admitted, Breaker, BreakerConfig, BreakerHandle, BreakerState, Order, Window};
use crate::context::deadline;
use crate::event::{FleetUpdate, Reporter};
use crate::eviction::{Evictable, Retention};
use crate::settings::Section;
use crate::time::Time;
use crate::{Cause, Verdict};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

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
    assert!(matches!(breaker.take_fleet_update(), Some(FleetUpdate::Opened(time)) if time == Duration::from_secs(1)));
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

#[test]
fn bodies_that_break_out_of_order_each_replace_their_own_success() {
    let (mut breaker, now) = machine(BreakerConfig::default().window(Window::Calls(50)));
    let entries = [Mark::Success; 3].map(|mark| call(&mut breaker, mark, now).unwrap());
    entries.into_iter().rev().for_each(|entry| breaker.amend(entry, now));
    assert_eq!((breaker.totals().calls, breaker.totals().failures), (3, 3));
}

#[test]
fn older_calls_that_are_still_running_weigh_against_opening() {
    // The first two go by the failures in a row, and the others by the rate.
    for (min_calls, unanswered, opens) in [(20, 4, true), (20, 5, false), (4, 4, true), (4, 5, false)] {
        let config = BreakerConfig::default().min_calls(min_calls).consecutive_failures(2).allow_for_chance(false);
        let (mut breaker, now) = machine(config);
        breaker.set_unanswered(Some(unanswered));
        (0..4).for_each(|_| _ = call(&mut breaker, Mark::Failure, now));
        assert_eq!(breaker.state() == BreakerState::Open, opens, "{min_calls}, {unanswered}");
    }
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
    let strict = || BreakerConfig::default().consecutive_failures(1).min_calls(1).allow_for_chance(false);
    for (config, state) in [(strict(), BreakerState::Open), (strict().window(Window::Calls(5)), BreakerState::Closed)] {
        let (mut breaker, now) = machine(BreakerConfig::default());
        call(&mut breaker, Mark::Failure, now);
        call(&mut breaker, Mark::Success, now);
        breaker.reconfigure(Arc::new(config.resolve()), now);
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn eager_probes_admit_all_for_a_second_after_a_quiet_time_and_then_make_room_each_second() {
    for (eager, quiet, expected) in [(true, 501, "paap-p"), (true, 500, "p--p-p"), (false, 501, "p-----")] {
        let (mut breaker, start) = half_open(BreakerConfig::default().probes(1).eager_probes(eager));
        let admissions = [0, 0, 999, 1000, 1999, 2000].map(|later| {
            match breaker.admit(start.plus(ms(quiet + later)), Time::NEVER, false) {
                Admission::Counted(_) => 'p',
                Admission::Uncounted => 'a',
                Admission::Refused { .. } => '-',
            }
        });
        assert_eq!(String::from_iter(admissions), expected);
    }
}

#[test]
fn an_outage_is_timed_across_failed_trials_but_anew_after_a_minute_without_calls() {
    for (quiet, is_same_outage) in [(60_000, true), (60_001, false)] {
        let (mut breaker, opened) = machine(BreakerConfig::default());
        assert_eq!(breaker.not_closed_for(opened.plus(ms(1))), Duration::ZERO);
        breaker.obey(Order::FleetOpened, opened);
        let now = wait_for_trial(&mut breaker).plus(ms(quiet));
        call(&mut breaker, Mark::Failure, now);
        assert_eq!(breaker.not_closed_for(now), if is_same_outage { now.since(opened) } else { Duration::ZERO });
    }
}

fn shared(config: BreakerConfig, order: Option<Order>) -> Arc<Breaker> {
    Breaker::new(Arc::new(config.resolve()), order, Reporter::default())
}

#[tokio::test(start_paused = true)]
async fn it_says_how_long_it_will_certainly_refuse() {
    let breaker = shared(BreakerConfig::default().consecutive_failures(1).probes(1), None);
    let now = Time::now();
    assert!(breaker.refusing_for(now).is_none() && !breaker.has_tripped());
    breaker.add_failure(now);
    let open_for = breaker.refusing_for(now).unwrap();
    assert!((ms(1000)..=ms(1200)).contains(&open_for) && breaker.has_tripped());

    tokio::time::advance(open_for).await;
    let probe = Admitted::by(&breaker, &deadline::current()).unwrap();
    assert!(breaker.is_refusing());
    assert_eq!(breaker.refusing_for(Time::now()), Some(Duration::ZERO));
    drop(probe);
    assert_eq!(breaker.refusing_for(Time::now()), None);
}

#[test]
fn an_open_breaker_is_kept_for_ten_minutes_after_its_trial_was_due_and_an_order_for_good() {
    let tripped = shared(BreakerConfig::default(), Some(Order::FleetOpened));
    let due = tripped.at(Time::now(), |machine| machine.open_until()).unwrap();
    let retention = [600_000, 600_001].map(|later| tripped.retention(due.plus(ms(later))));
    assert_eq!(retention, [Retention::Troubled, Retention::Idle]);
    let forced = shared(BreakerConfig::default(), Some(Order::ForceOpen));
    assert!(forced.retention(Time::NEVER) == Retention::Ordered && !forced.has_tripped());
}

#[test]
fn only_the_body_of_a_success_is_followed_and_that_of_a_retry_counts_for_nothing() {
    let breaker = shared(BreakerConfig::default().consecutive_failures(1), None);
    let admit = || Admitted::by(&breaker, &deadline::current()).unwrap();
    assert!(admit().record(&Verdict::success(), false, Time::now()).is_none());
    let repeated = |mut verdict: Verdict| {
        verdict.is_repeat = true;
        admit().record(&verdict, true, Time::now())
    };
    assert!(repeated(Verdict::transient()).is_none());
    repeated(Verdict::success()).unwrap().fail(Cause::ConnectionReset);
    assert!(!breaker.has_tripped());
    admit().record(&Verdict::success(), true, Time::now()).unwrap().fail(Cause::ConnectionReset);
    assert!(breaker.has_tripped());
}

#[cfg(feature = "redis")]
#[test]
fn a_breaker_in_shadow_mode_tells_its_fleet_nothing() {
    for shadow in [false, true] {
        let breaker = shared(BreakerConfig::default().consecutive_failures(1).shadow(shadow), None);
        let (sender, updates) = std::sync::mpsc::channel();
        breaker.reporter.join_fleet(move |_, update| sender.send(update).unwrap());
        breaker.add_failure(Time::now());
        assert_eq!(matches!(updates.try_recv(), Ok(FleetUpdate::Opened(_))), !shadow);
    }
}

#[test]
fn successes_that_were_counted_without_the_lock_are_counted_once() {
    let breaker = shared(BreakerConfig::default(), None);
    for calls in 1..=3 {
        Admitted::by(&breaker, &deadline::current()).unwrap().record(&Verdict::success(), false, Time::now());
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
        assert_eq!((breaker.admit(&deadline::current()).is_ok(), breaker.is_bypassed()), expected, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_until_its_time_is_up() {
    let breaker = shared(BreakerConfig::default(), Some(Order::FleetOpened));
    let until = breaker.at(Time::now(), |machine| machine.open_until()).unwrap();
    tokio::time::advance(until.since(Time::now()) - ms(1)).await;
    assert_eq!(breaker.admit(&deadline::current()).unwrap_err().retry_after(), Some(ms(1)));
    tokio::time::advance(ms(1)).await;
    assert!(breaker.admit(&deadline::current()).is_ok());
}

#[test]
fn a_breaker_that_is_off_counts_nothing() {
    let (mut breaker, now) = machine(BreakerConfig::default().enabled(false));
    assert!(matches!(breaker.admit(now, Time::NEVER, false), Admission::Uncounted));
}

#[test]
fn calls_that_are_still_running_weigh_against_a_run_of_failures() {
    for (unanswered, opens) in [(1, true), (2, false)] {
        let breaker = shared(BreakerConfig::default().consecutive_failures(1), None);
        let mut call = Admitted::by(&breaker, &deadline::current()).unwrap();
        call.expect_more(unanswered);
        call.record(&Verdict::transient(), false, Time::now());
        assert_eq!(breaker.has_tripped(), opens);
    }
}

#[test]
fn a_fleet_learns_whether_a_breaker_has_a_use_for_a_turn_to_probe() {
    let closed = BreakerHandle(shared(BreakerConfig::default(), None));
    assert!(!closed.hold_probes(Time::PAST));
}
