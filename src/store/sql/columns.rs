//! A record as the columns of a row, and back.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Binder, Row, row};
use crate::StoreError;
use crate::context::journal::{History, Protocol};
use crate::dead_letter::storage::State;
use crate::dead_letter::{Attempt, Content, Letter, Status, Timing};

/// Names of columns, each with what to write for its value.
pub(super) type Columns = Vec<(&'static str, String)>;

pub(in crate::store) fn format(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Http => "http",
        Protocol::Other => "json",
    }
}

/// The columns that never change, except `created_at`.
pub(super) fn of_content(bind: &Binder, id: &str, queue: &str, content: &Content) -> Columns {
    vec![
        ("id", bind.label(id)),
        ("queue", bind.label(queue)),
        ("tenant", bind.label(content.tenant.as_deref())),
        ("ordering_key", bind.label(content.ordering_key.as_deref())),
        ("format", bind.label(format(content.protocol))),
        ("target", bind.label(&*content.target)),
        ("repeatable", bind.integer(content.repeatable)),
        ("keyed", bind.integer(content.keyed)),
        ("head", bind.bytes(&content.head)),
        ("body", bind.shared_bytes(Some(content.body.clone()))),
    ]
}

pub(super) fn of_state(bind: &Binder, state: &State) -> Columns {
    // Zero and not the time now, so that a clock which is set back holds nothing up.
    let until = |wait: Duration| {
        if wait.is_zero() { "0".to_owned() } else { bind.after_at_least(wait) }
    };
    let wait_until = match state.not_before {
        Some(time) => bind.time(time),
        None => until(state.wait),
    };
    vec![
        ("parked", bind.integer(state.parked)),
        ("in_flight", bind.integer(state.in_flight.is_some())),
        ("may_have_run", bind.integer(state.history.may_have_run)),
        ("redrives", bind.integer(state.redrives)),
        ("leased_until", until(state.in_flight.unwrap_or_default())),
        ("wait_until", wait_until),
        ("backoff_until", until(state.backoff)),
        ("updated_at", bind.now()),
        ("attempts", attempts(bind, &state.history)),
    ]
}

/// All columns of a record that comes from another store. Nobody holds a lease on it here.
pub(super) fn of_letter(bind: &Binder, letter: &Letter) -> Columns {
    let time = |time: Option<SystemTime>| bind.time(time.unwrap_or(SystemTime::UNIX_EPOCH));
    let mut columns = of_content(bind, &letter.id, &letter.queue, &letter.content);
    columns.extend([
        ("parked", bind.integer(letter.status == Status::Parked)),
        ("in_flight", "0".to_owned()),
        ("may_have_run", bind.integer(letter.history.may_have_run)),
        ("redrives", bind.integer(letter.redrives)),
        ("leased_until", "0".to_owned()),
        ("wait_until", time(letter.timing.not_before)),
        ("backoff_until", time(letter.timing.backoff_until)),
        ("created_at", bind.time(letter.created_at)),
        ("updated_at", bind.time(letter.updated_at)),
        ("attempts", attempts(bind, &letter.history)),
    ]);
    columns
}

pub(super) fn names(columns: &Columns) -> String {
    Vec::from_iter(columns.iter().map(|(name, _)| *name)).join(", ")
}

pub(super) fn values(columns: &Columns) -> String {
    Vec::from_iter(columns.iter().map(|(_, value)| value.as_str())).join(", ")
}

fn attempts(bind: &Binder, history: &History) -> String {
    let attempts = Vec::from_iter(history.attempts.iter().map(StoredAttempt::from));
    bind.json(serde_json::to_string(&attempts).expect("plain data"))
}

/// What to select from `seawall_letters AS letter` for [`letter`].
pub(super) fn selection(bind: &Binder, is_blocked: &str) -> String {
    format!(
        "letter.*, {} AS now, {is_blocked} AS is_blocked,
         (SELECT enqueued FROM seawall_schedules WHERE id = letter.id) AS enqueued,
         COALESCE((SELECT starts_at FROM seawall_schedules WHERE id = letter.id), created_at) AS starts_at",
        bind.now()
    )
}

pub(super) fn letter(row: &(dyn Row + 'static)) -> Result<Letter, StoreError> {
    let text = |column| row.text(column).map(Option::unwrap_or_default);
    let time_if_set = |column| row.count(column).map(|millis| (millis > 0).then(|| row::time(millis)));
    let now = row.time("now")?;
    let is_leased = row.time("leased_until")? > now;
    let status = if row.flag("parked")? {
        Status::Parked
    } else if row.flag("in_flight")? && is_leased {
        Status::InFlight
    } else {
        Status::Pending
    };
    // A history that someone has edited into nonsense is no reason to strand the request.
    let attempts: Vec<StoredAttempt> = serde_json::from_str(&text("attempts")?).unwrap_or_default();
    let is_blocked = row.flag("is_blocked")?;
    Ok(Letter {
        id: text("id")?,
        position: row.count("position")? as i64,
        revision: row.count("revision")? as i64,
        queue: text("queue")?,
        status,
        is_abandoned: row.flag("leased_until")? && !is_leased,
        redrives: row.count("redrives")?.try_into().unwrap_or(u32::MAX),
        created_at: row.time("created_at")?,
        updated_at: row.time("updated_at")?,
        read_at: now,
        timing: Timing {
            enqueued: row.flag("enqueued")?,
            starts_at: row.time("starts_at")?,
            not_before: time_if_set("wait_until")?,
            // The back-off of a blocked record only keeps it out of the redrive's way.
            backoff_until: time_if_set("backoff_until")?.filter(|_| !is_blocked),
            is_blocked,
        },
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
