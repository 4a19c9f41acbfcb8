//! The flags that pick records.

use std::time::Duration;

use seawall::dead_letter::{Filter, Status};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// A record's id. Repeat it for several.
    #[arg(long)]
    pub id: Vec<String>,
    /// The queue. A policy's queue has the policy's name.
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// The tenant.
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The ordering key.
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Where the record stands.
    #[arg(long, ignore_case = true)]
    pub status: Option<StatusArg>,
    /// Stored at least this long ago, such as 2h or 7d.
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Stored less than this long ago.
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    newer_than: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum StatusArg {
    Pending,
    Parked,
    InFlight,
}

/// In lower case, so that "5M" is five minutes and not five months.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    crate::duration::parse(&text.to_lowercase())
}

impl FilterArgs {
    pub fn build(&self) -> Filter {
        self.as_of(Duration::ZERO)
    }

    /// With ages as they were `ago`.
    pub fn as_of(&self, ago: Duration) -> Filter {
        let mut filter = self.id.iter().fold(Filter::new(), Filter::id);
        if let Some(queue) = &self.queue {
            filter = filter.queue(queue);
        }
        if let Some(tenant) = &self.tenant {
            filter = filter.tenant(tenant);
        }
        if let Some(key) = &self.ordering_key {
            filter = filter.ordering_key(key);
        }
        if let Some(age) = self.older_than {
            filter = filter.older_than(age.saturating_add(ago));
        }
        if let Some(age) = self.newer_than {
            filter = filter.newer_than(age.saturating_add(ago));
        }
        match self.status {
            None => filter,
            Some(StatusArg::Pending) => filter.status(Status::Pending),
            Some(StatusArg::Parked) => filter.status(Status::Parked),
            Some(StatusArg::InFlight) => filter.status(Status::InFlight),
        }
    }
}
