//! The thresholds by which replicas are judged and chosen.

use std::sync::LazyLock;
use std::time::Duration;

use super::latency::Latency;
use super::{Answer, Change, Choice, EndpointState, Pool, Replica, Wanted};
use crate::time::Time;
use crate::{Cause, seed_jitter};

const FAILURE: Answer = Answer::Failure { cause: Cause::Status(500), may_have_run: true };

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many milliseconds into a test.
fn at(millis: u64) -> Time {
    static START: LazyLock<Time> = LazyLock::new(Time::now);
    START.plus(ms(millis))
}

fn success(millis: u64) -> Answer {
    Answer::Success { latency: ms(millis) }
}

/// A replica that has given `answers`, all at the start.
fn replica(answers: &[Answer]) -> Replica<char> {
    let mut replica = Replica::new('a', at(0));
    for &answer in answers {
        replica.start(false, 0, at(0));
        replica.finish(answer, at(0));
    }
    replica
}

fn choice(address: char) -> Choice<char> {
    Choice { address, is_probe: false, is_promising: true }
}

/// A pool of `a`, `b` and the standby `s`, each of which has given its answer three times.
fn pool(answers: [Answer; 3]) -> Pool<char> {
    let mut pool = Pool::new();
    pool.set(&['a', 'b'], &['s'], at(0));
    for (address, answer) in "abs".chars().zip(answers) {
        for _ in 0..3 {
            pool.start(&choice(address), at(0));
            pool.finish(&choice(address), answer, at(0));
        }
    }
    pool.judge(at(0));
    pool
}

fn choose(pool: &Pool<char>, tried: &[char], now: Time) -> Choice<char> {
    pool.choose(&Wanted { tried, unavailable: &[], is_repeatable: true, can_be_copied: true }, now).unwrap()
}

fn states(pool: &Pool<char>, now: Time) -> Vec<EndpointState> {
    pool.replicas().iter().map(|replica| pool.state_of(replica, now)).collect()
}

/// The usual and the tolerated latency after `samples`, in whole microseconds.
fn estimate(samples: &[u64]) -> Option<[f64; 2]> {
    let mut latency = Latency::default();
    samples.iter().for_each(|&sample| latency.add(ms(sample)));
    Some([latency.usual()?, latency.tolerated()?].map(|time| (time.as_secs_f64() * 1e6).round()))
}

fn wanted(is_repeatable: bool) -> Wanted<'static, char> {
    Wanted { tried: &[], unavailable: &[], is_repeatable, can_be_copied: is_repeatable }
}

#[test]
fn the_usual_latency_starts_as_the_least_of_three_and_twice_that_is_tolerated() {
    assert_eq!(estimate(&[90, 10]), None);
    assert_eq!(estimate(&[90, 10, 30]), Some([10_000.0, 20_000.0]));
    assert_eq!(estimate(&[0, 0, 0]), Some([500.0, 1000.0]));
}

#[test]
fn an_outlier_counts_as_a_factor_of_ten_and_widens_the_tolerance_for_a_while() {
    // A weight of a fifth moves each average by the fifth root of ten, 1.5849.
    assert_eq!(estimate(&[10, 10, 10, 60_000]), Some([15_849.0, 50_238.0]));
    assert_eq!(estimate(&[100, 100, 100, 1]), Some([63_096.0, 200_000.0]));
    assert_eq!(estimate(&[&[10, 10, 10, 60_000][..], &[10; 100]].concat()), Some([10_000.0, 20_000.0]));
}

#[test]
fn a_replica_is_sound_while_under_a_fifth_of_its_recent_answers_fail() {
    // At a twentieth each, four failures make 18.5% and five 22.6%, which successes bring to 21.5, 20.4 and 19.4%.
    for (failures, successes, is_sound) in [(4, 0, true), (5, 0, false), (5, 2, false), (5, 3, true)] {
        let answers = [vec![FAILURE; failures], vec![Answer::Alive; successes]].concat();
        assert_eq!(replica(&answers).is_sound(), is_sound, "{failures} failures, {successes} successes");
    }
}

#[test]
fn a_replica_is_failing_only_if_it_does_much_worse_than_its_peers() {
    // Where a fifth fail, eight in a row is the first run with a chance below 1 in 100,000.
    for (peers_rate, run) in [(0.0, 3), (0.2, 8)] {
        assert!(!replica(&vec![FAILURE; run - 1]).judge(peers_rate, at(0)));
        let mut failing = replica(&vec![FAILURE; run]);
        assert_eq!([failing.judge(peers_rate, at(0)), failing.judge(peers_rate, at(0))], [true, false]);
        assert_eq!(failing.cause(), Some(Cause::Status(500)));
    }
    let half = [FAILURE, Answer::Alive].repeat(100);
    assert_eq!([0.15, 0.25].map(|peers_rate| replica(&half).judge(peers_rate, at(0))), [true, false]);
}

#[test]
fn three_requests_unanswered_for_five_seconds_and_ten_usual_latencies_are_a_hang() {
    for (usual, requests, patience, hangs) in [(10, 3, 5000, true), (1000, 3, 10_000, true), (10, 2, 5000, false)] {
        let mut replica = replica(&[FAILURE, success(usual), success(usual), success(usual)]);
        (0..requests).for_each(|_| replica.start(false, 0, at(0)));
        assert_eq!([patience - 1, patience].map(|time| replica.judge(0.0, at(time))), [false, hangs]);
        assert_eq!(replica.cause(), None);
    }
}

#[test]
fn silence_adds_up_over_abandoned_requests_but_not_between_them() {
    let mut replica = replica(&[]);
    for sent in [0, 10_000] {
        replica.start(false, 0, at(sent));
        replica.finish(Answer::None, at(sent + 2000));
    }
    replica.start(false, 0, at(20_000));
    assert_eq!([20_999, 21_000].map(|time| replica.judge(0.0, at(time))), [false, true]);
}

#[test]
fn a_replica_comes_back_over_as_long_as_it_was_away_between_one_and_ten_seconds() {
    for (away, ramp) in [(100, 1000), (4000, 4000), (60_000, 10_000)] {
        let mut replica = replica(&[FAILURE; 20]);
        assert!(replica.judge(0.0, at(0)) && replica.recover(at(away)) && replica.is_sound());
        let percent = [0, ramp / 2, ramp].map(|time| (replica.share(at(away + time)) * 100.0).round());
        assert_eq!(percent, [10.0, 55.0, 100.0]);
    }
}

#[test]
fn probes_thin_out_from_one_call_in_50_to_one_in_400_until_it_serves_again() {
    let mut replica = replica(&[]);
    let mut call = 0;
    let mut now = 0;
    for (calls, wait) in [(50, 250), (100, 500), (200, 1000), (400, 2000), (400, 2000)] {
        call += calls;
        now += wait;
        let is_due = |(call, now)| replica.is_due_a_probe(&wanted(true), call, at(now));
        assert_eq!([(call - 1, now), (call, now - 1), (call, now)].map(is_due), [false, false, true]);
        replica.start(true, call, at(now));
    }
    replica.start(false, call, at(now));
    assert!(replica.is_due_a_probe(&wanted(true), call + 50, at(now + 250)));
}

#[test]
fn a_quiet_client_probes_after_30_seconds_or_60_if_the_request_could_be_lost() {
    let unsent = Answer::Failure { cause: Cause::ConnectionRefused, may_have_run: false };
    for (failure, is_repeatable, wait) in [(FAILURE, true, 30_000), (unsent, false, 30_000), (FAILURE, false, 60_000)] {
        let mut replica = replica(&[failure; 3]);
        replica.judge(0.0, at(0));
        assert_eq!(
            [wait - 1, wait].map(|time| replica.is_due_a_probe(&wanted(is_repeatable), 1, at(time))),
            [false, true]
        );
    }
}

#[test]
fn a_retry_prefers_an_untried_replica_and_only_a_sound_one_is_promising() {
    let healthy = pool([success(10); 3]);
    for (tried, address, is_promising) in
        [(&['a'][..], 'b', true), (&['a', 'b'], 's', true), (&['a', 'b', 's', 'a', 's'], 'b', false)]
    {
        let choice = choose(&healthy, tried, at(0));
        assert_eq!((choice.address, choice.is_promising), (address, is_promising));
    }
    let wanted = Wanted { tried: &[], unavailable: &['a', 's'], is_repeatable: true, can_be_copied: true };
    let last_resort = pool([success(10), FAILURE, success(10)]).choose(&wanted, at(0)).unwrap();
    assert!(last_resort.address == 'b' && last_resort.is_probe && !last_resort.is_promising);
}

#[test]
fn a_slow_replica_serves_only_when_the_others_are_busy_and_a_standby_sets_no_standard() {
    // 50 ms is 2.5 times what is tolerated, so each request there weighs 6.25.
    let mut pool = pool([success(10), success(50), success(1)]);
    assert_eq!(states(&pool, at(0)), [EndpointState::Healthy, EndpointState::Slow, EndpointState::Healthy]);
    for address in "aaaaaabaaaaaab".chars() {
        assert_eq!(choose(&pool, &[], at(0)).address, address);
        pool.start(&choice(address), at(0));
    }
}

#[test]
fn only_a_first_request_probes_and_a_lucky_probe_makes_no_other_replica_slow() {
    for answer in [success(500), FAILURE] {
        let mut pool = pool([success(100), answer, success(100)]);
        let now = at(30_000);
        assert!(!choose(&pool, &['s'], now).is_probe);
        let probe = choose(&pool, &[], now);
        assert!(probe.is_probe && probe.address == 'b');
        assert!(pool.finish(&probe, FAILURE, now).is_none());
        let has_recovered = matches!(pool.finish(&probe, success(1), now), Some(Change::Recovered('b')));
        assert_eq!(has_recovered, matches!(answer, Answer::Failure { .. }));
        assert_eq!(states(&pool, at(40_000)), [EndpointState::Healthy; 3]);
    }
}

#[test]
fn a_probe_is_overdue_after_20_usual_latencies_and_at_least_a_second() {
    let seconds = [10, 1000].map(|usual| pool([success(usual); 3]).patience_with_probe().as_secs());
    assert_eq!(seconds, [1, 20]);
}

#[test]
fn a_replica_that_rejoins_keeps_its_requests_in_flight_and_starts_with_a_tenth_of_its_share() {
    seed_jitter(1);
    let mut pool = pool([Answer::Alive; 3]);
    "aaaabb".chars().for_each(|address| pool.start(&choice(address), at(0)));
    pool.set(&['a'], &[], at(0));
    "bb".chars().for_each(|address| pool.start(&choice(address), at(0)));
    pool.finish(&choice('b'), Answer::Alive, at(0));
    pool.set(&['a', 'b', 'b'], &[], at(0));
    assert_eq!(pool.replicas().iter().map(|replica| replica.in_flight).collect::<Vec<_>>(), [4, 3]);
    assert_eq!(states(&pool, at(0)), [EndpointState::Healthy, EndpointState::RampingUp]);
    let chosen = (0..1000).filter(|_| choose(&pool, &[], at(0)).address == 'b').count();
    assert!((60..=140).contains(&chosen), "{chosen}");
}

#[test]
fn a_short_run_of_failures_is_chance_among_replicas_that_all_fail_often() {
    let mut pool = Pool::new();
    pool.set(&['a', 'b'], &[], at(0));
    let mut answer = |address, answer| {
        pool.start(&choice(address), at(0));
        pool.finish(&choice(address), answer, at(0));
    };
    for address in "ab".chars().cycle().take(40) {
        answer(address, FAILURE);
        answer(address, success(10));
    }
    (0..3).for_each(|_| answer('a', FAILURE));
    assert!(pool.judge(at(0)).is_empty());
}
