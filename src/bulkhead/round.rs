//! One measurement for the adaptive limit.
//!
//! Latency is taken by Little's law, as the time that permits were held for each good answer. Unlike a minimum or a
//! percentile of single calls, that is hardly moved by fast calls or fast errors, and it counts calls that still run.

use std::time::Duration;

use crate::time::Time;

/// With fewer, chance alone would move the mean by as much as a queue does.
const MIN_ANSWERS: u32 = 50;
const MIN_TIMEOUTS: u32 = 10;
/// A round that has this many errors before it has its answers says nothing about load.
const MAX_ERRORS: u32 = 20 * MIN_ANSWERS;
/// A round lasts this many times as long as a call, so that the calls at its edges matter little.
const MIN_TURNOVERS: f64 = 3.0;
/// Anything shorter would measure the scheduler.
const MIN_LENGTH: Duration = Duration::from_millis(50);

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Answer,
    Error,
    /// It timed out, or its caller left.
    Timeout,
}

#[derive(Debug)]
pub(super) struct Round {
    started: Time,
    counted_until: Time,
    running: u32,
    permit_seconds: f64,
    answers: u32,
    errors: u32,
    timeouts: u32,
}

/// What a finished round found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The mean number of permits held.
    pub(super) load: f64,
    /// In seconds. Infinite if more calls timed out than were answered.
    pub(super) latency: f64,
}

impl Reading {
    /// Answers a second.
    pub(super) fn throughput(self) -> f64 {
        self.load / self.latency
    }
}

impl Round {
    pub(super) fn new(now: Time, running: u32) -> Self {
        Self { started: now, counted_until: now, running, permit_seconds: 0.0, answers: 0, errors: 0, timeouts: 0 }
    }

    /// `running` includes the new call.
    pub(super) fn call_started(&mut self, now: Time, running: u32) {
        // A permit that a body holds is released unseen. If this call is alone, take it that the gap was idle.
        if running == 1 {
            self.running = 0;
        }
        self.advance(now, running);
    }

    /// Returns a reading, and starts afresh, once there is enough to go by.
    pub(super) fn call_ended(&mut self, now: Time, running: u32, ending: Ending) -> Option<Reading> {
        self.advance(now, running);
        let count = match ending {
            Ending::Answer => &mut self.answers,
            Ending::Error => &mut self.errors,
            Ending::Timeout => &mut self.timeouts,
        };
        *count = count.saturating_add(1);
        let reading = self.reading(now);
        if reading.is_some() || (self.errors >= MAX_ERRORS && self.answers < MIN_ANSWERS) {
            *self = Self::new(now, running);
        }
        reading
    }

    fn advance(&mut self, now: Time, running: u32) {
        self.permit_seconds += f64::from(self.running) * now.since(self.counted_until).as_secs_f64();
        self.counted_until = now;
        self.running = running;
    }

    fn reading(&self, now: Time) -> Option<Reading> {
        let length = now.since(self.started);
        if length < MIN_LENGTH {
            return None;
        }
        let length = length.as_secs_f64();
        let load = self.permit_seconds / length;
        if self.timeouts >= MIN_TIMEOUTS && self.timeouts > self.answers {
            return Some(Reading { load, latency: f64::INFINITY });
        }
        let latency = self.permit_seconds / f64::from(self.answers);
        let enough = self.answers >= MIN_ANSWERS && latency > 0.0 && length >= MIN_TURNOVERS * latency;
        enough.then_some(Reading { load, latency })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps `running` calls going, of which one ends every `gap_ms`. Returns how many ended before the first reading.
    fn first_reading(running: u32, gap_ms: u64, ending: impl Fn(u32) -> Ending) -> Option<(u32, f64, f64)> {
        let start = Time::now();
        let mut round = Round::new(start, running);
        (1..=3000).find_map(|ended| {
            let now = start.plus(Duration::from_millis(gap_ms) * ended);
            let reading = round.call_ended(now, running - 1, ending(ended));
            round.call_started(now, running);
            reading.map(|reading| (ended, reading.load.round(), (reading.latency * 1e3).round()))
        })
    }

    #[test]
    fn a_reading_needs_its_answers_and_three_turnovers() {
        assert_eq!(first_reading(4, 10, |_| Ending::Answer), Some((50, 4.0, 40.0)));
        assert_eq!(first_reading(1, 10, |_| Ending::Answer), Some((50, 1.0, 10.0)));
        assert!(matches!(first_reading(100, 10, |_| Ending::Answer), Some((300 | 301, 100.0, 1000.0))));
    }

    #[test]
    fn errors_count_as_load_and_not_as_answers() {
        let one_in = |n| move |ended| if ended % n == 0 { Ending::Answer } else { Ending::Error };
        assert_eq!(first_reading(4, 10, one_in(2)), Some((100, 4.0, 80.0)));
        assert_eq!(first_reading(4, 10, one_in(20)).map(|(ended, ..)| ended), Some(1000));
        assert_eq!(first_reading(4, 10, one_in(25)), None);
    }

    #[test]
    fn latency_is_endless_once_most_calls_time_out() {
        assert_eq!(first_reading(4, 10, |_| Ending::Timeout), Some((10, 4.0, f64::INFINITY)));
        assert_eq!(first_reading(4, 1, |_| Ending::Timeout), Some((50, 4.0, f64::INFINITY)));
        let half = |ended| if ended % 2 == 0 { Ending::Timeout } else { Ending::Answer };
        assert_eq!(first_reading(4, 10, half).map(|(ended, ..)| ended), Some(99));
    }

    #[test]
    fn calls_that_take_no_time_give_no_reading() {
        let start = Time::now();
        let mut round = Round::new(start, 0);
        assert!((0..100).all(|_| round.call_ended(start.plus(MIN_LENGTH), 0, Ending::Answer).is_none()));
    }

    #[test]
    fn the_gap_before_a_lone_call_is_idle_though_a_body_held_the_last_permit() {
        let start = Time::now();
        let mut round = Round::new(start, 0);
        let readings = (1..=100).filter_map(|call| {
            let now = start.plus(Duration::from_millis(100) * call);
            round.call_started(now, 1);
            let reading = round.call_ended(now.plus(Duration::from_millis(10)), 1, Ending::Answer)?;
            Some((call, (reading.latency * 1e3).round()))
        });
        assert_eq!(readings.collect::<Vec<_>>(), [(50, 10.0), (100, 10.0)]);
    }
}
