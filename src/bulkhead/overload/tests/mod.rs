//! The rules of each part at their boundaries. Whole surges are tested from outside. Times are in milliseconds.

mod episode;
mod gate;
mod judge;
mod measurements;
mod profile;
mod visit;

use std::sync::LazyLock;
use std::time::Duration;

use super::episode::Evidence;
use super::profile::{InFlight, Profile};
use crate::time::Time;

/// A route that takes 100 ms with up to 4 requests in flight, and now takes a second.
const QUEUE: Evidence = Evidence { unloaded: ms(100), congested: ms(1000), knee: 4, backlog: None };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Time {
    static START: LazyLock<Time> = LazyLock::new(Time::now);
    START.plus(ms(millis))
}

/// The requests in flight on a server with one route.
fn in_flight(count: u32) -> InFlight {
    InFlight { route: count, server: count }
}

/// Gives it so many answers that its means forget the earlier ones.
fn after_answers(profile: Profile, at_start: InFlight, took: u64) -> Profile {
    (0..200).for_each(|_| profile.answered(at_start, ms(took)));
    profile
}

/// It takes 125 ms with 3 in flight, which is 24 answers a second.
fn healthy() -> Profile {
    after_answers(Profile::default(), in_flight(3), 125)
}

/// It was healthy, and now has 12 in flight.
fn slowed_to(took: u64) -> Profile {
    after_answers(healthy(), in_flight(12), took)
}
