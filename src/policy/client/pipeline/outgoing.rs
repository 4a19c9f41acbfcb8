//! The caller's request, and where its current attempt goes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Request;

use super::ClientCall;
use super::destination::Destination;
use super::failover::Failover;
use crate::http::{Credential, InFlight, QuotaScope, SavedHead, SavedRequest};
use crate::keyed::Entry;
use crate::policy::client::origin::Origin;
use crate::time::Time;
use crate::{Body, Error};

pub(super) struct Outgoing<'a> {
    /// Each retry is copied from this.
    pub(super) saved: &'a SavedRequest,
    /// Set if the request is for a service with several endpoints.
    pub(super) failover: Option<&'a Failover>,
    /// The attempt's head, if it may differ from the saved one.
    changed: Option<Box<SavedHead>>,
    pub(super) origin: Arc<Entry<Origin>>,
    /// Its share in the load of the endpoint that was chosen.
    pub(super) endpoint: Option<Box<InFlight>>,
    pub(super) credential: Option<&'a Credential>,
    scope: Option<QuotaScope>,
    is_counted: AtomicBool,
}

impl<'a> Outgoing<'a> {
    /// For a request that has neither endpoints nor a credential.
    #[inline]
    pub(super) fn new(saved: &'a SavedRequest, origin: Arc<Entry<Origin>>, scope: Option<QuotaScope>) -> Self {
        let is_counted = AtomicBool::new(false);
        Self { saved, failover: None, changed: None, origin, endpoint: None, credential: None, scope, is_counted }
    }

    /// Whether it can go on to another endpoint.
    pub(super) fn may_move(&self, may_have_run: bool) -> bool {
        self.failover.is_some_and(|failover| failover.is_repeatable_anywhere || !may_have_run)
    }
}

impl<'a> ClientCall<'a> {
    /// Finds where the first attempt of `request`, or a copy of it, goes.
    #[inline]
    pub(super) fn outgoing(
        &self,
        request: &mut Request<Body>,
        saved: &'a SavedRequest,
        failover: Option<&'a Failover>,
        now: Time,
    ) -> Result<Outgoing<'a>, Error> {
        let endpoint = match failover {
            Some(failover) => Some(self.send_to_best_endpoint(failover, request, now)?),
            None => None,
        };
        let origin = self.origin_of(request, failover)?;
        let scope = self.rules.quota_scope(request, self.library.target(request.uri()));
        Ok(Outgoing {
            failover,
            changed: failover.map(|_| Box::new(SavedHead::of(request))),
            credential: self.credential_for(request, failover.filter(|_| endpoint.is_some())),
            endpoint,
            ..Outgoing::new(saved, origin, scope)
        })
    }

    /// Books the coming attempt to wherever `request` goes now that it has been changed.
    pub(super) fn follow(&self, outgoing: &mut Outgoing<'a>, request: &Request<Body>) -> Result<(), Error> {
        let target = self.library.target(request.uri());
        // A hook may have sent it somewhere else.
        outgoing.endpoint.take_if(|in_flight| *in_flight.endpoint().key() != target.origin());
        let failover = outgoing.failover.filter(|_| outgoing.endpoint.is_some());
        let origin = self.origin_of(request, failover)?;
        if !Arc::ptr_eq(&origin, &outgoing.origin) {
            outgoing.origin = origin;
            outgoing.is_counted = AtomicBool::new(false);
        }
        outgoing.credential = self.credential_for(request, failover);
        outgoing.scope = self.rules.quota_scope(request, target);
        outgoing.changed = Some(Box::new(SavedHead::of(request)));
        Ok(())
    }

    #[inline]
    fn origin_of(&self, request: &Request<Body>, failover: Option<&Failover>) -> Result<Arc<Entry<Origin>>, Error> {
        let target = self.library.target(request.uri());
        let key = match failover {
            Some(failover) => failover.key_at(&target.origin()),
            None => self.rules.origin_key(request, target),
        };
        self.policy.origins.table.get_or_make(key)
    }

    #[inline]
    pub(super) fn destination<'b>(&'b self, outgoing: &'b Outgoing<'_>) -> Destination<'b> {
        Destination {
            call: self,
            origin: &outgoing.origin.layer,
            head: outgoing.changed.as_deref().unwrap_or(&outgoing.saved.head),
            scope: outgoing.scope,
            is_counted: &outgoing.is_counted,
        }
    }
}
