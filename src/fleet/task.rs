//! The task that keeps a process in step with its fleet.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::board::Board;
use super::config::FleetSettings;
use super::link::{Heard, Link, PATIENCE};
use super::member::Local;
use super::message::Subject;
use crate::BoxError;
use crate::event::FleetUpdate;
use crate::event::{EventKind, Reporter};
use crate::random;
use crate::sync::{AtomicBool, Ordering};
use crate::time::Time;

/// How often rate limits report, and breakers ask for a turn.
const TICK: Duration = Duration::from_millis(25);
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(500);
/// How long Redis keeps a turn to probe for its holder. The holder uses half of that, and renews it while it probes.
const TURN: Duration = Duration::from_secs(1);

struct Task {
    board: Board,
    inbox: UnboundedReceiver<Local>,
    /// Until when this process may probe each peer that is down.
    turns: HashMap<Subject, Time>,
}

/// Ends when every policy is gone.
pub(super) async fn run(
    client: redis::Client,
    settings: FleetSettings,
    inbox: UnboundedReceiver<Local>,
    connected: Arc<AtomicBool>,
    reporter: Reporter,
) {
    let process = uuid::Uuid::new_v4().as_u64_pair().1;
    let mut task = Task { board: Board::new(process, settings.quorum), inbox, turns: HashMap::new() };
    let mut is_first = true;
    loop {
        let connect = async {
            let mut link = Link::connect(&client, &settings.namespace, process).await?;
            link.load().await.map(|facts| (link, facts))
        };
        let lost: BoxError = match task.alone(timeout(PATIENCE * 3, connect)).await {
            None => return,
            Some(Err(elapsed)) => elapsed.into(),
            Some(Ok(Err(error))) => error.into(),
            Some(Ok(Ok((link, facts)))) => {
                task.board.resync(facts, Time::now());
                connected.store(true, Ordering::Relaxed);
                reporter.emit(EventKind::FleetJoined {});
                let Err(error) = task.together(link).await else { return };
                error
            }
        };
        if connected.swap(false, Ordering::Relaxed) | std::mem::take(&mut is_first) {
            reporter.emit(EventKind::FleetLost { cause: lost.to_string() });
        }
        if task.alone(sleep(random::between(RECONNECT / 2, RECONNECT))).await.is_none() {
            return;
        }
    }
}

impl Task {
    /// Keeps taking in this process's news while `work` runs. `None` if there will be no more.
    async fn alone<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            self.board.expire(Time::now());
            self.board.collect_usage();
            self.board.take_outbox();
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                local = self.inbox.recv() => self.take_in(local?),
            }
            // What piles up meanwhile is taken in together, so that a busy rate limit does not keep this task busy.
            tokio::select! {
                done = &mut work => return Some(done),
                () = sleep(TICK) => self.drain(),
            }
        }
    }

    /// Fails when Redis does.
    async fn together(&mut self, mut link: Link) -> Result<(), BoxError> {
        let (mut ticks, mut beats, mut echoed) = (interval(TICK), interval(HEARTBEAT), Time::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                local = self.inbox.recv() => {
                    let Some(local) = local else { return Ok(()) };
                    if let Local::FleetUpdate(subject, FleetUpdate::Opened(open_for)) = &local && self.turns.remove(subject).is_some() {
                        // The fleet rests as one breaker would. The turn ends before our own open time, so that a
                        // process whose network is broken cannot keep it.
                        link.take_turn(subject, *open_for / 5 * 4).await?;
                    }
                    self.take_in(local);
                }
                heard = link.listen() => match heard.ok_or("Redis closed the subscription")? {
                    Heard::Message(message) => self.board.hear(message, Time::now()),
                    Heard::Echo => echoed = Time::now(),
                    Heard::Nothing => {}
                },
                _ = ticks.tick() => {
                    self.board.collect_usage();
                    self.take_turns(&mut link).await?;
                }
                _ = beats.tick() => {
                    if Time::now().since(echoed) > HEARTBEAT * 3 {
                        return Err("the subscription has gone silent".into());
                    }
                    self.board.expire(Time::now());
                    link.beat().await?;
                }
            }
            link.send(self.board.take_outbox()).await?;
        }
    }

    fn drain(&mut self) {
        while let Ok(local) = self.inbox.try_recv() {
            self.take_in(local);
        }
    }

    fn take_in(&mut self, local: Local) {
        match local {
            Local::Joined(policy, member) => self.board.join(policy, member, Time::now()),
            Local::FleetUpdate(subject, news) => self.board.note(subject, news, Time::now()),
        }
    }

    /// While a peer is down, only the process whose turn it is may probe. A hold is short and is renewed here, so it
    /// lapses if Redis stalls.
    async fn take_turns(&mut self, link: &mut Link) -> redis::RedisResult<()> {
        let now = Time::now();
        self.turns.retain(|_, until| *until > now);
        for subject in self.board.outages(now) {
            let (Some(member), Some(key)) = (self.board.member(subject), &subject.key) else { continue };
            let turn_left = self.turns.get(subject).map(|until| until.since(now));
            let wants_to_probe = member.hold_probes(key, if turn_left.is_some() { Time::PAST } else { now.plus(TURN) });
            if wants_to_probe && turn_left.is_none_or(|left| left < TURN / 3) && link.take_turn(subject, TURN).await? {
                self.turns.insert(subject.clone(), now.plus(TURN / 2));
                member.hold_probes(key, Time::PAST);
            }
        }
        Ok(())
    }
}
