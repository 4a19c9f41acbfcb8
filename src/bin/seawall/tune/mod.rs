//! `seawall tune`: searches for the settings that do best in some scenarios.

mod score;
mod space;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde::Serialize;
use toml::Table;

use self::score::Score;
use self::space::{Choice, Space};
use crate::simulate::contender::Contender;
use crate::simulate::parallel;
use crate::simulate::policy::{Policy, PolicyArgs};
use crate::simulate::run::simulate;
use crate::simulate::scenario::{Fault, Scenario};
use crate::simulate::summary::Summary;
use crate::text::{print, print_json, progress_bar};

/// The seeds on which the winner must beat the current settings.
const FRESH_SEEDS: u64 = 3;
/// Trials that start from the same best so far. It is fixed, so that the number of cores does not change the result.
const ROUND: usize = 4;
/// A smaller gain is not worth a change of settings.
const MIN_GAIN: f64 = 0.001;
const SHOWN: usize = 6;

const NO_REASON_TO_OPEN: &str = "the scenarios gave the breaker no reason to open, so they cannot show that it opens \
    when it should. Add one in which the upstream fails, such as --scenario outage.";
const STAYS_CLOSED: &str = "with the recommended settings the breaker never opened while the upstream was failing, \
    and the scenarios gave it no reason to: nothing that opened scored clearly better. Add one with a longer failure, \
    such as --scenario outage, before you rely on it.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// A built-in scenario or a scenario file. Repeat it for several.
    #[arg(long, value_name = "NAME|FILE", default_values = ["flaky", "outage", "spiral"])]
    scenario: Vec<String>,
    /// The settings to try.
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    trials: u16,
    /// The same seed gives the same result.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print JSON instead of text.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    /// Those that no other trial beats in every figure, best first.
    trade_offs: Vec<Trial>,
    /// On fresh seeds.
    current: Score,
    winner: Score,
    /// The settings to paste, unless the winner is no better.
    toml: Option<String>,
    /// Why the scenarios do not vouch for the breaker that is recommended, if they do not.
    warning: Option<&'static str>,
}

#[derive(Clone, Serialize)]
struct Trial {
    changes: Table,
    #[serde(flatten)]
    score: Score,
    #[serde(skip)]
    choice: Choice,
}

struct Tuner {
    policy: Policy,
    scenarios: Vec<Scenario>,
    space: Space,
    progress: ProgressBar,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(!args.scenario.iter().any(|name| name == "herd"), "herd has fixed settings, so there is nothing to tune");
    let scenarios = args.scenario.iter().map(|name| Scenario::load(name)).collect::<Result<Vec<_>>>()?;
    let policy = args.policy.load(scenarios[0].side)?;
    let space = Space::new(&policy, &scenarios)?;
    let runs = u64::from(args.trials) + 1 + space.len() as u64 + 2 * FRESH_SEEDS;
    let tuner = Tuner { progress: progress_bar(runs * scenarios.len() as u64), policy, scenarios, space };

    let mut trials = tuner.search(args.trials.into(), args.seed)?;
    let winner = tuner.simplify(trials[0].clone(), args.seed)?;
    trials.insert(0, winner.clone());
    let fresh = Vec::from_iter((1..=FRESH_SEEDS).map(|offset| args.seed.wrapping_add(offset)));
    let mut checked = tuner.try_all(&[Choice::default(), winner.choice], &fresh)?.into_iter().map(|trial| trial.score);
    tuner.progress.finish_and_clear();

    let current = checked.next().expect("two were tried");
    let checked = checked.next().expect("two were tried");
    let file = tuner.policy.in_file(Table::from_iter([(tuner.policy.name.clone(), winner.changes.into())]));
    let toml = if checked.score >= current.score + MIN_GAIN { Some(toml::to_string(&file)?) } else { None };
    let recommended = if toml.is_some() { &checked } else { &current };
    let warning = tuner.breaker_warning(recommended, trials.iter().map(|trial| &trial.score).chain([&current]));
    let findings = Findings { trade_offs: trade_offs(trials), current, winner: checked, toml, warning };
    if args.json {
        print_json(&findings)?;
    } else {
        print(findings)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Tuner {
    /// Half of the trials are drawn anywhere, and the rest near the best so far. Returns them all, best first.
    fn search(&self, budget: usize, seed: u64) -> Result<Vec<Trial>> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let anywhere = (0..budget / 2).map(|_| self.space.anywhere(&mut random));
        let mut trials = self.try_all(&Vec::from_iter([Choice::default()].into_iter().chain(anywhere)), &[seed])?;
        loop {
            trials.sort_by(|a, b| b.score.score.total_cmp(&a.score.score));
            let near = (trials.len()..=budget).take(ROUND).map(|_| self.space.near(&trials[0].choice, &mut random));
            match Vec::from_iter(near) {
                round if round.is_empty() => return Ok(trials),
                round => trials.extend(self.try_all(&round, &[seed])?),
            }
        }
    }

    /// Takes back each change that does not earn its place.
    fn simplify(&self, mut best: Trial, seed: u64) -> Result<Trial> {
        let floor = best.score.score - MIN_GAIN;
        for key in Vec::from_iter(best.choice.keys().copied()) {
            let mut simpler = best.choice.clone();
            simpler.remove(key);
            if let Some(trial) = self.try_all(&[simpler], &[seed])?.pop()
                && trial.score.score >= floor
            {
                best = trial;
            }
        }
        Ok(best)
    }

    /// A breaker that never opens has no false trips, so it scores well wherever nothing is to be gained by opening.
    fn breaker_warning<'a>(
        &self,
        recommended: &Score,
        mut tried: impl Iterator<Item = &'a Score>,
    ) -> Option<&'static str> {
        if !self.space.has_breaker() || recommended.rightful_trips > 0.0 {
            return None;
        }
        let mut faults = self.scenarios.iter().flat_map(|scenario| &scenario.faults);
        let had_reason = faults.any(Fault::fails_most_requests) || tried.any(|score| score.rightful_trips > 0.0);
        Some(if had_reason { STAYS_CLOSED } else { NO_REASON_TO_OPEN })
    }

    fn try_all(&self, choices: &[Choice], seeds: &[u64]) -> Result<Vec<Trial>> {
        let changes = Vec::from_iter(choices.iter().map(|choice| self.space.changes(choice)));
        let runs =
            Vec::from_iter(seeds.iter().flat_map(|&seed| self.scenarios.iter().map(move |scenario| (scenario, seed))));
        let jobs = Vec::from_iter(changes.iter().flat_map(|changes| runs.iter().map(move |run| (changes, run))));
        let summaries = parallel::map(&jobs, |&(changes, &(scenario, seed))| {
            let record = simulate(scenario, &Contender::of(&self.policy.with(changes), scenario)?, seed)?;
            self.progress.inc(1);
            Ok((scenario, Summary::of("seawall", scenario, &record)))
        })?;
        let trial = |((choice, changes), runs): ((&Choice, &Table), _)| Trial {
            changes: changes.clone(),
            score: Score::of(runs),
            choice: choice.clone(),
        };
        Ok(choices.iter().zip(&changes).zip(summaries.chunks(runs.len())).map(trial).collect())
    }
}

/// The winner stays first, whether or not a more elaborate trial beats it by a hair.
fn trade_offs(trials: Vec<Trial>) -> Vec<Trial> {
    let mut front: Vec<Trial> = Vec::new();
    for trial in trials {
        if front.len() < SHOWN && !front.iter().any(|better| better.score.is_as_good_as(&trial.score)) {
            front.push(trial);
        }
    }
    front
}

impl std::fmt::Display for Findings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let numbered = || self.trade_offs.iter().zip(1..);
        writeln!(
            f,
            "The trade-off, best first:\n\n{}\n",
            score::table(numbered().map(|(trial, n)| (n.to_string(), &trial.score)))
        )?;
        numbered().try_for_each(|(trial, number)| writeln!(f, "{number}: {}", space::describe(&trial.choice)))?;
        let checked = [("current".to_owned(), &self.current), ("winner".to_owned(), &self.winner)];
        writeln!(f, "\nOn {FRESH_SEEDS} fresh seeds:\n\n{}\n", score::table(checked))?;
        if let Some(warning) = self.warning {
            writeln!(f, "Warning: {warning}\n")?;
        }
        match &self.toml {
            Some(toml) => write!(f, "Write these into your settings:\n\n{}", toml.trim_end()),
            None => write!(f, "The winner does no better than the current settings. Keep them."),
        }
    }
}
