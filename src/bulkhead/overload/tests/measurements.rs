use super::super::arrivals::Arrivals;
use super::super::curve::{Curve, Mean};
use super::super::routes::Routes;
use super::{at, ms};

/// From rows of concurrency, latency and the number of such answers.
fn curve(answers: &[(u32, f32, u32)]) -> Curve {
    let curve = Curve::default();
    for &(concurrency, latency, count) in answers {
        (0..count).for_each(|_| curve.add(concurrency, latency));
    }
    curve
}

#[test]
fn a_stall_is_timed_from_the_16th_unanswered_request_and_reported_from_the_32nd() {
    let arrivals = Arrivals::default();
    for start in [0, 1000] {
        let arrive = |nth: u64| Some((nth, arrivals.stall(arrivals.add(), at(start + 10 * nth))?));
        let (nth, stall) = (1..100).find_map(arrive).unwrap();
        assert_eq!((nth, stall.lasted, stall.arrivals), (32, ms(160), 16));
        arrivals.answered();
    }
    assert_eq!(arrivals.since(60), 4);
    assert!(arrivals.stall(60, at(2000)).is_none(), "an answer has overtaken that request");
}

#[test]
fn routes_whose_hashes_collide_are_kept_apart_until_eight_slots_are_taken() {
    let routes = Routes::new();
    let arrive = |nth: u64| routes.get(routes.find(nth << 16 | 0xffff)).arrivals.add();
    assert_eq!((0..10).map(arrive).collect::<Vec<_>>(), [1, 1, 1, 1, 1, 1, 1, 1, 1, 2]);
    assert_eq!(arrive(7), 2);
}

#[test]
fn a_mean_is_exact_at_first_and_then_gives_a_sample_an_eighth() {
    let mean = Mean::default();
    mean.add(2.0);
    mean.add(4.0);
    assert_eq!(mean.value(), 3.0);
    (0..20).for_each(|_| mean.add(3.0));
    mean.add(11.0);
    assert_eq!(mean.value(), 4.0);
}

#[test]
fn a_level_with_few_samples_sets_the_lowest_latency_only_with_a_margin() {
    assert_eq!(curve(&[]).lowest(), None);
    assert_eq!(curve(&[(1, 3.0, 1), (8, 4.0, 3)]).lowest(), Some(3.0));
    assert_eq!(curve(&[(1, 3.0, 1), (8, 4.0, 4)]).lowest(), Some(4.0));
    assert_eq!(curve(&[(1, 3.0, 1), (u32::MAX, 9.0, 4)]).lowest(), Some(6.0));
}

#[test]
fn a_climb_is_measured_from_a_quarter_of_the_concurrency_and_may_not_be_too_steep() {
    // A queue would make it 4 times as slow at 12 as at 3, and 3 times that is too steep.
    let queue = curve(&[(1, 0.1, 1), (3, 0.5, 1), (6, 0.9, 1), (12, 2.0, 200)]);
    assert_eq!([0.95, 1.0, 5.9, 6.1].map(|latency| queue.has_climbed(latency, 2.0)), [false, true, true, false]);
    assert!(!curve(&[(6, 0.5, 1), (12, 2.0, 200)]).has_climbed(2.0, 2.0));
}

#[test]
fn capacity_is_the_best_of_the_quick_levels_and_the_usual_throughput() {
    let curve = curve(&[(3, 0.5, 1), (12, 1.5, 1), (48, 4.0, 1)]);
    let capacity = |latency| (curve.highest_concurrency(latency), curve.highest_throughput(latency));
    assert_eq!([0.4, 1.4, 1.5].map(capacity), [(1.0, 0.0), (3.0, 6.0), (12.0, 8.0)]);
    curve.add_quick(10, 0.25);
    assert_eq!(capacity(1.5), (20.0, 40.0));
}
