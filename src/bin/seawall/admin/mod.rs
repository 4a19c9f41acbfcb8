//! The commands that talk to the admin routes of a running program.

mod client;
pub mod control;
pub mod status;
