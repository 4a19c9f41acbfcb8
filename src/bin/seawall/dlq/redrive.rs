//! `seawall dlq redrive`.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, HeaderName, Request, Uri};
use seawall::dead_letter::{Filter, Redrive, RedriveReport, Status};
use seawall::event::EventKind;
use seawall::http::{Http, HttpDeadLetterConfig};
use seawall::{Body, DeadLetterLayer, Rate, Settings, Store};
use toml::Value;

use super::client::{QueueClient, policy_table};
use super::filter::parse_duration;
use super::follow::{follow, warn};
use super::sender::{self, Sender};
use super::{FilterArgs, exit_code};
use crate::text::{plain, print, print_json, progress_bar};

#[derive(clap::Args)]
pub struct Args {
    /// Send at most at this rate, such as 50/s.
    #[arg(long)]
    rate: Option<Rate>,
    /// Send up to this many records at once, and still one at a time for each ordering key. Without it, the settings
    /// decide, and by default each origin gets one at a time.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: Option<u16>,
    /// Send up to this many records at once to one origin. Without it, one origin may have all of --concurrency.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    per_origin: Option<u16>,
    /// Keep running, and send records as they fall due, until SIGTERM or Ctrl-C. It then exits with 0. Changes to the
    /// settings file apply while it runs.
    #[arg(long, conflicts_with_all = ["force", "dry_run"])]
    follow: bool,
    /// How long the requests under way may take to end, once --follow is told to stop.
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_duration, requires = "follow")]
    pub grace: Duration,
    /// Also send the records that may have run and are not repeatable, at the risk of running them twice. With --id,
    /// also those that are superseded.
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
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub filter: FilterArgs,
}

pub async fn run(store: &Store, args: &Args, json: bool) -> Result<ExitCode> {
    let settings = load_settings(args.config.as_deref()).await?;
    let job = Job::new(store, args)?;
    let reports = if args.follow { follow(&job, settings, json).await? } else { job.run_once(&settings).await? };
    if json {
        print_json(&reports)?;
    } else {
        for (queue, report) in &reports {
            print(plain(&format!("{queue}: {}.", describe(report, args.dry_run))))?;
        }
    }
    let stale: u64 = reports.values().map(|report| report.stale).sum();
    if stale > 0 {
        warn(&format!("{stale} records may have run over a day ago, so the server may have forgotten their keys"));
    }
    if args.follow {
        return Ok(ExitCode::SUCCESS);
    }
    let left = store.count(&job.filter).await?;
    if !json {
        print(format!("{left} matching records are left."))?;
    }
    let has_failures = reports.values().any(|report| report.failed + report.parked > 0);
    Ok(exit_code(!args.dry_run && (left > 0 || has_failures)))
}

pub async fn load_settings(path: Option<&Path>) -> Result<Settings> {
    let settings = match path {
        Some(path) => Settings::load(path).await?,
        None => Settings::default(),
    };
    Ok(settings.resolved()?)
}

/// What the flags ask for, in any queue.
pub struct Job<'a> {
    pub store: &'a Store,
    pub args: &'a Args,
    filter: Filter,
    credentials: Vec<(Uri, HeaderMap)>,
    sender: Sender,
}

impl<'a> Job<'a> {
    fn new(store: &'a Store, args: &'a Args) -> Result<Self> {
        let credentials = args.credential.chunks(3).map(credential).collect::<Result<_>>()?;
        let mut filter = args.filter.build();
        if args.filter.id.is_empty() && args.filter.status.is_none() {
            filter = filter.status(Status::Pending);
        }
        Ok(Self { store, args, filter, credentials, sender: Sender::new()? })
    }

    /// The wanted queues that have records.
    pub async fn queues(&self) -> Result<Vec<String>> {
        let queues = self.store.stats().await?.into_iter().map(|stats| stats.queue);
        Ok(queues.filter(|queue| self.args.filter.queue.as_ref().is_none_or(|wanted| wanted == queue)).collect())
    }

    pub fn redrive(&self, policy: &QueuePolicy) -> Redrive<Request<Body>> {
        let args = self.args;
        let client = policy.client.clone();
        let mut redrive =
            policy.dead_letter.redrive(client).filter(self.filter.clone()).force(args.force).dry_run(args.dry_run);
        if let Some(rate) = args.rate {
            redrive = redrive.rate(rate);
        }
        if let Some(concurrency) = args.concurrency {
            redrive = redrive.concurrency(concurrency.into());
        }
        if let Some(limit) = args.per_origin.or(args.concurrency) {
            redrive = redrive.per_origin(limit.into());
        }
        for (origin, headers) in &self.credentials {
            let headers = headers.clone();
            redrive = redrive.credentials(origin, move |_| ready(Ok(headers.clone())));
        }
        redrive
    }

    async fn run_once(&self, settings: &Settings) -> Result<BTreeMap<String, RedriveReport>> {
        let progress = progress_bar(self.store.count(&self.filter).await?);
        let mut reports = BTreeMap::new();
        for queue in self.queues().await? {
            let policy = QueuePolicy::new(self, settings, &queue)?;
            let progress = progress.clone();
            let redrive = self.redrive(&policy).on_fate(move |_, _| progress.inc(1));
            reports.insert(queue, redrive.run().await?);
        }
        progress.finish_and_clear();
        Ok(reports)
    }
}

/// The layers that send one queue's records.
pub struct QueuePolicy {
    client: QueueClient,
    dead_letter: DeadLetterLayer<Http, Http>,
}

impl QueuePolicy {
    pub fn new(job: &Job<'_>, settings: &Settings, queue: &str) -> Result<Self> {
        let config = dead_letter_config(settings, queue)?;
        let dead_letter = DeadLetterLayer::for_http(job.store.queue(queue), config)?.classify_with(sender::verdict);
        let dead_letter = dead_letter.on_event(|event| {
            if let EventKind::StoreFailed { .. } = event.kind() {
                warn(&event.to_string());
            }
        });
        Ok(Self { client: QueueClient::new(settings, queue, job.sender.clone())?, dead_letter })
    }

    pub fn apply(&self, settings: &Settings, queue: &str) -> Result<()> {
        self.client.apply(settings)?;
        Ok(self.dead_letter.set_http_config(dead_letter_config(settings, queue)?)?)
    }
}

fn dead_letter_config(settings: &Settings, queue: &str) -> Result<HttpDeadLetterConfig> {
    let section = policy_table(settings, queue)?.remove("dead_letter");
    Ok(section.map_or(Ok(HttpDeadLetterConfig::default()), Value::try_into)?)
}

fn credential(words: &[String]) -> Result<(Uri, HeaderMap)> {
    let [origin, header, variable] = words else { bail!("--credential takes an origin, a header and a variable") };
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
