//! `seawall dlq redrive --follow`: a worker that sends records as they fall due.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use seawall::Settings;
use seawall::dead_letter::{Fate, Letter, RedriveReport, RedriveTask};
use tokio::task::JoinSet;

use super::redrive::{Job, QueuePolicy, load_settings};
use crate::signals::StopSignals;
use crate::text::{plain, print};

/// How often it looks for new queues, and for a change to the settings file.
const INTERVAL: Duration = Duration::from_secs(1);

struct Worker {
    policy: QueuePolicy,
    task: RedriveTask,
}

/// Runs until SIGTERM or Ctrl-C, and returns what it did in each queue.
pub async fn follow(job: &Job<'_>, mut settings: Settings, json: bool) -> Result<BTreeMap<String, RedriveReport>> {
    let mut signals = StopSignals::new()?;
    let mut workers = BTreeMap::new();
    let config = job.args.config.as_deref();
    let mut applied = config.and_then(|path| std::fs::read(path).ok());
    let mut previous = applied.clone();
    eprintln!("Sending records as they fall due, until SIGTERM or Ctrl-C.");
    let keep_up = async {
        loop {
            // The store may come back, so its failure does not end a worker.
            if let Err(error) = start_workers(job, &settings, &mut workers, json).await {
                warn(&format!("{error:#}"));
            }
            tokio::time::sleep(INTERVAL).await;
            let Some(path) = config else { continue };
            let content = std::fs::read(path).ok();
            // Only once it reads the same twice, so that a file which is half saved is not applied.
            if content == previous && content != applied {
                applied.clone_from(&content);
                match reload(path, &workers).await {
                    Ok(reloaded) => settings = reloaded,
                    Err(error) => warn(&format!("kept the old settings: {error:#}")),
                }
            }
            previous = content;
        }
    };
    tokio::select! {
        () = keep_up => {}
        () = signals.next() => {}
    }

    let mut stopping = JoinSet::new();
    for (queue, worker) in workers {
        let report = worker.task.stop(job.args.grace);
        stopping.spawn(async { (queue, report.await) });
    }
    eprintln!("Stopping once the requests under way have ended.");
    tokio::select! {
        reports = stopping.join_all() => Ok(BTreeMap::from_iter(reports)),
        () = signals.next() => anyhow::bail!("stopped at once; the records under way are due again when their leases end"),
    }
}

async fn start_workers(
    job: &Job<'_>,
    settings: &Settings,
    workers: &mut BTreeMap<String, Worker>,
    json: bool,
) -> Result<()> {
    let queues = match &job.args.filter.queue {
        Some(queue) => vec![queue.clone()],
        None => job.queues().await?,
    };
    for queue in queues {
        if workers.contains_key(&queue) {
            continue;
        }
        let policy = QueuePolicy::new(job, settings, &queue)?;
        let mut redrive = job.redrive(&policy);
        // Standard output then holds the one report.
        if !json {
            redrive = redrive.on_fate(print_fate);
        }
        workers.insert(queue, Worker { policy, task: redrive.spawn() });
    }
    Ok(())
}

async fn reload(path: &Path, workers: &BTreeMap<String, Worker>) -> Result<Settings> {
    let settings = load_settings(Some(path)).await?;
    anyhow::ensure!(settings.clients().next().is_some(), "{} has no client policy", path.display());
    for (queue, worker) in workers {
        worker.policy.apply(&settings, queue)?;
    }
    eprintln!("New settings are in force.");
    Ok(settings)
}

fn print_fate(letter: &Letter, fate: Fate) {
    let fate = match fate {
        Fate::Delivered => "delivered",
        Fate::Parked => "parked",
        Fate::Refused => "refused",
        _ => "failed",
    };
    let outcome = letter.attempts().last().map_or("", |attempt| &attempt.outcome);
    // A closed pipe is no reason to stop delivering.
    _ = print(plain(&format!("{}: {fate} {}: {outcome}", letter.queue(), letter.id())));
}

pub fn warn(message: &str) {
    eprintln!("warning: {}", plain(message));
}
