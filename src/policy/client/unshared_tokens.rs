//! A warning for a program that gives a credential to one value of a policy, and calls its origin through another.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName};

use crate::Credential;
use crate::event::Reporter;
use crate::http::key::Key;
use crate::sync::{AtomicBool, Mutex, Ordering};

/// The origins that some value of the policy has a credential for.
#[derive(Default)]
pub(super) struct UnsharedTokens {
    any: AtomicBool,
    /// The credential's header, or `None` once the warning has been given.
    origins: Mutex<HashMap<Key, Option<HeaderName>>>,
}

impl UnsharedTokens {
    pub(super) fn add(&self, credential: &Credential) {
        let mut origins = self.origins.lock();
        for origin in credential.origins() {
            origins.entry(origin.clone()).or_insert_with(|| Some(credential.header_name().clone()));
        }
        self.any.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn exist(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Warns, once for each origin, of a request with these `headers` that has no credential of ours.
    pub(super) fn warn_if_missed(&self, origin: &Key, headers: &HeaderMap, reporter: &Reporter) {
        let missed =
            self.origins.lock().get_mut(origin).and_then(|name| name.take_if(|name| !headers.contains_key(&*name)));
        if missed.is_some() {
            tracing::warn!(
                target: "seawall",
                policy = reporter.name(),
                key = origin.as_str(),
                "a call has no token, though another value of its policy has a credential for this origin; if all are to \
                 send it, give it to the policy with Policies::set_client_hooks",
            );
        }
    }
}
