//! `seawall dlq redrive`.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName, Uri};
use seawall::dead_letter::{Fate, Filter, Letter, RedriveReport, Status};
use seawall::http::HttpDeadLetterConfig;
use seawall::{ClientConfig, ClientLayer, DeadLetterLayer, Rate, Settings, Store};
use tokio::runtime::Runtime;
use toml::{Table, Value};
use tower_layer::Layer;

use super::sender::{self, Sender};
use super::{FilterArgs, exit_code};
use crate::settings;
use crate::text::{plain, print, print_json, progress_bar};

#[derive(clap::Args)]
pub struct Args {
    /// Send at most at this rate, such as 50/s.
    #[arg(long)]
    rate: Option<Rate>,
    /// Send up to this many records at once, and still one at a time for each ordering key.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Also send the records that may have run and are not repeatable, at the risk of running them twice.
    #[arg(long)]
    force: bool,
    /// Only say what would be sent.
    #[arg(long)]
    dry_run: bool,
    /// Set HEADER to the value of the environment's VARIABLE, in the requests to ORIGIN only. Stored requests have no
    /// credentials.
    #[arg(long, num_args = 3, value_names = ["ORIGIN", "HEADER", "VARIABLE"])]
    credential: Vec<String>,
    /// A settings file. Each queue is sent under the client policy of its name, or else under the defaults.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(runtime: &Runtime, store: &Store, args: &Args, json: bool) -> Result<ExitCode> {
    let settings = args.config.as_deref().map_or(Ok(Settings::default()), settings::load)?.resolved()?;
    let credentials = args.credential.chunks(3).map(credential).collect::<Result<Vec<_>>>()?;
    let mut filter = args.filter.build();
    if args.filter.id.is_empty() && args.filter.status.is_none() {
        filter = filter.status(Status::Pending);
    }
    let reports = runtime.block_on(redrive_queues(store, args, &filter, &settings, &credentials))?;
    let left = runtime.block_on(store.count(&filter))?;
    if json {
        print_json(&reports)?;
    } else {
        reports
            .iter()
            .try_for_each(|(queue, report)| print(plain(&format!("{queue}: {}.", describe(report, args.dry_run)))))?;
        print(format!("{left} matching records are left."))?;
    }
    let stale: u64 = reports.values().map(|report| report.stale).sum();
    if stale > 0 {
        eprintln!("warning: {stale} records may have run over a day ago, so the server may have forgotten their keys");
    }
    let has_failures = reports.values().any(|report| report.failed + report.parked > 0);
    Ok(exit_code(!args.dry_run && (left > 0 || has_failures)))
}

async fn redrive_queues(
    store: &Store,
    args: &Args,
    filter: &Filter,
    settings: &Settings,
    credentials: &[(Uri, HeaderMap)],
) -> Result<BTreeMap<String, RedriveReport>> {
    let (mut reports, progress, sender) = (BTreeMap::new(), progress_bar(store.count(filter).await?), Sender::new()?);
    let queues = store.stats().await?.into_iter().map(|stats| stats.queue);
    for queue in queues.filter(|queue| args.filter.queue.as_ref().is_none_or(|wanted| wanted == queue)) {
        let (client, dead_letter) = policy(settings, &queue)?;
        let progress = progress.clone();
        let redrive = DeadLetterLayer::for_http(store.queue(&queue), dead_letter)?
            .classify_with(sender::verdict)
            .redrive(ClientLayer::new(client)?.classify_with(sender::verdict).layer(sender.clone()))
            .filter(filter.clone())
            .concurrency(args.concurrency.into())
            .force(args.force)
            .dry_run(args.dry_run)
            .on_fate(move |_: &Letter, _: Fate| progress.inc(1));
        let redrive = args.rate.into_iter().fold(redrive, |redrive, rate| redrive.rate(rate));
        let redrive = credentials.iter().cloned().fold(redrive, |redrive, (origin, headers)| {
            redrive.credentials(&origin, move |_| ready(Ok(headers.clone())))
        });
        reports.insert(queue, redrive.run().await?);
    }
    progress.finish_and_clear();
    Ok(reports)
}

/// The policy of `queue`, with its dead letter settings apart, and without chaos.
fn policy(settings: &Settings, queue: &str) -> Result<(ClientConfig, HttpDeadLetterConfig)> {
    let written = settings.clients().find(|(name, _)| *name == queue);
    let mut policy = written.map_or(Ok(Table::new()), |(_, config)| Table::try_from(config))?;
    policy.remove("chaos");
    let dead_letter = policy.remove("dead_letter").map_or(Ok(HttpDeadLetterConfig::default()), Value::try_into)?;
    Ok((policy.try_into()?, dead_letter))
}

fn credential(words: &[String]) -> Result<(Uri, HeaderMap)> {
    let (origin, header, variable) = (&words[0], &words[1], &words[2]);
    let uri = origin.parse().ok().filter(|uri: &Uri| uri.scheme().is_some());
    let uri =
        uri.with_context(|| format!("--credential: {origin:?} is not an origin such as https://api.example.com"))?;
    let name: HeaderName = header.parse().with_context(|| format!("--credential: {header:?}"))?;
    // Whoever puts the token itself here must not see it echoed.
    let value = std::env::var(variable).unwrap_or_default();
    ensure!(!value.trim().is_empty(), "--credential: the third word must name an environment variable that is set");
    let value = value.trim().parse().with_context(|| format!("--credential: {variable} cannot be a header's value"))?;
    Ok((uri, HeaderMap::from_iter([(name, value)])))
}

fn describe(report: &RedriveReport, dry_run: bool) -> String {
    let first = if dry_run { (report.would_send, "would be sent") } else { (report.delivered, "delivered") };
    let rest = [
        (report.failed, "failed"),
        (report.parked, "parked"),
        (report.refused, "refused on this side"),
        (report.needing_force, "may have run, and need --force"),
    ];
    let counts = [first].into_iter().chain(rest.into_iter().filter(|(count, _)| *count > 0));
    counts.map(|(count, fate)| format!("{count} {fate}")).collect::<Vec<_>>().join(", ")
}
