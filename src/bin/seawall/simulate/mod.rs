//! `seawall simulate`: runs the real layers on a paused clock, against a modelled upstream or a log.

pub mod contender;
mod deployment;
mod herd;
pub mod parallel;
#[expect(dead_code, reason = "the generated worlds use the rest")]
mod peer;
pub mod policy;
mod record;
pub mod replay;
mod report;
mod run;
pub mod scenario;
mod service;
mod simulation;
pub mod summary;
mod upstream;
pub mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::contender::Contender;
use self::policy::PolicyArgs;
use self::replay::describe;
use self::report::Report;
use self::scenario::{Scenario, Side};
use self::summary::Summary;
use self::workload::Workload;
use crate::log::{Log, ReadArgs};
use crate::text::{plain, print, print_json};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("calls").args(["scenario", "log"]).required(true))]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// spiral, flaky, outage, throttled, overload, tail, herd, or the path of a scenario file.
    #[arg(long, value_name = "NAME|FILE")]
    scenario: Option<String>,
    /// An access log to replay in place of a scenario, or - for standard input. Several files are merged into one log.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    log: Vec<PathBuf>,
    /// The same seed gives the same result.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,
    /// Also write a page with charts over time.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    replay: ReplayArgs,
}

/// The options that go with `--log`.
#[derive(clap::Args)]
pub struct ReplayArgs {
    /// The processes that made the log's calls, each with a breaker and a retry budget of its own.
    #[arg(long, value_name = "N", default_value_t = 1, requires = "log")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub clients: u16,
    #[command(flatten)]
    pub reading: ReadArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.report.as_deref().map_or(Ok(()), report::check_path)?;
    match args.scenario.as_deref() {
        Some("herd") => check_herd(&args),
        Some(name) => compare_in_scenario(&args, &Scenario::load(name)?),
        None => compare_on_log(&args),
    }
}

fn compare_in_scenario(args: &Args, scenario: &Scenario) -> Result<ExitCode> {
    let workload = Workload::Scenario(scenario);
    let policy = args.policy.load(scenario.side)?;
    let runs = parallel::map(&Contender::all(&policy, &workload)?, |contender| {
        Ok((contender.name, run::simulate(scenario, contender, args.seed)?))
    })?;
    let summaries: Vec<_> = runs.iter().map(|(name, record)| Summary::of(name, scenario, record)).collect();
    let calls = summaries.first().map_or(0, |summary| summary.calls);
    let report = Report {
        title: plain(&scenario.name),
        description: plain(scenario.description.trim()),
        conditions: plain(&format!("Policy {}.{}, seed {}, {calls} calls.", policy.side.key(), policy.name, args.seed)),
        table: summary::table(&workload, &summaries),
        notes: Vec::from_iter(summary::loss(&summaries)),
        charts: if args.report.is_some() { report::charts(scenario, &runs)? } else { Vec::new() },
        ..Report::default()
    };
    show(args, &report, &summaries).map(|()| ExitCode::SUCCESS)
}

fn compare_on_log(args: &Args) -> Result<ExitCode> {
    // First, so that a mistake in the settings does not wait for a long log.
    let policy = args.policy.load(Side::Client)?;
    if args.policy.config.is_none() && Path::new("seawall.toml").exists() {
        eprintln!("note: this tries the defaults; pass --config seawall.toml to try that file");
    }
    let log = &Log::read(&args.log, &args.replay.reading)?;
    let clients = args.replay.clients;
    let workload = Workload::Log { log, clients };
    let runs = parallel::map(&Contender::all(&policy, &workload)?, |contender| {
        Ok((contender.name, replay::replay(log, contender, clients, args.seed)?))
    })?;
    let summaries: Vec<_> = runs.iter().map(|(name, run)| Summary::of_replay(name, log, run)).collect();
    let (_, own) = runs.iter().find(|(name, _)| *name == "seawall").expect("the policy is a contender");
    let mut notes = Vec::from_iter(summary::loss(&summaries));
    notes.extend(describe::gaps(log, &policy)?);
    notes.push(describe::CAVEAT.into());
    let report = Report {
        title: describe::name(log),
        description: describe::contents(log),
        conditions: plain(&format!("Policy {}, seed {}.", policy.describe()?, args.seed)),
        table: summary::table(&workload, &summaries),
        sections: [describe::openings(log, &own.refusals)].into_iter().chain(describe::worst_routes(log)).collect(),
        notes,
        is_replay: true,
        charts: if args.report.is_some() { report::log_charts(log, &runs, &own.refusals.listed)? } else { Vec::new() },
    };
    show(args, &report, &summaries).map(|()| ExitCode::SUCCESS)
}

fn check_herd(args: &Args) -> Result<ExitCode> {
    ensure!(args.policy.config.is_none(), "herd has the fixed settings of a published model; leave out --config");
    let outcomes = herd::check(args.seed)?;
    let report = Report {
        title: "herd".into(),
        description: herd::DESCRIPTION.into(),
        conditions: format!("Seed {}.", args.seed),
        table: herd::table(&outcomes),
        ..Report::default()
    };
    show(args, &report, &outcomes)?;
    Ok(if outcomes.iter().all(|outcome| outcome.within_tolerance) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(args: &Args, report: &Report, figures: &impl Serialize) -> Result<()> {
    if let Some(path) = &args.report {
        report.write(path)?;
    }
    if !args.json {
        return print(report);
    }
    report.notes.iter().for_each(|note| eprintln!("note: {note}"));
    print_json(figures)
}
