//! How long to wait before a retry.

use std::time::Duration;

use super::RetrySettings;
use crate::random::between;
use crate::settings::choice;
use crate::time::scale;

choice! {
    /// How waits are spread out. The *ceiling* is `base_delay * factor^retries`, capped at `max_delay`.
    pub enum Jitter {
        /// Exactly the ceiling.
        None = "none",
        /// Anything from zero to the ceiling. It spreads clients out best.
        Full = "full",
        /// Anything from half the ceiling to all of it.
        Equal = "equal",
        /// Anything from `base_delay` to three times the wait before, capped at `max_delay`. It ignores `factor`.
        Decorrelated = "decorrelated",
        /// The ceiling, plus up to a quarter.
        Additive = "additive",
    }
}

/// Draws the wait that follows attempt `attempt`, counted from 1. `previous` is the wait drawn before it.
pub(super) fn delay(settings: &RetrySettings, attempt: u32, previous: Option<Duration>) -> Duration {
    let RetrySettings { base_delay, factor, max_delay, jitter, .. } = *settings;
    let ceiling = scale(base_delay, factor.powf(f64::from(attempt - 1))).min(max_delay);
    match jitter {
        _ if ceiling == Duration::MAX => ceiling,
        Jitter::None => ceiling,
        Jitter::Full => between(Duration::ZERO, ceiling),
        Jitter::Equal => between(ceiling / 2, ceiling),
        Jitter::Decorrelated => between(base_delay, previous.unwrap_or(base_delay).saturating_mul(3)).min(max_delay),
        Jitter::Additive => between(ceiling, ceiling.saturating_add(ceiling / 4)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::settings::Section;
    use crate::testing::seeded;
    use crate::{RetryConfig, seed_jitter};

    const CAP: Duration = Duration::from_secs(30);

    #[test]
    fn late_attempts_wait_exactly_the_cap() {
        let settings = RetryConfig::default().max_delay(CAP).jitter(Jitter::None).resolve();
        for attempt in [32, 64, 1100, u32::MAX] {
            assert_eq!(delay(&settings, attempt, None), CAP);
        }
    }

    #[test]
    fn full_jitter_covers_the_cap_evenly() {
        seed_jitter(1);
        let settings = RetryConfig::default().base_delay(Duration::from_secs(1)).max_delay(CAP).resolve();
        let mut tenths = [0; 10];
        for _ in 0..1000 {
            let delay = delay(&settings, 40, None);
            assert!(delay <= CAP);
            tenths[(delay.as_secs() / 3) as usize] += 1;
        }
        assert!(tenths.iter().all(|count| (60..=140).contains(count)), "{tenths:?}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_delay_lies_where_a_plain_model_puts_it(
            base_ms in 0..5_000u64,
            headroom_ms in 0..100_000u64,
            factor in 1.0..4.0f64,
            jitter in prop::sample::select(
                &[Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated, Jitter::Additive][..]
            ),
            seed: u64,
        ) {
            seed_jitter(seed);
            let (base, cap) = (base_ms as f64, (base_ms + headroom_ms) as f64);
            let settings = RetryConfig::default()
                .base_delay(Duration::from_millis(base_ms))
                .max_delay(Duration::from_millis(base_ms + headroom_ms))
                .factor(factor)
                .jitter(jitter)
                .resolve();
            let (mut ceiling, mut last_ms, mut previous) = (base, base, None);
            for attempt in 1..60 {
                let (low, high) = match jitter {
                    Jitter::None => (ceiling, ceiling),
                    Jitter::Full => (0.0, ceiling),
                    Jitter::Equal => (ceiling / 2.0, ceiling),
                    Jitter::Decorrelated => (base, cap.min(last_ms * 3.0)),
                    Jitter::Additive => (ceiling, ceiling * 1.25),
                };
                let drawn = delay(&settings, attempt, previous);
                last_ms = drawn.as_secs_f64() * 1e3;
                prop_assert!(low - 1e-3 <= last_ms && last_ms <= high + 1e-3, "{last_ms} outside {low}..{high}");
                (ceiling, previous) = (cap.min(ceiling * factor), Some(drawn));
            }
        }
    }
}
