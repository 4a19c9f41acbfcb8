use super::super::arrivals::Stall;
use super::super::profile::{InFlight, Profile};
use super::{after_answers, healthy, in_flight, ms, slowed_to};

#[test]
fn twice_the_unloaded_latency_is_slow_and_three_times_is_congested_unless_harmless() {
    assert_eq!([249, 250].map(|took| healthy().is_slow(ms(took))), [false, true]);
    assert_eq!([370, 380].map(|took| slowed_to(took).is_congested()), [false, true]);
    assert_eq!([370, 380].map(|took| slowed_to(took).has_climbed()), [false, true]);
    let quick = || after_answers(Profile::default(), in_flight(3), 5);
    assert_eq!([45, 55].map(|took| after_answers(quick(), in_flight(12), took).is_congested()), [false, true]);
}

#[test]
fn a_caller_who_leaves_well_before_answers_come_is_not_waste() {
    assert_eq!([249, 250].map(|took| healthy().wasted(ms(took))), [false, true]);
    let profile = slowed_to(800);
    assert_eq!([390, 410, 410].map(|took| profile.wasted(ms(took))), [false, true, true]);
    assert_eq!(profile.wasted_in_a_row(), 2);
    profile.answered(in_flight(12), ms(800));
    assert_eq!(profile.wasted_in_a_row(), 0);
}

#[test]
fn a_route_is_long_if_it_takes_a_second_with_no_load_or_is_only_ever_left_after_one() {
    let takes = |took| after_answers(Profile::default(), in_flight(1), took);
    assert_eq!([takes(999), takes(1000), slowed_to(5000)].map(|profile| profile.is_long()), [false, true, false]);
    let poll = Profile::default();
    assert_eq!([999, 1000].map(|took| (poll.wasted(ms(took)), poll.is_long())), [(false, false), (false, true)]);
}

#[test]
fn a_queue_is_blamed_for_those_who_came_last_and_nearly_had_their_answers() {
    let blames = |profile: Profile, at_start, took| profile.blames_a_queue(at_start, in_flight(12), ms(took));
    assert!(blames(slowed_to(500), in_flight(10), 990));
    assert!(!blames(slowed_to(500), in_flight(9), 990));
    assert!(!blames(slowed_to(500), in_flight(10), 1010));
    assert!(!blames(slowed_to(240), in_flight(10), 400));
    let shared_pool = InFlight { route: 3, server: 12 };
    assert!(blames(after_answers(healthy(), shared_pool, 500), shared_pool, 990));
}

#[test]
fn once_answers_have_stopped_a_queue_is_blamed_only_if_arrivals_outrun_the_route() {
    // 1.75 times 24 a second leaves 84 in flight after 2 s.
    for (wasted, at_end, is_blamed) in [(12, 85, true), (12, 84, false), (11, 85, false)] {
        let profile = healthy();
        (0..wasted).for_each(|_| _ = profile.wasted(ms(2000)));
        assert_eq!(profile.blames_a_queue(in_flight(1), in_flight(at_end), ms(2000)), is_blamed);
    }
}

#[test]
fn a_stall_is_evidence_only_if_it_is_long_and_holds_a_surge_beyond_chance() {
    let backlog = |profile: Profile, lasted, arrivals| {
        profile.evidence_of_stall(Stall { lasted: ms(lasted), arrivals }, in_flight(100))?.backlog
    };
    // It could answer 36 in 1.5 s. 1.75 times that, and three standard deviations of 6, make 81.
    assert_eq!([81, 82].map(|arrivals| backlog(healthy(), 1500, arrivals)), [None, Some(ms(12_500))]);
    assert_eq!([374, 375].map(|lasted| backlog(healthy(), lasted, 100)), [None, Some(ms(12_500))]);
    assert_eq!(backlog(after_answers(Profile::default(), in_flight(1), 1000), 5000, 100), None);
}

#[test]
fn a_slow_spell_does_not_make_the_usual_load_look_like_a_surge() {
    // It has answered 96 a second. 1.75 times that, and three standard deviations, make 197.4.
    let profile = after_answers(slowed_to(125), in_flight(12), 1000);
    assert_eq!([197, 198].map(|arrivals| profile.is_surge(arrivals, ms(1000))), [false, true]);
}

#[test]
fn the_first_limit_scales_the_routes_knee_by_its_share_up_to_the_servers_knee() {
    let profile = after_answers(Profile::default(), InFlight { route: 3, server: 24 }, 125);
    assert_eq!([10, 40, 160].map(|server| profile.evidence(ms(900), InFlight { route: 10, server }).knee), [3, 12, 24]);
}

#[test]
fn a_handler_that_keeps_its_thread_is_judged_by_the_time_that_it_keeps_it() {
    let profile = healthy();
    for (blocked_for, is_jammed) in [(Some(0), false), (Some(25), true), (None, false)] {
        profile.handler_ended(blocked_for.map(ms));
        assert_eq!(profile.blocks_thread(), is_jammed);
        assert_eq!(profile.wasted(ms(0)), is_jammed);
        assert_eq!(profile.blames_a_queue(in_flight(1), in_flight(1), ms(0)), is_jammed);
        assert_eq!(profile.evidence(ms(0), in_flight(1)).knee, if is_jammed { 1 } else { 3 });
    }
}

#[test]
fn a_level_at_which_answers_were_slow_counts_towards_neither_the_knee_nor_the_best_throughput() {
    // With 48 in flight it answers 192 or 160 a second, which is more than the 24 that it did when unloaded.
    for (took, is_within) in [(240, true), (300, false)] {
        let profile = after_answers(healthy(), in_flight(48), took);
        let profile = after_answers(profile, in_flight(3), 125);
        assert_eq!(profile.evidence(ms(900), in_flight(100)).knee, if is_within { 48 } else { 3 });
        assert_eq!(profile.is_surge(100, ms(1000)), !is_within);
        (0..12).for_each(|_| _ = profile.wasted(ms(2000)));
        assert_eq!(profile.blames_a_queue(in_flight(1), in_flight(200), ms(2000)), !is_within);
    }
}

#[test]
fn the_knee_is_the_lower_of_what_the_route_and_the_server_have_shown() {
    let unloaded = || after_answers(Profile::default(), in_flight(3), 125);
    for at_start in [InFlight { route: 48, server: 3 }, InFlight { route: 3, server: 48 }] {
        let profile = after_answers(unloaded(), in_flight(48), 300);
        let profile = after_answers(profile, at_start, 125);
        assert_eq!(profile.evidence(ms(900), in_flight(100)).knee, 3);
    }
}
