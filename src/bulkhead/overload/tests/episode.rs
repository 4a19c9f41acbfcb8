use super::super::episode::End::{self, Calm, NoHelp};
use super::super::episode::{Episode, Evidence};
use super::{QUEUE, at, ms};
use crate::Priority::{Critical, Normal, Sheddable};
use crate::bulkhead::round::Ending::{self, Answer, Timeout};

const STALL: Evidence = Evidence { backlog: Some(ms(2000)), ..QUEUE };

/// An episode and its clock.
struct Run {
    episode: Episode,
    now: u64,
}

impl Run {
    fn new(evidence: Evidence) -> Self {
        Self { episode: Episode::new(evidence, at(0)), now: 0 }
    }

    fn wasteful(evidence: Evidence) -> Self {
        let mut run = Self::new(evidence);
        run.episode.waste_seen(evidence.congested);
        run
    }

    /// Runs `count` requests, `load` at a time.
    fn requests(mut self, count: u32, load: u32, took: u64, ending: Ending) -> Self {
        for _ in 0..count / load {
            let starts: Vec<_> = (0..load).map(|_| self.episode.try_start(Normal, at(self.now)).unwrap()).collect();
            self.now += took;
            starts.into_iter().for_each(|start| self.episode.ended(start, ending, at(self.now)));
        }
        self
    }

    fn answers(self, count: u32, took: u64) -> Self {
        self.requests(count, 1, took, Answer)
    }

    /// Enough answers for one reading.
    fn reading(self, load: u32, took: u64) -> Self {
        self.requests(50, load, took, Answer)
    }

    /// Whether it ends though requests are waiting.
    fn verdict(mut self) -> Option<End> {
        self.episode.end(true, at(self.now))
    }
}

#[test]
fn a_request_may_wait_half_the_unloaded_latency_and_longer_with_a_higher_priority() {
    for (unloaded, short, critical) in [(100, 50, 1000), (2, 5, 1000), (4000, 2000, 2000)] {
        let mut episode = Episode::new(Evidence { unloaded: ms(unloaded), ..QUEUE }, at(0));
        for (arrival, normal) in [(Normal, short), (Sheddable, 8 * short), (Normal, 8 * short)] {
            episode.arrived(arrival);
            let waits = [Critical, Normal, Sheddable].map(|priority| episode.max_wait(priority));
            assert_eq!(waits, [critical, normal, short].map(ms));
        }
    }
}

#[test]
fn critical_requests_have_no_limit_until_there_is_waste_and_then_twice_the_limit() {
    let places = |mut run: Run, priority| (0..100).map_while(|_| run.episode.try_start(priority, at(0))).count();
    assert_eq!([Normal, Critical].map(|priority| places(Run::new(QUEUE), priority)), [4, 100]);
    assert_eq!([Normal, Critical].map(|priority| places(Run::wasteful(QUEUE), priority)), [4, 8]);
}

#[test]
fn a_limit_is_no_help_if_eight_requests_after_the_first_are_not_halfway_back_to_unloaded() {
    let verdict = |run: Run, count, took| run.answers(1, 100).answers(count, took).verdict();
    assert_eq!([550, 551].map(|took| verdict(Run::wasteful(QUEUE), 8, took)), [None, Some(NoHelp)]);
    assert_eq!(verdict(Run::wasteful(QUEUE), 7, 900), None);
    // With no waste, three times the unloaded latency is good enough.
    let mild = Evidence { congested: ms(300), ..QUEUE };
    assert_eq!([300, 301].map(|took| verdict(Run::new(mild), 8, took)), [None, Some(NoHelp)]);
    assert_eq!(verdict(Run::wasteful(mild), 8, 201), Some(NoHelp));
}

#[test]
fn the_first_waste_and_the_first_answer_raise_the_mark_for_the_trial() {
    for (took, verdict) in [(1050, None), (1051, Some(NoHelp))] {
        let mut run = Run::new(QUEUE);
        run.episode.waste_seen(ms(2000));
        run.episode.waste_seen(ms(9000));
        assert_eq!(run.answers(1, 100).answers(8, took).verdict(), verdict);
        assert_eq!(Run::new(QUEUE).answers(1, 2000).answers(8, took).verdict(), verdict);
    }
}

#[test]
fn a_trial_starts_again_when_a_route_joins_and_is_over_with_the_first_reading() {
    let mut run = Run::new(QUEUE).answers(8, 900);
    run.episode.route_joined(at(run.now));
    assert_eq!(run.answers(8, 900).verdict(), None);
    assert_eq!(Run::new(QUEUE).answers(51, 100).answers(20, 5000).verdict(), None);
}

#[test]
fn requests_behind_the_backlog_or_above_the_limit_do_not_judge_it() {
    assert_eq!(Run::new(Evidence { knee: 16, ..QUEUE }).requests(16, 16, 900, Answer).verdict(), None);
    let mut episode = Episode::new(STALL, at(0));
    let [.., fifth] = [(); 5].map(|()| episode.try_start(Critical, at(0)).unwrap());
    episode.ended(fifth, Answer, at(100));
    assert_eq!(episode.end(true, at(100)), None);
}

#[test]
fn a_stall_is_a_false_alarm_if_the_first_answer_is_quick_and_has_a_trial_of_two() {
    assert_eq!([199, 200].map(|took| Run::new(STALL).answers(1, took).verdict()), [Some(NoHelp), None]);
    assert_eq!([2, 3].map(|count| Run::new(STALL).answers(count, 900).verdict()), [None, Some(NoHelp)]);
    assert_eq!(Run::wasteful(STALL).answers(1, 100).answers(2, 900).verdict(), None);
}

#[test]
fn answers_are_awaited_for_as_long_as_a_backlog_could_take() {
    let congested = |millis| Run::new(Evidence { congested: ms(millis), ..QUEUE });
    let long_stall = Run::new(Evidence { backlog: Some(ms(30_000)), ..QUEUE });
    for (mut run, patience) in [
        (congested(1000), 20_000),
        (congested(1000).answers(1, 500).requests(1, 1, 500, Timeout), 20_500),
        (congested(10_000), 60_000),
        (congested(40_000), 80_000),
        (Run::new(STALL), 8000),
        (long_stall, 60_000),
    ] {
        assert_eq!([patience, patience + 1].map(|now| run.episode.end(true, at(now))), [None, Some(NoHelp)]);
    }
}

#[test]
fn it_is_calm_once_it_has_held_back_one_in_fifty_or_nobody_for_two_seconds() {
    for (held_back, calm_at) in [(0, 2000), (2, 2000), (3, 3500)] {
        let mut episode = Episode::new(QUEUE, at(0));
        (0..100).for_each(|_| episode.arrived(Normal));
        (0..held_back).for_each(|_| episode.turned_away(at(1500)));
        assert_eq!((0..5000).find(|&now| episode.end(false, at(now)) == Some(Calm)), Some(calm_at));
    }
}

#[test]
fn after_waste_it_is_not_calm_before_an_answer() {
    assert_eq!(Run::wasteful(QUEUE).episode.end(false, at(5000)), None);
    assert_eq!(Run::wasteful(QUEUE).answers(1, 100).episode.end(false, at(5000)), Some(Calm));
}

#[test]
fn before_the_first_answer_each_generation_of_late_losses_halves_the_limit_once() {
    let evidence = Evidence { knee: 16, ..QUEUE };
    let limit_after = |run: Run, generations: u32| run.requests(2 * generations, 2, 1000, Timeout).episode.limit();
    assert_eq!([2, 3, 4].map(|generations| limit_after(Run::wasteful(evidence), generations)), [16, 8, 4]);
    assert_eq!(limit_after(Run::new(evidence), 4), 16);
}

#[test]
fn timeouts_do_not_halve_the_limit_before_the_trial_has_its_requests() {
    let run = Run::wasteful(Evidence { knee: 10, ..QUEUE }).answers(1, 100).requests(10, 10, 1000, Timeout);
    assert_eq!(run.episode.limit(), 10);
    assert_eq!(run.requests(10, 10, 1000, Timeout).episode.limit(), 5);
}

#[test]
fn a_lowered_limit_is_not_measured_while_any_but_critical_requests_run_above_it() {
    for (still_running, limit) in [(8, 16), (9, 8)] {
        let mut run = Run::wasteful(Evidence { knee: 16, ..QUEUE });
        (0..still_running).for_each(|_| _ = run.episode.try_start(Normal, at(0)));
        let mut episode = run.requests(3, 1, 1000, Timeout).episode;
        assert_eq!(episode.limit(), 8);
        for now in (3000..).step_by(100).take(51) {
            let start = episode.try_start(Critical, at(now)).unwrap();
            episode.ended(start, Answer, at(now + 100));
        }
        assert_eq!(episode.limit(), limit);
    }
}

#[test]
fn a_lower_limit_is_probed_only_once_there_is_waste() {
    let evidence = Evidence { knee: 5, ..QUEUE };
    let limit = |run: Run| run.answers(1, 100).reading(5, 100).reading(10, 200).episode.limit();
    assert_eq!([Run::new(evidence), Run::wasteful(evidence)].map(limit), [10, 5]);
}

#[test]
fn it_sheds_only_with_waste_and_proof_that_latency_follows_load() {
    let evidence = Evidence { knee: 16, ..QUEUE };
    let wasteful = || Run::wasteful(evidence).answers(1, 100);
    assert!(wasteful().reading(5, 100).reading(10, 160).reading(10, 160).episode.is_shedding());
    assert!(wasteful().reading(10, 160).reading(5, 100).episode.is_shedding());
    assert!(wasteful().reading(5, 100).requests(10, 10, 1000, Timeout).episode.is_shedding());
    assert!(!wasteful().reading(5, 100).reading(10, 140).episode.is_shedding());
    assert!(!wasteful().reading(5, 100).reading(5, 200).episode.is_shedding());
    assert!(!wasteful().requests(20, 10, 1000, Timeout).reading(5, 100).episode.is_shedding());
    assert!(!Run::new(evidence).answers(1, 100).reading(5, 100).reading(10, 160).episode.is_shedding());
}
