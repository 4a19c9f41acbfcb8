//! The integration tests: one binary, with a module for each subject.

mod one_liners;
mod support;
