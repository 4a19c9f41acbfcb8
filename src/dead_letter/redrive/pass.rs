//! One pass over a queue. It holds one record for each delivery under way, however deep the queue is.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::delivery::{Delivered, deliver, is_stale};
use super::{Fate, Redrive, RedriveReport};
use crate::StoreError;
use crate::dead_letter::storage::Due;
use crate::dead_letter::{Letter, Status};

/// With more peers than this refusing, the trouble is not theirs, and the pass ends.
const MAX_SKIPPED_TARGETS: usize = 100;

pub(super) struct Pass<Req> {
    redrive: Arc<Redrive<Req>>,
    due: Due,
    /// Records that were passed over while an earlier one with their ordering key was being sent.
    unblocked: Vec<Letter>,
    running: JoinSet<Result<Delivered, StoreError>>,
    next_send: Instant,
    report: RedriveReport,
}

impl<Req: Send + 'static> Pass<Req> {
    pub(super) fn new(redrive: &Redrive<Req>, in_background: bool) -> Self {
        let options = &redrive.options;
        let mut filter = options.filter.clone().queue(&*redrive.desk.queue);
        if filter.ids.is_empty() {
            filter.status.get_or_insert(Status::Pending);
        }
        let due = Due {
            filter,
            protocol: redrive.protocol,
            after_position: 0,
            force: options.force,
            in_background,
            dry_run: options.dry_run,
            skipped_targets: Vec::new(),
        };
        let (redrive, report) = (Arc::new(redrive.clone()), RedriveReport::default());
        Self { redrive, due, unblocked: Vec::new(), running: JoinSet::new(), next_send: Instant::now(), report }
    }

    pub(super) async fn run(mut self) -> Result<RedriveReport, StoreError> {
        loop {
            while self.running.len() < self.redrive.options.concurrency
                && let Some(letter) = self.next().await?
            {
                self.start(letter).await?;
            }
            let Some(ended) = self.running.join_next().await else { break };
            match ended {
                Ok(delivered) => self.finish(delivered?).await?,
                // A message that makes its handler panic must not stop the rest. Its keeper has counted the redrive.
                Err(_) => self.report.failed += 1,
            }
        }
        if !self.due.force && !self.due.in_background {
            self.report.needing_force = self.redrive.desk.letters.count(&self.due.filter, true).await?;
        }
        Ok(self.report)
    }

    async fn next(&mut self) -> Result<Option<Letter>, StoreError> {
        if self.due.skipped_targets.len() > MAX_SKIPPED_TARGETS {
            return Ok(None);
        }
        if let Some(letter) = self.unblocked.pop() {
            return Ok(Some(letter));
        }
        let letter = self.redrive.desk.letters.next_due(&self.due).await?;
        self.due.after_position = letter.as_ref().map_or(self.due.after_position, |letter| letter.position);
        Ok(letter)
    }

    async fn start(&mut self, letter: Letter) -> Result<(), StoreError> {
        if self.due.dry_run {
            self.count(&letter, Fate::WouldSend);
            return Ok(());
        }
        if self.next_send > Instant::now() {
            sleep_until(self.next_send).await;
        }
        let desk = &self.redrive.desk;
        // Another process may have been quicker.
        let Some(lease) = desk.letters.lease(&letter, desk.settings.load().lease).await? else { return Ok(()) };
        if let Some(rate) = self.redrive.options.rate {
            let interval = rate.interval().min(std::time::Duration::from_secs(u32::MAX.into()));
            self.next_send = Instant::now().max(self.next_send + interval / 2) + interval / 2;
        }
        self.running.spawn(deliver(Arc::clone(&self.redrive), letter, lease));
        Ok(())
    }

    async fn finish(&mut self, Delivered { letter, fate, holds_target }: Delivered) -> Result<(), StoreError> {
        self.count(&letter, fate);
        if holds_target && !self.due.skipped_targets.contains(&letter.content.target) {
            self.due.skipped_targets.push(letter.content.target.clone());
        }
        let makes_way = matches!(fate, Fate::Delivered | Fate::Parked) && letter.status != Status::Parked;
        if let Some(key) = letter.ordering_key().filter(|_| makes_way && letter.position < self.due.after_position) {
            let filter = self.due.filter.clone().ordering_key(key).status(Status::Pending);
            let due = Due { filter, after_position: letter.position, ..self.due.clone() };
            let successor = self.redrive.desk.letters.next_due(&due).await?;
            self.unblocked.extend(successor.filter(|successor| successor.position < self.due.after_position));
        }
        Ok(())
    }

    fn count(&mut self, letter: &Letter, fate: Fate) {
        self.report.stale += u64::from(is_stale(letter));
        *match fate {
            Fate::Delivered => &mut self.report.delivered,
            Fate::Failed => &mut self.report.failed,
            Fate::Parked => &mut self.report.parked,
            Fate::Refused => &mut self.report.refused,
            Fate::WouldSend => &mut self.report.would_send,
        } += 1;
        self.redrive.observer.iter().for_each(|observer| observer(letter, fate));
    }
}
