//! Changes to several records in one transaction: enqueueing, withdrawing, requeueing and importing.

use std::iter;

use super::conditions::{NEEDS_FORCE, flag, matches};
use super::transaction::Step;
use super::{Binder, Engine, Sql, Statement, columns, letters};
use crate::dead_letter::storage::{Batches, Change, EnqueueKey, LetterSource, NewRecord, RequeuedPage, State};
use crate::dead_letter::{Filter, Letter};
use crate::http::idempotency::storage::Keys;
use crate::lease::StoreFuture;
use crate::{StoreError, StoreErrorKind};

const REQUEUE_PAGE: u32 = 500;
/// One statement imports this many records, or fewer if they pass `IMPORT_BYTES`.
const IMPORT_RECORDS: usize = 40;
const IMPORT_BYTES: usize = 4 << 20;

impl<E: Engine> Batches for Sql<E> {
    fn commit(&self, changes: Vec<Change>) -> StoreFuture<'_, Vec<String>> {
        let mut steps = Vec::new();
        // The last step of each enqueue returns its record's id.
        let mut id_steps = Vec::new();
        for change in &changes {
            match change {
                Change::Withdraw { queue, id } => steps.push(withdraw::<E>(queue, id)),
                Change::Enqueue { record, state, key } => {
                    match key {
                        None => steps.extend(enqueue::<E>(record, state)),
                        Some(key) => steps.extend(self.enqueue_once(record, state, key)),
                    }
                    id_steps.push(steps.len() - 1);
                }
            }
        }
        let returned = self.transact(steps);
        Box::pin(async move {
            let returned = returned.await?;
            let rows = id_steps.into_iter().filter_map(|step| returned[step].rows.first());
            rows.map(|row| row.text("id").map(Option::unwrap_or_default)).collect()
        })
    }

    fn requeue<'a>(&'a self, filter: &'a Filter, after: i64) -> StoreFuture<'a, Option<RequeuedPage>> {
        let wanted = move |bind: &Binder| {
            let matches = matches(bind, filter);
            format!(
                "{matches} AND parked = 1 AND superseded_at = 0 AND leased_until <= {} AND position > {}",
                bind.now(),
                bind.integer(after)
            )
        };
        Box::pin(async move {
            let page = self.read(|bind| {
                format!(
                    "SELECT position, {} AS needs_force FROM seawall_letters WHERE {} ORDER BY position LIMIT {REQUEUE_PAGE}",
                    flag(NEEDS_FORCE),
                    wanted(bind)
                )
            });
            let page = page.await?;
            let Some(last) = page.last() else { return Ok(None) };
            let last_position = last.count("position")? as i64;
            let needing_force = page.iter().map(|row| row.count("needs_force")).sum::<Result<_, _>>()?;
            let in_page = |bind: &Binder| format!("{} AND position <= {}", wanted(bind), bind.integer(last_position));
            let restart_ages = step::<E>(|bind| {
                let now = bind.now();
                let lock = E::DIALECT.lock_or_skip("NO KEY UPDATE");
                format!(
                    "INSERT INTO seawall_schedules (id, enqueued, starts_at)
                     SELECT id, 0, {now} FROM seawall_letters WHERE {} {lock}
                     ON CONFLICT (id) DO UPDATE SET starts_at = {now}",
                    in_page(bind)
                )
            });
            let unpark = step::<E>(|bind| {
                format!(
                    "UPDATE seawall_letters SET parked = 0, redrives = 0, leased_until = 0, backoff_until = 0,
                         revision = revision + 1, updated_at = {}
                     WHERE {} RETURNING position",
                    bind.now(),
                    in_page(bind)
                )
            });
            let requeued = self.transact(vec![restart_ages, unpark]).await?[1].count;
            Ok(Some(RequeuedPage { last_position, requeued, needing_force }))
        })
    }

    fn import(&self, mut letters: LetterSource) -> StoreFuture<'_, u64> {
        let chunks = iter::from_fn(move || next_chunk(&mut letters).transpose());
        let steps = chunks.flat_map(|chunk| match chunk {
            Ok(chunk) => import::<E>(&chunk).into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        // It takes as long as its input is, so it has no time limit.
        let returned = self.engine.transact(Box::new(steps));
        Box::pin(async { Ok(returned.await?.iter().map(|step| step.count).sum()) })
    }
}

fn step<E: Engine>(text: impl FnOnce(&Binder) -> String) -> Step {
    Step::new(Statement::new(E::NOW, text))
}

/// A lease sets `may_have_run` before the request is sent, so a record that this removes has certainly never run.
fn withdraw<E: Engine>(queue: &str, id: &str) -> Step {
    let remove = step::<E>(|bind| {
        let id = bind.label(id);
        let queue = bind.label(queue);
        format!(
            "DELETE FROM seawall_letters WHERE id = {id} AND queue = {queue} AND may_have_run = 0 RETURNING position"
        )
    });
    let why =
        format!("record {id:?} cannot be withdrawn: it may have been sent, or is no longer in the queue {queue:?}");
    remove.or_fail(StoreError::new(StoreErrorKind::TooLate, why))
}

fn enqueue<E: Engine>(record: &NewRecord, state: &State) -> [Step; 2] {
    let insert = step::<E>(|bind| letters::insert(bind, record, state, "1 = 1"));
    [insert, start_schedule::<E>(record).or_fail(StoreError::full(record.max_records))]
}

/// Returns a row if the record exists.
fn start_schedule<E: Engine>(record: &NewRecord) -> Step {
    step::<E>(|bind| {
        format!(
            "INSERT INTO seawall_schedules (id, enqueued, starts_at)
             SELECT id, 1, CASE WHEN wait_until > created_at THEN wait_until ELSE created_at END
             FROM seawall_letters WHERE id = {} RETURNING id",
            bind.label(&*record.id)
        )
    })
}

impl<E: Engine> Sql<E> {
    /// The key is kept among the servers' idempotency keys, with the record's id as its owner. Theirs are digests of
    /// five parts, so none can equal it.
    fn enqueue_once(&self, record: &NewRecord, state: &State, key: &EnqueueKey) -> [Step; 4] {
        self.sweep_if_due();
        let digest = self.digest(&[record.queue.as_bytes(), key.key.as_bytes()]);
        let take_key = step::<E>(|bind| {
            let digest = bind.bytes(&digest);
            let id = bind.label(&*record.id);
            let until = bind.after(key.ttl);
            format!(
                "INSERT INTO seawall_keys (id, fingerprint, owner, done, expires_at) VALUES ({digest}, {digest}, {id}, 1, {until})
                 ON CONFLICT (id) DO UPDATE SET owner = {id}, expires_at = {until} WHERE seawall_keys.expires_at <= {}",
                bind.now()
            )
        });
        let insert = step::<E>(|bind| {
            let owns_key = format!(
                "EXISTS (SELECT 1 FROM seawall_keys WHERE id = {} AND owner = {})",
                bind.bytes(&digest),
                bind.label(&*record.id)
            );
            letters::insert(bind, record, state, &owns_key)
        });
        // No row means that the key is ours and the record was not made.
        let read_id = step::<E>(|bind| {
            let id = bind.label(&*record.id);
            format!(
                "SELECT owner AS id FROM seawall_keys WHERE seawall_keys.id = {}
                 AND (owner <> {id} OR EXISTS (SELECT 1 FROM seawall_letters AS letter WHERE letter.id = {id}))",
                bind.bytes(&digest)
            )
        });
        [take_key, insert, start_schedule::<E>(record), read_id.or_fail(StoreError::full(record.max_records))]
    }
}

fn next_chunk(letters: &mut LetterSource) -> Result<Option<Vec<Letter>>, StoreError> {
    let mut chunk = Vec::new();
    let mut bytes = 0;
    while chunk.len() < IMPORT_RECORDS
        && bytes < IMPORT_BYTES
        && let Some(letter) = letters.next().transpose()?
    {
        bytes += letter.content.size();
        chunk.push(letter);
    }
    Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
}

/// Returns a row for each record that is new.
fn import<E: Engine>(chunk: &[Letter]) -> Vec<Step> {
    let mut steps = vec![step::<E>(|bind| {
        let rows = Vec::from_iter(chunk.iter().map(|letter| columns::of_letter(bind, letter)));
        let names = columns::names(&rows[0]);
        let values = Vec::from_iter(rows.iter().map(|row| format!("({})", columns::values(row)))).join(", ");
        format!("INSERT INTO seawall_letters ({names}) VALUES {values} ON CONFLICT (id) DO NOTHING RETURNING position")
    })];
    let has_schedule = |letter: &&Letter| letter.timing.enqueued || letter.timing.starts_at != letter.created_at;
    let scheduled = Vec::from_iter(chunk.iter().filter(has_schedule));
    if !scheduled.is_empty() {
        steps.push(step::<E>(|bind| {
            let row = |letter: &&Letter| {
                let timing = &letter.timing;
                format!(
                    "({}, {}, {})",
                    bind.label(&*letter.id),
                    bind.integer(timing.enqueued),
                    bind.time(timing.starts_at)
                )
            };
            let values = Vec::from_iter(scheduled.iter().map(row)).join(", ");
            format!(
                "INSERT INTO seawall_schedules (id, enqueued, starts_at) VALUES {values} ON CONFLICT (id) DO NOTHING"
            )
        }));
    }
    steps
}
