//! A call to a service with several endpoints: which one each request goes to.

use std::sync::Arc;

use http::Request;

use super::outgoing::Outgoing;
use super::retries::Progress;
use super::{Classified, ClientCall};
use crate::balance::{Answer, Choice, Wanted};
use crate::http::key::Key;
use crate::http::{Addressed, Endpoints, InFlight, OriginUrl, QuotaScope, Rules, Target};
use crate::pause::QuotaId;
use crate::sync::Mutex;
use crate::time::Time;
use crate::{Body, Error, ErrorKind, Health};

pub(super) struct Failover {
    endpoints: Arc<Endpoints>,
    /// The origin of the caller's URL, if that is the logical name.
    pub(super) logical_origin: Option<Key>,
    /// The key that the caller chose in place of the origin.
    chosen_key: Option<Key>,
    scope: Option<QuotaScope>,
    /// Whether it may go to another endpoint after an attempt that may have run.
    pub(super) is_repeatable_anywhere: bool,
    /// Copies of the request share this. They are polled by one task, so the lock is never contended.
    tried: Mutex<Vec<OriginUrl>>,
}

impl Failover {
    /// `None` if `request` is not for the policy's endpoints.
    pub(super) fn of(rules: &Rules, endpoints: &Arc<Endpoints>, request: &Request<Body>) -> Option<Box<Self>> {
        let addressed = endpoints.addressed_by(request.uri())?;
        let target = Target::Uri(request.uri());
        let origin = target.origin();
        let key = rules.origin_key(request, target);
        Some(Box::new(Self {
            endpoints: Arc::clone(endpoints),
            chosen_key: (key != origin).then_some(key),
            logical_origin: (addressed == Addressed::ByLogicalName).then_some(origin),
            scope: rules.quota_scope(request, target),
            is_repeatable_anywhere: rules.is_repeatable_anywhere(request),
            tried: Mutex::default(),
        }))
    }

    /// Each endpoint has state of its own, under a chosen key too.
    pub(super) fn key_at(&self, origin: &Key) -> Key {
        match &self.chosen_key {
            Some(chosen) => Key::new(&format!("{} at {}", chosen.as_str(), origin.as_str())),
            None => origin.clone(),
        }
    }

    fn has_tried(&self, endpoint: &OriginUrl) -> bool {
        self.tried.lock().contains(endpoint)
    }

    fn send_to(&self, choice: Choice<OriginUrl>, request: &mut Request<Body>, now: Time) -> Box<InFlight> {
        choice.address.apply_to(request);
        self.tried.lock().push(choice.address.clone());
        Box::new(self.endpoints.start(choice, now))
    }
}

impl<'a> ClientCall<'a> {
    pub(super) fn send_to_best_endpoint(
        &self,
        failover: &Failover,
        request: &mut Request<Body>,
        now: Time,
    ) -> Result<Box<InFlight>, Error> {
        match self.best_endpoint(failover, request.headers().iter(), now) {
            Some(choice) => Ok(failover.send_to(choice, request, now)),
            None => Err(self.refuse_without_endpoint()),
        }
    }

    fn refuse_without_endpoint(&self) -> Error {
        self.policy.reporter.refuse(no_endpoint())
    }

    /// Sends a retry to the best endpoint, or if it `stays`, to the one that it was at.
    pub(super) fn send_retry_to_endpoint(
        &self,
        progress: &mut Progress<'a>,
        request: &mut Request<Body>,
        stays: bool,
    ) -> Result<(), Error> {
        let now = progress.clock.now;
        let outgoing = &mut progress.outgoing;
        let Some(failover) = outgoing.failover else { return Ok(()) };
        let current = outgoing.endpoint.as_ref().map(|in_flight| in_flight.endpoint().clone());
        let last = current.or_else(|| failover.tried.lock().last().cloned());
        outgoing.endpoint = Some(match last.filter(|_| stays) {
            Some(address) if failover.endpoints.addresses().contains(&address) => {
                failover.send_to(Choice { address, is_probe: false, is_promising: false }, request, now)
            }
            // It has been taken off the list, and its address may be another service's by now.
            Some(_) if !outgoing.may_move(progress.history.any_may_have_run()) => {
                return Err(self.refuse_without_endpoint());
            }
            _ => self.send_to_best_endpoint(failover, request, now)?,
        });
        self.follow(outgoing, request)
    }

    /// The endpoint that the call would go to next, if it has not been there.
    pub(super) fn untried_endpoint(&self, outgoing: &Outgoing<'_>, now: Time) -> Option<Choice<OriginUrl>> {
        let failover = outgoing.failover?;
        let choice = self.best_endpoint(failover, outgoing.saved.head.headers(), now)?;
        (!failover.has_tried(&choice.address)).then_some(choice)
    }

    /// Sends a request to another endpoint if its own has refused it or has left the list. Returns whether there is one.
    pub(super) fn move_refused_request(
        &self,
        progress: &mut Progress<'a>,
        request: &mut Request<Body>,
        ended: &mut Classified,
    ) -> bool {
        use ErrorKind::{BreakerOpen, BulkheadFull, NoEndpoint, Paused, RateLimited};

        let outgoing = &mut progress.outgoing;
        let Some(failover) = outgoing.failover.filter(|_| outgoing.endpoint.is_some()) else { return false };
        // A layer further in may refuse too, but by then the request is gone.
        let refused_for = ended.result.as_ref().err().filter(|_| !ended.is_admitted).map(Error::kind);
        let may_move = outgoing.may_move(progress.history.any_may_have_run());
        let now = progress.clock.now;
        let choice = match refused_for {
            Some(BreakerOpen | BulkheadFull | Paused | RateLimited) if may_move => self.untried_endpoint(outgoing, now),
            Some(NoEndpoint) if may_move => self.best_endpoint(failover, outgoing.saved.head.headers(), now),
            _ => None,
        };
        let Some(choice) = choice else {
            // Only now is it a refusal that the caller gets.
            if refused_for == Some(NoEndpoint) {
                ended.result = Err(self.refuse_without_endpoint());
            }
            return false;
        };
        outgoing.endpoint = Some(failover.send_to(choice, request, now));
        self.follow(outgoing, request).is_ok()
    }

    /// The best endpoint that would admit the request. If none would, the best of all decides as a lone origin does.
    fn best_endpoint<'h>(
        &self,
        failover: &Failover,
        headers: impl IntoIterator<Item = (&'h http::HeaderName, &'h http::HeaderValue)>,
        now: Time,
    ) -> Option<Choice<OriginUrl>> {
        let headers: smallvec::SmallVec<[_; 8]> = headers.into_iter().collect();
        let tried = failover.tried.lock().clone();
        let choose = |unavailable: &[OriginUrl]| {
            let wanted = Wanted { tried: &tried, unavailable, is_repeatable: failover.is_repeatable_anywhere };
            failover.endpoints.choose(&wanted, now)
        };
        let would_admit = |address: &OriginUrl| self.would_admit(failover, address.key(), &headers, now);
        let best_of_all = choose(&[])?;
        if would_admit(&best_of_all.address) {
            return Some(best_of_all);
        }
        // Each is asked once, since there may be a thousand that all refuse.
        let (available, unavailable): (Vec<_>, Vec<_>) =
            failover.endpoints.addresses().into_iter().partition(would_admit);
        let best_available = if available.is_empty() { None } else { choose(&unavailable) };
        best_available.or(Some(Choice { is_promising: false, ..best_of_all }))
    }

    fn would_admit(
        &self,
        failover: &Failover,
        endpoint: &Key,
        headers: &[(&http::HeaderName, &http::HeaderValue)],
        now: Time,
    ) -> bool {
        // Made here if need be, so that an order to the whole policy is seen.
        let Ok(entry) = self.policy.origins.table.get_or_make(failover.key_at(endpoint)) else { return false };
        let origin = &entry.layer;
        if origin.breaker.refusing_for(now).is_some() {
            return false;
        }
        if !origin.pauses.may_hold_any() {
            return true;
        }
        let tenant = self.rules.tenant(endpoint.clone(), headers.iter().copied());
        let scoped = failover.scope.map(|scope| QuotaId::of(&(&tenant, scope)));
        scoped.into_iter().chain([QuotaId::of(&tenant)]).all(|quota| origin.pauses.look_up(quota, now).is_none())
    }
}

pub(super) fn no_endpoint() -> Error {
    Error::refusal(ErrorKind::NoEndpoint, "endpoints", None)
}

/// What the result of an attempt that was `sent` then says of its endpoint.
pub(super) fn answer_of(ended: &Classified, sent: Time, now: Time) -> Answer {
    let verdict = &ended.verdict;
    let failure =
        || Answer::Failure { cause: verdict.cause(ended.result.as_ref().err()), may_have_run: verdict.may_have_run() };
    match verdict.health() {
        // A quick 429 or 503 must not make an endpoint look idle.
        _ if ended.is_throttled => failure(),
        Health::Failure => failure(),
        Health::Success if verdict.is_success() && !verdict.untimed => Answer::Success { latency: now.since(sent) },
        _ if ended.result.is_ok() => Answer::Alive,
        _ => Answer::None,
    }
}
