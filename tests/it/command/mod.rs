//! The `seawall` command, run as a user runs it.

mod dlq;
mod settings;
mod simulate;
