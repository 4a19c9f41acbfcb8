//! `seawall dlq`: looks after the dead letters in a store.

mod record;
mod redrive;
mod sender;

use std::fs::OpenOptions;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use seawall::Store;
use seawall::dead_letter::{Filter, Letter, Status};

use self::record::Record;
use crate::text::{Table, age, json_line, plain, print, print_json, progress_bar};

/// Records read at a time. Each may hold a large body.
const PAGE: u32 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The store, such as sqlite://seawall.db or postgres://user@host/database.
    #[arg(long, value_name = "URL", env = "SEAWALL__STORE__URL", hide_env_values = true, global = true)]
    store: Option<String>,
    /// Print JSON instead of text.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List records, oldest first.
    List {
        #[command(flatten)]
        filter: FilterArgs,
        /// The most records to show.
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// Show one record, with its request and attempts.
    Show {
        /// The record's id.
        id: String,
    },
    /// Show the depth of each queue.
    Stats {
        /// Only this queue.
        #[arg(long, value_name = "NAME")]
        queue: Option<String>,
        /// Exit with 3 if any record is pending or parked.
        #[arg(long)]
        fail_if_not_empty: bool,
    },
    /// Send HTTP records again, and remove those that are delivered. Exits with 3 if any is not.
    Redrive(redrive::Args),
    /// Write whole records as JSON, one to a line.
    Export {
        #[command(flatten)]
        filter: FilterArgs,
        /// A new file to write, instead of standard output.
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Destroy records without delivering them.
    Purge {
        #[command(flatten)]
        filter: FilterArgs,
        /// Do not ask first.
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// A record's id. Repeat it for several.
    #[arg(long)]
    id: Vec<String>,
    /// The queue. A policy's queue has the policy's name.
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// The tenant.
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The ordering key.
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Where the record stands.
    #[arg(long, ignore_case = true)]
    status: Option<StatusArg>,
    /// Stored at least this long ago, such as 2h or 7d.
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Stored less than this long ago.
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    newer_than: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum StatusArg {
    Pending,
    Parked,
    InFlight,
}

/// In lower case, so that "5M" is five minutes and not five months.
fn parse_age(text: &str) -> Result<Duration, humantime::DurationError> {
    crate::duration::parse(&text.to_lowercase())
}

impl FilterArgs {
    fn build(&self) -> Filter {
        self.as_of(Duration::ZERO)
    }

    /// With ages as they were `ago`.
    fn as_of(&self, ago: Duration) -> Filter {
        let then = |age: Option<Duration>| age.map(|age| age.saturating_add(ago)).into_iter();
        let status = self.status.map(|status| match status {
            StatusArg::Pending => Status::Pending,
            StatusArg::Parked => Status::Parked,
            StatusArg::InFlight => Status::InFlight,
        });
        let filter = self.id.iter().fold(Filter::new(), Filter::id);
        let filter = self.queue.iter().fold(filter, Filter::queue);
        let filter = self.tenant.iter().fold(filter, Filter::tenant);
        let filter = self.ordering_key.iter().fold(filter, Filter::ordering_key);
        let filter = then(self.older_than).fold(filter, Filter::older_than);
        let filter = then(self.newer_than).fold(filter, Filter::newer_than);
        status.into_iter().fold(filter, Filter::status)
    }
}

/// The exit code for records that are left, which is neither an error (1) nor a misuse (2).
fn exit_code(records_remain: bool) -> ExitCode {
    if records_remain { ExitCode::from(3) } else { ExitCode::SUCCESS }
}

pub fn run(Args { store, json, command }: Args) -> Result<ExitCode> {
    let url = store.context("name the store with --store URL, as in --store sqlite://seawall.db")?;
    let runtime = tokio::runtime::Runtime::new()?;
    let store = runtime.block_on(Store::open_existing(&url))?;
    match command {
        Command::List { filter, limit } => runtime.block_on(list(&store, &filter.build(), limit, json))?,
        Command::Show { id } => runtime.block_on(show(&store, &id, json))?,
        Command::Export { filter, output } => runtime.block_on(export(&store, &filter.build(), output))?,
        Command::Purge { filter, yes } => runtime.block_on(purge(&store, &filter, yes, json))?,
        Command::Redrive(args) => return redrive::run(&runtime, &store, &args, json),
        Command::Stats { queue, fail_if_not_empty } => {
            return runtime.block_on(stats(&store, queue, json)).map(|depth| exit_code(fail_if_not_empty && depth > 0));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows `visit` up to `limit` records, a page at a time. Returns how many.
async fn each(store: &Store, filter: &Filter, limit: u64, mut visit: impl FnMut(&Letter) -> Result<()>) -> Result<u64> {
    let (mut last, mut seen) = (None, 0);
    loop {
        let mut page = store.list(filter, last.as_ref(), (limit - seen).min(PAGE.into()) as u32).await?;
        page.iter().try_for_each(&mut visit)?;
        seen += page.len() as u64;
        last = page.pop();
        if last.is_none() {
            return Ok(seen);
        }
    }
}

async fn list(store: &Store, filter: &Filter, limit: u32, json: bool) -> Result<()> {
    let mut records = Vec::new();
    let keep = |letter: &Letter| {
        records.push(Record::without_content(letter));
        Ok(())
    };
    let shown = each(store, filter, limit.into(), keep).await?;
    if json {
        return print_json(&records);
    }
    match store.count(filter).await? {
        0 => print("No records."),
        all if all > shown => {
            print(format!("{}\n{shown} of {all} records; --limit shows more.", record::table(&records)))
        }
        _ => print(record::table(&records)),
    }
}

async fn show(store: &Store, id: &str, json: bool) -> Result<()> {
    let letter = store.list(&Filter::new().id(id.trim()), None, 1).await?.pop();
    let record = Record::whole(&letter.with_context(|| format!("there is no record {id:?}"))?);
    if json { print_json(&record) } else { print(record) }
}

/// Returns the records that are pending or parked.
async fn stats(store: &Store, queue: Option<String>, json: bool) -> Result<u64> {
    let mut queues = store.stats().await?;
    queues.retain(|stats| queue.as_ref().is_none_or(|queue| *queue == stats.queue));
    let mut table = Table::default();
    table.push("queue", ["pending", "parked", "in flight", "oldest pending"]);
    for stats in &queues {
        let counts = [stats.pending, stats.parked, stats.in_flight].map(|count| count.to_string());
        table.push(&stats.queue, counts.into_iter().chain([stats.oldest_age.map_or("-".into(), age)]));
    }
    match (json, queues.is_empty()) {
        (true, _) => print_json(&queues),
        (false, true) => print("No records."),
        (false, false) => print(table),
    }?;
    Ok(queues.iter().map(|stats| stats.pending + stats.parked).sum())
}

async fn export(store: &Store, filter: &Filter, output: Option<PathBuf>) -> Result<()> {
    let sink: Box<dyn Write> = match &output {
        None => Box::new(io::stdout().lock()),
        Some(path) => {
            let mut file = OpenOptions::new();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
            Box::new(
                file.write(true)
                    .create_new(true)
                    .open(path)
                    .with_context(|| format!("{}: cannot be made", path.display()))?,
            )
        }
    };
    let (mut sink, progress) = (BufWriter::new(sink), progress_bar(store.count(filter).await?));
    if output.is_none() && io::stdout().is_terminal() {
        progress.finish_and_clear();
    }
    let write = |letter: &Letter| {
        progress.inc(1);
        Ok(writeln!(sink, "{}", json_line(&Record::whole(letter))?)?)
    };
    let exported = each(store, filter, u64::MAX, write).await?;
    sink.flush()?;
    progress.finish_and_clear();
    output.map_or(Ok(()), |path| print(plain(&format!("Wrote {exported} records to {}.", path.display()))))
}

async fn purge(store: &Store, filter: &FilterArgs, yes: bool, json: bool) -> Result<()> {
    let found = store.count(&filter.build()).await?;
    // What arrives or comes of age while the question is open was not agreed to.
    let asked = tokio::time::Instant::now();
    let agreed = || filter.as_of(asked.elapsed()).older_than(asked.elapsed());
    if found > 0 && !yes {
        ensure!(io::stdin().is_terminal(), "this would destroy {found} records; with no terminal to ask on, add --yes");
        let question = format!("Destroy {found} records without delivering them?");
        ensure!(dialoguer::Confirm::new().with_prompt(question).default(false).interact()?, "nothing was destroyed");
    }
    let (mut purged, progress) = (0, progress_bar(found));
    while let step @ 1.. = store.purge(&agreed(), (found - purged).min(10_000)).await? {
        purged += step;
        progress.inc(step);
    }
    progress.finish_and_clear();
    match found - purged {
        left if json => print_json(&serde_json::json!({ "purged": purged, "left": left })),
        0 => print(format!("Destroyed {purged} records.")),
        left => print(format!("Destroyed {purged} records, and left {left} that are being sent.")),
    }
}
