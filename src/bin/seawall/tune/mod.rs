//! `seawall tune`: searches for the settings that do best in some scenarios or logs.

mod sample;
mod score;
mod search;
mod space;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use toml::Table;

use self::score::Score;
use self::search::{Trial, Tuner};
use self::space::{Choice, Space};
use crate::log::Log;
use crate::simulate::ReplayArgs;
use crate::simulate::policy::{Policy, PolicyArgs, dotted};
use crate::simulate::replay::describe;
use crate::simulate::scenario::{Fault, Scenario, Side};
use crate::simulate::workload::Workload;
use crate::text::{percent, plain, print, print_json, progress_bar};

const USUAL_SCENARIOS: [&str; 3] = ["flaky", "outage", "spiral"];
/// The seeds on which the winner must beat the current settings.
const FRESH_SEEDS: u64 = 3;
const SHOWN: usize = 6;

const NO_REASON_TO_OPEN: &str = "the scenarios gave the breaker no reason to open, so they cannot show that it opens \
    when it should. Add one in which the upstream fails, such as --scenario outage.";
const STAYS_CLOSED: &str = "with the recommended settings the breaker never opened while the upstream was failing, \
    and the scenarios gave it no reason to: nothing that opened scored clearly better. Add one with a longer failure, \
    such as --scenario outage, before you rely on it.";

const CLOSED_IN_LOG: &str = "with the recommended settings the breaker never opened while the peer was failing, so \
    nothing here shows that it opens when it should. A log gives a breaker no credit for the peer's recovery. Add \
    --scenario outage --scenario spiral before you rely on it.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// A built-in scenario or a scenario file. Repeat it for several. With no --log, the default is flaky, outage and
    /// spiral.
    #[arg(long, value_name = "NAME|FILE")]
    scenario: Vec<String>,
    /// An access log, or - for standard input. Each of several files is replayed by itself.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    log: Vec<PathBuf>,
    /// The settings to try.
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    trials: u16,
    /// The same seed gives the same result.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print JSON instead of text.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    replay: ReplayArgs,
}

#[derive(Serialize)]
struct Findings {
    /// Where fewer calls succeed with the recommended settings than with no library, if anywhere.
    worse_than_none: Vec<String>,
    /// What was read from each log, and what a log cannot show.
    notes: Vec<String>,
    /// Those that no other trial beats in every figure, best first.
    trade_offs: Vec<Trial>,
    /// On fresh seeds, and on the whole of each log.
    none: Score,
    /// Unless the current settings are the defaults.
    defaults: Option<Score>,
    current: Score,
    winner: Score,
    /// The settings to paste, unless the winner is no better.
    toml: Option<String>,
    /// The same with dotted keys, as the file from `seawall init` has them.
    #[serde(skip)]
    lines: String,
    /// Whether it would do as well to take the current settings out.
    defaults_do_as_well: bool,
    /// Why the workloads do not vouch for the breaker that is recommended, if they do not.
    warning: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let scenarios = load_scenarios(args)?;
    let policy = args.policy.load(scenarios.first().map_or(Side::Client, |scenario| scenario.side))?;
    let read = |file| Log::read(std::slice::from_ref(file), &args.replay.reading);
    let logs = args.log.iter().map(read).collect::<Result<Vec<_>>>()?;
    let samples = logs.iter().map(sample::sample).collect::<Result<Vec<_>>>()?;
    let short_logs = logs.iter().zip(&samples).map(|(log, sample)| sample.as_ref().unwrap_or(log));
    let sampled = workloads(&scenarios, short_logs, args.replay.clients);
    let whole = workloads(&scenarios, &logs, args.replay.clients);

    let space = Space::new(&policy, &whole)?;
    let runs = u64::from(args.trials) + 1 + space.len() as u64 + 4 * FRESH_SEEDS;
    let progress = progress_bar(runs * whole.len() as u64);
    let searcher = Tuner { policy: &policy, space: &space, workloads: &sampled, progress: &progress };
    let mut trials = searcher.search(args.trials.into(), args.seed)?;
    let winner = searcher.simplify(trials[0].clone(), args.seed)?;
    trials.insert(0, winner.clone());

    let checker = Tuner { workloads: &whole, ..searcher };
    let fresh = Vec::from_iter((1..=FRESH_SEEDS).map(|offset| args.seed.wrapping_add(offset)));
    let none = checker.try_no_library(&fresh)?;
    let defaults = checker.try_defaults(&fresh)?;
    let mut checked =
        checker.try_all(&[Choice::default(), winner.choice], &fresh)?.into_iter().map(|trial| trial.score);
    let current = checked.next().expect("two were tried");
    let checked = checked.next().expect("two were tried");
    progress.finish_and_clear();

    let mut lines = toml::to_string(&policy.in_file(Table::from_iter([(policy.name.clone(), Table::new().into())])))?;
    lines.extend(dotted(&winner.changes).iter().map(|(path, value)| format!("{path} = {value}\n")));
    let file = policy.in_file(Table::from_iter([(policy.name.clone(), winner.changes.into())]));
    let toml = if checked.score >= current.score + checker.min_gain() { Some(toml::to_string(&file)?) } else { None };
    let recommended = if toml.is_some() { &checked } else { &current };
    let is_unproven = space.has_breaker() && recommended.rightful_trips == 0.0;
    let tried = trials.iter().map(|trial| &trial.score).chain([&current]);
    let findings = Findings {
        worse_than_none: losses(&whole, recommended, &none),
        notes: notes(&logs, &samples, &scenarios, &policy)?,
        warning: is_unproven.then(|| breaker_warning(&scenarios, tried)),
        trade_offs: trade_offs(trials),
        defaults_do_as_well: toml.is_some()
            && defaults.as_ref().is_some_and(|defaults| checked.score < defaults.score + checker.min_gain()),
        none,
        defaults,
        current,
        winner: checked,
        toml,
        lines,
    };
    if args.json {
        print_json(&findings)?;
    } else {
        print(findings)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn load_scenarios(args: &Args) -> Result<Vec<Scenario>> {
    ensure!(!args.scenario.iter().any(|name| name == "herd"), "herd has fixed settings, so there is nothing to tune");
    if args.scenario.is_empty() && args.log.is_empty() {
        return USUAL_SCENARIOS.into_iter().map(Scenario::load).collect();
    }
    args.scenario.iter().map(|name| Scenario::load(name)).collect()
}

fn workloads<'a>(
    scenarios: &'a [Scenario],
    logs: impl IntoIterator<Item = &'a Log>,
    clients: u16,
) -> Vec<Workload<'a>> {
    let logs = logs.into_iter().map(|log| Workload::Log { log, clients });
    scenarios.iter().map(Workload::Scenario).chain(logs).collect()
}

/// A sentence for each workload in which fewer calls succeed than with no library. A mean over all could hide one.
fn losses(workloads: &[Workload<'_>], recommended: &Score, none: &Score) -> Vec<String> {
    let by_workload = |score: &Score| {
        let runs = score.success_rates.chunks(FRESH_SEEDS as usize);
        Vec::from_iter(runs.map(|rates| rates.iter().sum::<f64>() / rates.len() as f64))
    };
    let rates = by_workload(recommended).into_iter().zip(by_workload(none));
    let losing = workloads.iter().zip(rates).filter(|(_, (own, bare))| own < bare);
    losing
        .map(|(workload, (own, bare))| {
            let name = match workload {
                Workload::Scenario(scenario) => plain(&scenario.name),
                Workload::Log { log, .. } => describe::name(log),
            };
            format!(
                "in {name}, fewer calls succeed with the recommended settings than with no library: {} against {}.",
                percent(own),
                percent(bare)
            )
        })
        .collect()
}

fn notes(logs: &[Log], samples: &[Option<Log>], scenarios: &[Scenario], policy: &Policy) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (log, sample) in logs.iter().zip(samples) {
        notes.push(format!("{}: {}", describe::name(log), describe::contents(log)));
        notes.extend(describe::gaps(log, policy)?);
        if let Some(sample) = sample {
            notes.push(format!("The search used {} of its requests, and the last table all of them.", sample.calls()));
        }
    }
    let scenario_names = scenarios.iter().map(|scenario| plain(&scenario.name));
    let names = Vec::from_iter(scenario_names.chain(logs.iter().map(describe::name)));
    if names.len() > 1 {
        notes.push(format!("Each figure is a mean over these: {}.", names.join(", ")));
    }
    if !logs.is_empty() {
        notes.push(describe::CAVEAT.into());
    }
    Ok(notes)
}

/// A breaker that never opens has no false trips, so it scores well wherever nothing is to be gained by opening.
fn breaker_warning<'a>(scenarios: &[Scenario], mut tried: impl Iterator<Item = &'a Score>) -> &'static str {
    if scenarios.is_empty() {
        return CLOSED_IN_LOG;
    }
    let mut faults = scenarios.iter().flat_map(|scenario| &scenario.faults);
    let had_reason = faults.any(Fault::fails_most_requests) || tried.any(|score| score.rightful_trips > 0.0);
    if had_reason { STAYS_CLOSED } else { NO_REASON_TO_OPEN }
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

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.worse_than_none.iter().try_for_each(|loss| writeln!(f, "Warning: {loss}\n"))?;
        if !self.notes.is_empty() {
            writeln!(f, "{}\n", self.notes.join("\n"))?;
        }
        let numbered = || self.trade_offs.iter().zip(1..);
        writeln!(
            f,
            "The trade-off, best first:\n\n{}\n",
            score::table(numbered().map(|(trial, n)| (n.to_string(), &trial.score)))
        )?;
        numbered().try_for_each(|(trial, number)| writeln!(f, "{number}: {}", space::describe(&trial.choice)))?;
        let mut checked = vec![("none", &self.none), ("current", &self.current), ("winner", &self.winner)];
        checked.splice(1..1, self.defaults.as_ref().map(|defaults| ("defaults", defaults)));
        let checked = checked.into_iter().map(|(label, score)| (label.to_owned(), score));
        writeln!(f, "\nOn {FRESH_SEEDS} fresh seeds:\n\n{}\n", score::table(checked))?;
        if let Some(warning) = self.warning {
            writeln!(f, "Warning: {warning}\n")?;
        }
        if self.defaults_do_as_well {
            writeln!(f, "The defaults do as well as the winner here, so you could take your settings out instead.\n")?;
        }
        match &self.toml {
            Some(_) => {
                let advice = "Write these into your settings, in place of any lines that set the same keys:";
                write!(f, "{advice}\n\n{}", self.lines.trim_end())
            }
            None => write!(f, "The winner of the search does no better than the current settings here. Keep them."),
        }
    }
}
