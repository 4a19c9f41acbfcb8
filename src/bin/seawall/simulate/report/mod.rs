//! The HTML report: one page, which needs no script and no network.

mod chart;
mod series;

use std::path::Path;

use anyhow::{Context, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

pub use self::chart::Chart;
pub use self::series::charts;
use crate::text::Table;

/// What the page shows.
#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    pub description: String,
    /// The policy and the seed.
    pub conditions: String,
    pub table: Table,
    pub charts: Vec<Chart>,
}

impl Report {
    pub fn write(&self, path: &Path) -> Result<()> {
        // The `.html` in its name makes the template escape every value.
        let page = Environment::new().render_named_str("page.html", include_str!("page.html"), Serde(self))?;
        std::fs::write(path, page).with_context(|| format!("{}: cannot be written", path.display()))
    }
}
