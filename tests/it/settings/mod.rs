//! The settings file: what it may say, and what happens when it changes.

mod errors;
mod independence;
mod meaning;
mod reading;
mod reference;
mod reload;
