//! Points in time that fit an atomic and never overflow.

pub(crate) mod alarm;
pub(crate) mod clock;
pub(crate) mod duration;

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::{AtomicI64, Ordering};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds on Tokio's clock. Signed, because a paused runtime's clock may lag behind the one that set the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(i64);

impl Time {
    pub(crate) const PAST: Self = Self(i64::MIN);
    pub(crate) const NEVER: Self = Self(i64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        let epoch = *EPOCH;
        let now = Instant::now();
        match now.checked_duration_since(epoch) {
            Some(elapsed) => Self(elapsed.as_nanos() as i64),
            None => Self(-((epoch - now).as_nanos() as i64)),
        }
    }

    /// A time too far off to represent is `NEVER`.
    #[inline]
    pub(crate) fn plus(self, duration: Duration) -> Self {
        i64::try_from(duration.as_nanos()).map_or(Self::NEVER, |nanos| Self(self.0.saturating_add(nanos)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        i64::try_from(duration.as_nanos()).map_or(Self::PAST, |nanos| Self(self.0.saturating_sub(nanos)))
    }

    /// Zero if `earlier` is in fact later, and `Duration::MAX` from `NEVER`.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        match self {
            Self::NEVER => Duration::MAX,
            _ => Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64),
        }
    }

    pub(crate) fn instant(self) -> Instant {
        let distance = Duration::from_nanos(self.0.unsigned_abs());
        if self.0 < 0 { *EPOCH - distance } else { *EPOCH + distance }
    }
}

#[derive(Debug)]
pub(crate) struct AtomicTime(AtomicI64);

impl Default for AtomicTime {
    fn default() -> Self {
        Self::new(Time::PAST)
    }
}

impl AtomicTime {
    pub(crate) fn new(time: Time) -> Self {
        Self(AtomicI64::new(time.0))
    }

    #[inline]
    pub(crate) fn load(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn store(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }
}

/// Holds any duration up to 292 years exactly, and longer ones as `Duration::MAX`.
#[derive(Debug)]
pub(crate) struct AtomicDuration(AtomicTime);

impl AtomicDuration {
    pub(crate) fn new(duration: Duration) -> Self {
        Self(AtomicTime::new(Time(0).plus(duration)))
    }

    #[inline]
    pub(crate) fn load(&self) -> Duration {
        self.0.load().since(Time(0))
    }

    pub(crate) fn store(&self, duration: Duration) {
        self.0.store(Time(0).plus(duration));
    }
}

/// A duration in one word, for a value that lies in a `Result` on the path of every call.
///
/// rustc keeps a `Result`'s tag in the half word of a `Duration`, and then copies the value in pieces that are out of line.
/// That stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nanos(u64);

impl Nanos {
    /// Anything over 584 years is taken for ever.
    #[inline]
    pub(crate) const fn of(duration: Duration) -> Self {
        let nanos = duration.as_nanos();
        Self(if nanos > u64::MAX as u128 { u64::MAX } else { nanos as u64 })
    }

    #[inline]
    pub(crate) const fn duration(self) -> Duration {
        if self.0 == u64::MAX { Duration::MAX } else { Duration::from_nanos(self.0) }
    }
}

/// `duration * factor`, saturating. `Duration::MAX` means "never" and stays so.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    if duration == Duration::MAX || duration.is_zero() {
        return duration;
    }
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

pub(crate) fn ceil_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// To the millisecond, for people to read.
pub(crate) fn pretty(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(ceil_millis(duration)))
}

#[cfg(feature = "config")]
pub(crate) fn as_millis<S: serde::Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&duration.map(ceil_millis), serializer)
}
