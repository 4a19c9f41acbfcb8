//! The integration tests: one binary, with a module for each subject.

mod layers;
mod one_liners;
mod support;
mod wire;
