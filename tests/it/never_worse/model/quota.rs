//! How many requests a peer accepts.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Quota {
    Window { allowed: u32, length: Duration, number: u128, used: u32 },
    Bucket { per_second: f64, burst: f64, tokens: f64, filled: Duration },
}

impl Quota {
    pub fn window(allowed: u32, length: Duration) -> Self {
        Self::Window { allowed, length, number: 0, used: 0 }
    }

    pub fn bucket(per_second: f64, burst: f64) -> Self {
        Self::Bucket { per_second, burst, tokens: burst, filled: Duration::ZERO }
    }

    pub fn per_second(&self) -> f64 {
        match *self {
            Self::Window { allowed, length, .. } => f64::from(allowed) / length.as_secs_f64(),
            Self::Bucket { per_second, .. } => per_second,
        }
    }

    pub fn take(&mut self, now: Duration) -> bool {
        match self {
            Self::Window { allowed, length, number, used } => {
                let current = now.as_nanos() / length.as_nanos();
                *used = if current == *number { *used + 1 } else { 1 };
                *number = current;
                used <= allowed
            }
            Self::Bucket { per_second, burst, tokens, filled } => {
                *tokens = burst.min(*tokens + (now - *filled).as_secs_f64() * *per_second);
                *filled = now;
                let accepted = *tokens >= 1.0 - 1e-9;
                *tokens -= f64::from(accepted);
                accepted
            }
        }
    }
}
