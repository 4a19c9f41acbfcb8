//! Giving each attempt the current token, and sending a call again when that has expired.

use std::time::Duration;

use http::Request;
use http::header::AUTHORIZATION;

use super::admission::Admission;
use super::destination::Destination;
use super::failover::Failover;
use super::outgoing::Outgoing;
use super::{Classified, ClientCall};
use crate::context::pipeline::first_poll;
use crate::context::scope::{Scope, Timed};
use crate::http::{Credential, Generation, Guards, Redirected, is_renewing};
use crate::retry::NextAttempt;
use crate::throttling::Turn;
use crate::time::clock::CallClock;
use crate::{Body, Error, StopReason};

impl<'a> ClientCall<'a> {
    /// The credential for where `request` goes. One that the caller has put in the request is left alone.
    #[inline]
    pub(super) fn credential_for(
        &self,
        request: &Request<Body>,
        failover: Option<&Failover>,
    ) -> Option<&'a Credential> {
        let credentials = &self.rules.hooks.credentials;
        if credentials.is_empty() {
            return None;
        }
        let origin = self.library.target(request.uri()).origin();
        let logical_origin = failover.and_then(|failover| failover.logical_origin.as_ref());
        let is_named = |credential: &&Credential| {
            credential.is_for(&origin) || logical_origin.is_some_and(|key| credential.is_for(key))
        };
        let credential = credentials.iter().find(is_named)?;
        (!request.headers().contains_key(credential.header_name()) && !is_renewing(credential)).then_some(credential)
    }

    /// The credential and the token that `ended` rejects, if it is a 401 from an origin that was sent one.
    pub(super) fn rejected_token(
        &self,
        outgoing: &Outgoing<'a>,
        ended: &Classified,
    ) -> Option<(&'a Credential, Generation)> {
        let response = ended.result.as_ref().ok()?.head();
        let is_from_elsewhere = response.extensions.get() == Some(&Redirected::ToAnotherOrigin);
        outgoing.credential.zip(ended.token).filter(|_| response.status == 401 && !is_from_elsewhere)
    }

    /// Waits for a new token to resend with. If none can be had, `ended` becomes the reason.
    ///
    /// `is_second` says that the attempt before was rejected too.
    pub(super) async fn renew_for_resend(
        &self,
        (credential, rejected): (&Credential, Generation),
        is_second: bool,
        outgoing: &Outgoing<'_>,
        ended: &mut Classified,
        clock: &mut CallClock,
    ) -> Result<NextAttempt, StopReason> {
        if is_second {
            credential.cool_down(clock.now);
            return Err(StopReason::Unauthorized);
        }
        // Even if this call cannot be sent again, the next one needs the token.
        credential.renew(rejected, &self.policy.reporter);
        if let Ok(response) = &mut ended.result {
            if self.rules.is_direct(response.head()) {
                ended.verdict = ended.verdict.not_run();
            }
            // The function that fetches the token may need the permit.
            response.guards = Guards::default();
        }
        outgoing.saved.check_resend(&ended.verdict)?;

        match self.wait_for_token(credential.replacement(rejected), clock).await {
            Ok(true) => Ok(NextAttempt::UNCOUNTED),
            Ok(false) => Err(StopReason::Unauthorized),
            Err(error) => {
                *ended = self.failed(error);
                Err(StopReason::Refused)
            }
        }
    }

    /// The wait is on this side, so the peer is not blamed for it.
    async fn wait_for_token<R>(
        &self,
        waiting: impl Future<Output = Result<R, Error>>,
        clock: &mut CallClock,
    ) -> Result<R, Error> {
        let deadline = if self.rules.batch.is_some() { clock.latest_deadline() } else { clock.deadline };
        let waited = clock.wait_for(Timed::new(Scope::new(deadline, clock.now), waiting)).await;
        waited.map_err(|error| match error.limit() {
            Some(limit) => self.policy.reporter.refuse(token_is_late(limit)),
            None => self.policy.reporter.refuse(error),
        })
    }
}

impl<'a> Destination<'a> {
    /// Like `admit`, and then puts the token in `request`. That comes last, since a token can expire in a queue.
    pub(super) async fn admit_with_token(
        &self,
        credential: &Credential,
        request: &mut Request<Body>,
        turn: Option<Turn>,
        clock: &mut CallClock,
        sent_with: &mut Option<Generation>,
    ) -> Result<Admission<'a>, Error> {
        let call = self.call;
        let follows_redirects = call.rules.retry.follows_redirects.unwrap_or(call.library.follows_redirects);
        if follows_redirects && credential.header_name() != AUTHORIZATION {
            let advice = "must be false, with the client's redirects off, or they would take the credential elsewhere";
            return Err(call.policy.reporter.refuse(Error::misconfigured("retry.follows_redirects", advice)));
        }
        loop {
            if credential.current().is_none() {
                first_poll().await;
                call.wait_for_token(credential.ready(&call.policy.reporter), clock).await?;
            }
            let admission = self.admit(turn, clock).await?;
            // If a renewal began meanwhile, the permit is given back for the wait: the renewal may need it.
            if let Some((token, generation)) = credential.current() {
                request.headers_mut().insert(credential.header_name(), token);
                *sent_with = Some(generation);
                return Ok(admission);
            }
        }
    }
}

fn token_is_late(limit: Duration) -> Error {
    let cause = format!("none came within the call's time limit of {}", crate::time::pretty(limit));
    Error::refusal(crate::ErrorKind::Credential, "credential", None).caused_by(cause.into())
}
