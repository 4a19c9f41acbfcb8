//! Figures and tables as people read them.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// Rows of text under a header, for the terminal and for the report.
#[derive(Debug, Default, Serialize)]
pub struct Table {
    rows: Vec<Vec<String>>,
    holds_text: bool,
}

impl Table {
    /// A table that is aligned to the left. The default is one of figures.
    pub fn of_text() -> Self {
        Self { holds_text: true, ..Self::default() }
    }

    /// The first row is the header.
    pub fn push(&mut self, label: &str, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.rows.push([plain(label)].into_iter().chain(cells.into_iter().map(Into::into)).collect());
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some((header, rows)) = self.rows.split_first() else { return Ok(()) };
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(header).add_rows(rows);
        let alignment = if self.holds_text { CellAlignment::Left } else { CellAlignment::Right };
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(alignment));
        table.fmt(f)
    }
}

/// `text` with its control characters spelt out, so that a terminal shows them instead of obeying them.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|letter| if steers_terminal(letter) { letter.escape_debug().to_string() } else { letter.into() })
        .collect()
}

/// A control character, a line or paragraph separator, or a mark that reverses the text after it.
fn steers_terminal(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.1} s")
}

pub fn millis(millis: f64) -> String {
    format!("{millis:.0} ms")
}

/// In its largest unit, such as `3h`.
pub fn age(age: Duration) -> String {
    largest_units(age, 1)
}

/// Such as `3h 20m`.
pub fn two_units(time: Duration) -> String {
    largest_units(time, 2)
}

fn largest_units(time: Duration, count: usize) -> String {
    let text = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    Vec::from_iter(text.split(' ').take(count)).join(" ")
}

/// Like `println!`, but a closed pipe is an error and not a panic.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(escape_controls(&serde_json::to_string_pretty(value)?))
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape_controls(&serde_json::to_string(value)?))
}

/// JSON may leave the control characters above ASCII as they are, and some terminals obey those too.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if steers_terminal(letter) && letter != '\n' {
            escaped += &format!("\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// It is drawn only if standard error is a terminal.
pub fn progress_bar(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left").expect("a valid template");
    ProgressBar::new(steps).with_style(style)
}
