//! How the pipeline sends through a Tower service.
//!
//! The pipeline is an `async fn`, which a named future can hold only boxed, as `Send + 'static`. The user's service and
//! its futures need be neither, so they cannot live inside it. The pipeline posts each request here instead. The
//! [`ClientFuture`](super::ClientFuture) that polls it takes the request out, sends it, and puts the answer back.
//!
//! Both sides run in that one future's poll, so the lock is never contended and nobody needs waking.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Request;
use smallvec::SmallVec;
use tracing::Span;

use super::span;
use super::transport::{Library, Transport};
use crate::context::scope::Scope;
use crate::http::Incoming;
use crate::sync::Mutex;
use crate::{Body, Error};

/// One slot for each request in flight. Only a hedge needs more than one.
#[derive(Default)]
pub(super) struct Mailbox(Mutex<SmallVec<[Slot; 1]>>);

enum Slot {
    Free,
    Posted(Request<Body>, Scope, Span),
    InFlight,
    Answered(Result<Incoming, Error>),
    /// The pipeline has stopped waiting for a request that is in flight.
    Abandoned,
}

/// What the pipeline wants done with a slot's request.
#[expect(clippy::large_enum_variant, reason = "a box would cost each call an allocation")]
pub(super) enum Instruction {
    Send(Request<Body>, Scope, Span),
    Cancel,
}

impl Mailbox {
    /// For a call whose first request has been sent already. It has `answer`, or is still in flight.
    pub(super) fn with_first(answer: Option<Result<Incoming, Error>>) -> Self {
        Self(Mutex::new([answer.map_or(Slot::InFlight, Slot::Answered)].into()))
    }

    /// The answer to that request.
    pub(super) fn first_answer(&self) -> impl Future<Output = Result<Incoming, Error>> + Send {
        AwaitedAnswer { mailbox: self, number: 0, stage: Stage::Waiting }
    }

    /// The next thing to do, and the number of its slot.
    #[inline]
    pub(super) fn next_instruction(&self) -> Option<(usize, Instruction)> {
        let mut slots = self.0.lock();
        let number = slots.iter().position(|slot| matches!(slot, Slot::Posted(..) | Slot::Abandoned))?;
        match mem::replace(&mut slots[number], Slot::InFlight) {
            Slot::Posted(request, scope, span) => Some((number, Instruction::Send(request, scope, span))),
            _ => {
                slots[number] = Slot::Free;
                Some((number, Instruction::Cancel))
            }
        }
    }

    #[inline]
    pub(super) fn answer(&self, number: usize, result: Result<Incoming, Error>) {
        self.0.lock()[number] = Slot::Answered(result);
    }
}

impl Transport for Mailbox {
    #[inline]
    fn library(&self) -> Library<'_> {
        Library::TOWER
    }

    #[inline]
    fn send(&self, request: &mut Request<Body>, scope: Scope) -> impl Future<Output = Result<Incoming, Error>> + Send {
        let mut slots = self.0.lock();
        let number = slots.iter().position(|slot| matches!(slot, Slot::Free)).unwrap_or(slots.len());
        if number == slots.len() {
            slots.push(Slot::Free);
        }
        slots[number] = Slot::Posted(mem::take(request), scope, span::current());
        AwaitedAnswer { mailbox: self, number, stage: Stage::JustPosted }
    }
}

struct AwaitedAnswer<'a> {
    mailbox: &'a Mailbox,
    number: usize,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    /// There can be no answer before the pipeline has returned from its poll, so there is no need to look.
    JustPosted,
    Waiting,
    Taken,
}

impl Future for AwaitedAnswer<'_> {
    type Output = Result<Incoming, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if mem::replace(&mut self.stage, Stage::Waiting) == Stage::JustPosted {
            return Poll::Pending;
        }
        let slot = &mut self.mailbox.0.lock()[self.number];
        if !matches!(slot, Slot::Answered(_)) {
            return Poll::Pending;
        }
        let Slot::Answered(result) = mem::replace(slot, Slot::Free) else { unreachable!("checked above") };
        self.stage = Stage::Taken;
        Poll::Ready(result)
    }
}

impl Drop for AwaitedAnswer<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.stage != Stage::Taken {
            let slot = &mut self.mailbox.0.lock()[self.number];
            *slot = if matches!(slot, Slot::InFlight) { Slot::Abandoned } else { Slot::Free };
        }
    }
}
