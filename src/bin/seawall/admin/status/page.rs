//! The text that `seawall status` prints. Whatever comes from the program is escaped here.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::answer::{Event, Status};
use super::diagnosis::{self, Row, State};
use crate::text::{Table, plain, two_units};

const MAX_ROWS: usize = 30;
const MAX_EVENTS: usize = 10;
/// The table has counted these already.
const OF_SINGLE_CALLS: [&str; 7] =
    ["retrying", "timed_out", "gave_up", "refused", "failed", "fell_back", "dead_lettered"];

pub struct Page<'a> {
    pub url: &'a str,
    pub status: &'a Status,
    pub shows_all: bool,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = diagnosis::rows(self.status);
        write!(f, "{}", plain(&self.headline(&rows)))?;

        let shown = if self.shows_all { rows.len() } else { rows.len().min(MAX_ROWS) };
        if shown > 0 {
            write!(f, "\n\n{}", table(&rows[..shown]))?;
        }
        if shown < rows.len() {
            write!(f, "\nThese are the worst {shown} of {} rows; --all shows the rest.", rows.len())?;
        }

        let events = self.events();
        if !events.is_empty() {
            write!(f, "\n\nRecent events, latest first:")?;
        }
        events.into_iter().try_for_each(|event| write!(f, "\n  {}", plain(&event_line(event))))
    }
}

impl Page<'_> {
    fn headline(&self, rows: &[Row]) -> String {
        let readiness = match &self.status.readiness {
            readiness if readiness.ready => "is ready".to_owned(),
            readiness => format!("is NOT READY: {}", readiness.reasons.join("; ")),
        };
        let trouble = match rows.iter().filter(|row| row.state != State::Ok).count() {
            0 => "Nothing is failing.".to_owned(),
            1 => format!("1 of {} rows needs attention.", rows.len()),
            count => format!("{count} of {} rows need attention.", rows.len()),
        };
        let fleet = match self.status.snapshot.fleet_connected {
            None => "",
            Some(true) => " It is in touch with its fleet.",
            Some(false) => " It has LOST ITS FLEET, and goes on alone.",
        };
        format!("{trouble} {} {readiness}.{fleet}", self.url)
    }

    fn events(&self) -> Vec<&Event> {
        let latest_first = self.status.events.iter().rev();
        if self.shows_all {
            return latest_first.collect();
        }
        let is_news =
            |event: &&Event| !OF_SINGLE_CALLS.contains(&&*event.kind) && event.detail.as_deref() != Some("half_open");
        latest_first.filter(is_news).take(MAX_EVENTS).collect()
    }
}

fn table(rows: &[Row]) -> Table {
    let mut table = Table::of_text();
    table.push("Policy", ["Origin or route", "State", "Cause", "Since", "Failed", "What seawall is doing"]);
    for row in rows {
        let cells = [
            row.key.clone().unwrap_or("(all)".to_owned()),
            row.state.as_str().to_owned(),
            row.cause.clone(),
            row.since.map(ago).unwrap_or_default(),
            row.failed.map(|(failed, all)| format!("{failed} of {all}")).unwrap_or_default(),
            actions(row),
        ];
        table.push(&row.policy, cells.map(|cell| plain(&cell)));
    }
    table
}

fn actions(row: &Row) -> String {
    if row.actions.is_empty() && row.state != State::Ok {
        "passing calls on".to_owned()
    } else {
        row.actions.join("; ")
    }
}

fn event_line(event: &Event) -> String {
    let subject = match (&event.policy, &event.key) {
        (Some(policy), Some(key)) => format!("{policy} [{key}]: "),
        (Some(policy), None) => format!("{policy}: "),
        (None, _) => String::new(),
    };
    let repeats = if event.count > 1 { format!(" ({} times)", event.count) } else { String::new() };
    format!("{:>11}  {subject}{}{repeats}", ago(Duration::from_millis(event.age_ms)), event.message)
}

fn ago(age: Duration) -> String {
    format!("{} ago", two_units(age))
}
