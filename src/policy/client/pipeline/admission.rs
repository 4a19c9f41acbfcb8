//! What holds an attempt back before it is sent.

use super::attempt::Attempt;
use crate::Error;
use crate::breaker::Admitted;
use crate::bulkhead::{Entrance, Observer, Permit};
use crate::policy::client::transport::Transport;
use crate::rate_limit::Limiter;
use crate::time::Time;
use crate::time::clock::CallClock;

/// A client's rate limit does not tell callers apart.
const ONLY_CALLER: u64 = 0;

/// The right to send one request. Dropping it gives back the probe slot and the permit.
pub(super) struct Admission<'a> {
    pub(super) breaker: Admitted<'a>,
    pub(super) permit: Permit,
    /// After the permit, which must be dropped first.
    pub(super) observer: Option<Observer>,
}

impl<'a, T: Transport> Attempt<'a, T> {
    /// Waits until the attempt may be sent, or refuses it.
    pub(super) async fn admit(&self, clock: &mut CallClock) -> Result<Admission<'a>, Error> {
        let permits = &self.origin.bulkhead.permits;
        loop {
            // First, so that a call which waits here holds no probe slot and no permit.
            if self.origin.pauses.may_hold_any() {
                Box::pin(self.wait_out_pause(clock)).await?;
            }

            // Before the queues, so that a refusal is quick and uses no turn of the rate limit.
            let mut breaker = Admitted::by(&self.origin.breaker, &clock.deadline)?;
            let admitted_at = clock.now;

            // Before the bulkhead, so that a call which waits for its turn holds no permit.
            let limiter = self.origin.limiter();
            if let Some(limiter) = limiter {
                Box::pin(wait_for_turn(limiter, clock)).await?;
                if self.is_paused(clock.now) {
                    continue;
                }
            }

            let (permit, was_queued) = match permits.enter(clock.deadline.at) {
                Entrance::Now(permit) => (permit, false),
                Entrance::Queued(queued) => (Box::pin(clock.wait_for(queued)).await?, true),
                Entrance::Refused(refusal) => return Err(refusal),
            };
            if let Some(limiter) = limiter {
                let wait = limiter.depart(was_queued, clock.now);
                Box::pin(clock.wait(wait)).await;
            }

            // If a pause began while the call waited, it gives everything back and starts again, so that others can run.
            if clock.now > admitted_at || was_queued {
                if self.is_paused(clock.now) {
                    continue;
                }
                breaker.excuse(clock.now.since(admitted_at));
            }
            return Ok(Admission { breaker, permit, observer: Observer::start(permits) });
        }
    }

    fn is_paused(&self, now: Time) -> bool {
        self.origin.pauses.may_hold_any() && self.origin.pauses.look_up(self.quota(), now).is_some()
    }

    async fn wait_out_pause(&self, clock: &mut CallClock) -> Result<(), Error> {
        let quota = self.quota();
        let Some(pause) = self.origin.pauses.look_up(quota, clock.now) else { return Ok(()) };
        let waiter = self.origin.pauses.join(quota, pause, clock.now)?;
        // The pause may have grown by the time a wait ends, so it is looked up again each time.
        while let Some(until) = waiter.next_look(clock.now, clock.deadline.at)? {
            clock.wait(until.since(clock.now)).await;
        }
        Ok(())
    }
}

async fn wait_for_turn(limiter: &Limiter, clock: &mut CallClock) -> Result<(), Error> {
    let wait = limiter.reserve(ONLY_CALLER, clock.now, clock.deadline.at)?;
    clock.wait(wait).await;
    Ok(())
}
