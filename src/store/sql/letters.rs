//! Dead letters in SQL.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Binder, Engine, Row, Sql, row};
use crate::StoreError;
use crate::context::journal::{History, Protocol};
use crate::dead_letter::storage::{Due, Lease, Letters, NewRecord, State};
use crate::dead_letter::{Attempt, Content, Filter, Letter, QueueStats, Status};
use crate::lease::StoreFuture;

const NEEDS_FORCE: &str = "may_have_run = 1 AND repeatable = 0";

impl<E: Engine> Letters for Sql<E> {
    fn insert<'a>(&'a self, record: &'a NewRecord, state: &'a State) -> StoreFuture<'a, bool> {
        let content = &record.content;
        self.change(|bind| {
            let (queue, now) = (bind.label(&*record.queue), bind.now());
            let fixed = [
                ("id", bind.label(&*record.id)),
                ("queue", queue.clone()),
                ("tenant", bind.label(content.tenant.as_deref())),
                ("ordering_key", bind.label(content.ordering_key.as_deref())),
                ("format", bind.label(format(content.protocol))),
                ("target", bind.label(&*content.target)),
                ("repeatable", bind.integer(content.repeatable)),
                ("keyed", bind.integer(content.keyed)),
                ("created_at", now),
                ("head", bind.bytes(&content.head)),
                ("body", bind.shared_bytes(Some(content.body.clone()))),
            ];
            let (columns, values): (Vec<_>, Vec<_>) = fixed.into_iter().chain(changing(bind, state)).unzip();
            let (columns, values) = (columns.join(", "), values.join(", "));
            let (depth, most) = (if state.parked { "parked" } else { "unparked" }, bind.integer(record.max_records));
            format!(
                "INSERT INTO seawall_letters ({columns}) SELECT {values}
                 WHERE (SELECT COALESCE(SUM({depth}), 0) FROM seawall_depths WHERE queue = {queue}) < {most}
                 ON CONFLICT (id) DO NOTHING RETURNING position"
            )
        })
    }

    fn settle<'a>(&'a self, lease: &'a Lease, state: &'a State) -> StoreFuture<'a, bool> {
        self.change(|bind| {
            let changes = changing(bind, state).map(|(column, value)| format!("{column} = {value}")).join(", ");
            format!(
                "UPDATE seawall_letters SET {changes}, revision = revision + 1 WHERE {} RETURNING position",
                held(bind, lease)
            )
        })
    }

    fn renew<'a>(&'a self, lease: &'a Lease, length: Duration) -> StoreFuture<'a, ()> {
        self.execute(|bind| {
            format!("UPDATE seawall_letters SET leased_until = {} WHERE {}", bind.after(length), held(bind, lease))
        })
    }

    fn remove<'a>(&'a self, id: &'a str) -> StoreFuture<'a, ()> {
        self.execute(|bind| format!("DELETE FROM seawall_letters WHERE id = {}", bind.label(id)))
    }

    fn next_due<'a>(&'a self, due: &'a Due) -> StoreFuture<'a, Option<Letter>> {
        let rows = self.read(|bind| {
            let (now, mut conditions) = (bind.now(), conditions(bind, &due.filter));
            conditions.push(format!("format = {}", bind.label(format(due.protocol))));
            conditions.push(format!("leased_until <= {now} AND wait_until <= {now}"));
            conditions.extend(due.in_background.then(|| format!("backoff_until <= {now}")));
            conditions.extend((!due.force).then(|| format!("NOT ({NEEDS_FORCE})")));
            if !due.skipped_targets.is_empty() {
                conditions.push(format!("target NOT IN ({})", bind.labels(&due.skipped_targets)));
            }
            let in_the_way = if due.dry_run { NEEDS_FORCE } else { "1 = 1" };
            if !(due.dry_run && due.force) {
                conditions.push(format!(
                    "(parked = 1 OR ordering_key IS NULL OR NOT EXISTS (
                        SELECT 1 FROM seawall_letters AS earlier
                        WHERE queue = letter.queue AND ordering_key = letter.ordering_key AND parked = 0
                        AND position < letter.position AND {in_the_way}))"
                ));
            }
            page(bind, &conditions, due.after_position, 1)
        });
        Box::pin(async { rows.await?.first().map(|row| letter(&**row)).transpose() })
    }

    fn lease<'a>(&'a self, letter: &'a Letter, length: Duration) -> StoreFuture<'a, Option<Lease>> {
        let read = Lease { id: letter.id.clone(), revision: letter.revision };
        let leased = self.change(|bind| {
            let (now, until, unchanged) = (bind.now(), bind.after(length), held(bind, &read));
            format!(
                "UPDATE seawall_letters SET revision = revision + 1, leased_until = {until}, updated_at = {now},
                     in_flight = 0, may_have_run = 1, redrives = redrives + 1
                 WHERE {unchanged} AND leased_until <= {now} RETURNING position"
            )
        });
        Box::pin(async move { Ok(leased.await?.then(|| Lease { revision: read.revision + 1, ..read })) })
    }

    fn list<'a>(&'a self, filter: &'a Filter, position: i64, limit: u32) -> StoreFuture<'a, Vec<Letter>> {
        let rows = self.read(|bind| page(bind, &conditions(bind, filter), position, limit));
        Box::pin(async { rows.await?.iter().map(|row| letter(&**row)).collect() })
    }

    fn count<'a>(&'a self, filter: &'a Filter, needing_force: bool) -> StoreFuture<'a, u64> {
        let rows = self.read(|bind| {
            let mut conditions = conditions(bind, filter);
            conditions.extend(needing_force.then(|| format!("{NEEDS_FORCE} AND leased_until <= {}", bind.now())));
            format!("SELECT COUNT(*) AS found FROM seawall_letters WHERE {}", conditions.join(" AND "))
        });
        Box::pin(async { rows.await?.iter().map(|row| row.count("found")).sum() })
    }

    fn purge<'a>(&'a self, filter: &'a Filter, limit: u32) -> StoreFuture<'a, u64> {
        let rows = self.write(|bind| {
            let (conditions, limit) = (conditions(bind, filter).join(" AND "), bind.integer(limit));
            // Said twice, since PostgreSQL looks only at the outer condition again after waiting for a row.
            let is_free = format!("leased_until <= {}", bind.now());
            format!(
                "DELETE FROM seawall_letters WHERE {is_free} AND position IN (
                     SELECT position FROM seawall_letters WHERE {conditions} AND {is_free} ORDER BY position LIMIT {limit})
                 RETURNING position"
            )
        });
        Box::pin(async { Ok(rows.await?.len() as u64) })
    }

    fn stats<'a>(&'a self, queue: Option<&'a str>) -> StoreFuture<'a, Vec<QueueStats>> {
        let rows = self.read(|bind| {
            let (in_flight, pending, now) =
                (has_status(bind, Status::InFlight), has_status(bind, Status::Pending), bind.now());
            let wanted = queue.map_or("1 = 1".into(), |queue| format!("queue = {}", bind.label(queue)));
            format!(
                "SELECT queue, CAST(SUM(unparked) AS BIGINT) AS unparked, CAST(SUM(parked) AS BIGINT) AS parked,
                     (SELECT COUNT(*) FROM seawall_letters WHERE queue = depth.queue AND {in_flight}) AS in_flight,
                     (SELECT {now} - created_at FROM seawall_letters WHERE queue = depth.queue AND {pending}
                      ORDER BY position LIMIT 1) AS oldest_age
                 FROM seawall_depths AS depth WHERE {wanted}
                 GROUP BY queue HAVING SUM(unparked) + SUM(parked) > 0 ORDER BY queue"
            )
        });
        Box::pin(async { rows.await?.iter().map(|row| queue_stats(&**row)).collect() })
    }
}

fn format(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Http => "http",
        Protocol::Other => "json",
    }
}

fn held(bind: &Binder, lease: &Lease) -> String {
    format!("id = {} AND revision = {}", bind.label(&*lease.id), bind.integer(lease.revision))
}

fn changing(bind: &Binder, state: &State) -> [(&'static str, String); 9] {
    // Zero and not the time now, so that a clock which is set back holds nothing up.
    let until = |wait: Duration| if wait.is_zero() { "0".to_owned() } else { bind.after(wait) };
    let attempts = Vec::from_iter(state.history.attempts.iter().map(StoredAttempt::from));
    [
        ("parked", bind.integer(state.parked)),
        ("in_flight", bind.integer(state.in_flight.is_some())),
        ("may_have_run", bind.integer(state.history.may_have_run)),
        ("redrives", bind.integer(state.redrives)),
        ("leased_until", until(state.in_flight.unwrap_or_default())),
        ("wait_until", until(state.wait)),
        ("backoff_until", until(state.backoff)),
        ("updated_at", bind.now()),
        ("attempts", bind.json(serde_json::to_string(&attempts).expect("plain data"))),
    ]
}

/// The flags are written out, so that the planner can use the partial indexes.
fn has_status(bind: &Binder, status: Status) -> String {
    match status {
        Status::InFlight => format!("in_flight = 1 AND leased_until > {}", bind.now()),
        Status::Pending => format!("parked = 0 AND (in_flight = 0 OR leased_until <= {})", bind.now()),
        Status::Parked => "parked = 1".into(),
    }
}

fn conditions(bind: &Binder, filter: &Filter) -> Vec<String> {
    let equals =
        |column, label: &Option<String>| label.as_deref().map(|label| format!("{column} = {}", bind.label(label)));
    let conditions = [
        Some("1 = 1".to_owned()),
        (!filter.ids.is_empty()).then(|| format!("id IN ({})", bind.labels(&filter.ids))),
        equals("queue", &filter.queue),
        equals("tenant", &filter.tenant),
        equals("ordering_key", &filter.ordering_key),
        filter.status.map(|status| has_status(bind, status)),
        filter.older_than.map(|age| format!("created_at <= {}", bind.before(age))),
        filter.newer_than.map(|age| format!("created_at > {}", bind.before(age))),
    ];
    conditions.into_iter().flatten().collect()
}

fn page(bind: &Binder, conditions: &[String], after_position: i64, limit: u32) -> String {
    let (now, conditions, after) = (bind.now(), conditions.join(" AND "), bind.integer(after_position));
    format!(
        "SELECT letter.*, {now} - created_at AS age, leased_until - {now} AS lease_left FROM seawall_letters AS letter
         WHERE {conditions} AND position > {after} ORDER BY position LIMIT {limit}"
    )
}

fn letter(row: &(dyn Row + 'static)) -> Result<Letter, StoreError> {
    let text = |column| row.text(column).map(Option::unwrap_or_default);
    let status = match (row.flag("parked")?, row.flag("in_flight")? && row.flag("lease_left")?) {
        (true, _) => Status::Parked,
        (false, true) => Status::InFlight,
        (false, false) => Status::Pending,
    };
    // A history that someone has edited into nonsense is no reason to strand the request.
    let attempts: Vec<StoredAttempt> = serde_json::from_str(&text("attempts")?).unwrap_or_default();
    Ok(Letter {
        id: text("id")?,
        position: row.count("position")? as i64,
        revision: row.count("revision")? as i64,
        queue: text("queue")?,
        status,
        is_abandoned: row.flag("leased_until")? && !row.flag("lease_left")?,
        redrives: row.count("redrives")?.try_into().unwrap_or(u32::MAX),
        created_at: row.time("created_at")?,
        updated_at: row.time("updated_at")?,
        age: row.span("age")?,
        history: History {
            attempts: attempts.into_iter().map(Attempt::from).collect(),
            may_have_run: row.flag("may_have_run")?,
        },
        content: Content {
            protocol: if text("format")? == format(Protocol::Http) { Protocol::Http } else { Protocol::Other },
            target: text("target")?,
            tenant: row.text("tenant")?,
            ordering_key: row.text("ordering_key")?,
            repeatable: row.flag("repeatable")?,
            keyed: row.flag("keyed")?,
            head: row.bytes("head")?.unwrap_or_default(),
            body: row.bytes("body")?.unwrap_or_default().into(),
        },
    })
}

fn queue_stats(row: &(dyn Row + 'static)) -> Result<QueueStats, StoreError> {
    let in_flight = row.count("in_flight")?;
    Ok(QueueStats {
        queue: row.text("queue")?.unwrap_or_default(),
        pending: row.count("unparked")?.saturating_sub(in_flight),
        parked: row.count("parked")?,
        in_flight,
        oldest_age: row.integer("oldest_age")?.map(|_| row.span("oldest_age")).transpose()?,
    })
}

/// An entry of the column `attempts`. These names are part of the stored format.
#[derive(Serialize, Deserialize)]
struct StoredAttempt {
    at: u64,
    status: Option<u16>,
    outcome: String,
    may_have_run: bool,
}

impl From<&Attempt> for StoredAttempt {
    fn from(attempt: &Attempt) -> Self {
        let at = attempt.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        Self { at, status: attempt.status, outcome: attempt.outcome.clone(), may_have_run: attempt.may_have_run }
    }
}

impl From<StoredAttempt> for Attempt {
    fn from(StoredAttempt { at, status, outcome, may_have_run }: StoredAttempt) -> Self {
        Self { at: row::time(at), status, outcome, may_have_run }
    }
}
