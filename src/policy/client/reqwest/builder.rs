//! Builds a reqwest client that leaves resending to [`ClientLayer`], and shows it each redirect.

use reqwest::redirect::{self, Policy};
use reqwest::retry;
use reqwest_middleware::ClientWithMiddleware;

use crate::context::redirects::{self, UndecidedRedirect, keeps_request};
use crate::http::key::Key;
use crate::policy::client::redirects::Redirects;
use crate::{ClientLayer, Credential, digest};

impl ClientLayer {
    /// Builds a reqwest client under this layer.
    ///
    /// ```
    /// # fn main() -> reqwest::Result<()> {
    /// let client = seawall::ClientLayer::default().reqwest(reqwest::Client::builder())?;
    /// # Ok(()) }
    /// ```
    ///
    /// It turns off reqwest's own resending, which can run a POST twice. It also lets the layer see each redirect, so that
    /// a POST which was never sent is retried, and one that was redirected is not. A redirect policy that `builder` has is
    /// kept. The client can [resume downloads](Self::resume_with).
    ///
    /// `reqwest_middleware::ClientBuilder::from_client` adds more middleware, which runs once for each attempt. It
    /// gets the empty body of a POST that is not repeatable as a stream, which tells the layer what an HTTP/2 GOAWAY means.
    pub fn reqwest(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        // The builder has no getter, and prints this field only if it is not the default.
        let description = format!("{builder:?}");
        let is_turned_off = self.router.redirects == Some(Redirects::NotFollowed);
        let follows_none = description.contains("Policy(None)");
        let builder = builder.retry(retry::never());
        let (builder, redirects) = match description.contains("redirect_policy") {
            false if is_turned_off => (builder.redirect(Policy::none()), Redirects::NotFollowed),
            false => (builder.redirect(Credential::redirect_policy()), Redirects::Controlled),
            true if follows_none && is_turned_off => (builder, Redirects::NotFollowed),
            true if follows_none => (builder, Redirects::Controlled),
            true => (builder.retry(observe_hops()), Redirects::Observed),
        };
        let client = builder.build()?;

        let mut layer = self.clone().with_redirects(redirects);
        if layer.router.resume_client.is_none() {
            layer = layer.resume_with_reqwest(client.clone());
        }
        Ok(reqwest_middleware::ClientBuilder::new(client).with(layer).build())
    }
}

impl Credential {
    /// reqwest's usual policy for redirects, which also tells a [`ClientLayer`] of each one that it follows.
    ///
    /// [`ClientLayer::reqwest`] sets it. On a client that you build yourself, it lets the layer see a redirect that leads
    /// back to the URL that was requested, after which a 401 or a 429 does not mean that a POST has not run.
    pub fn redirect_policy() -> Policy {
        Policy::custom(follow_and_log)
    }
}

fn follow_and_log(attempt: redirect::Attempt<'_>) -> redirect::Action {
    let status = attempt.status().as_u16();
    let leaves_origin = attempt.previous().first().is_some_and(|first| first.origin() != attempt.url().origin());
    let is_allowed = redirects::with(|log| {
        if (log.must_stay_at_origin && leaves_origin) || (log.must_keep_request && !keeps_request(status)) {
            return false;
        }
        log.redirected = log.redirected.and_hop(status, leaves_origin);
        true
    });
    if is_allowed == Some(false) { attempt.stop() } else { Policy::default().redirect(attempt) }
}

/// A retry policy that never retries. reqwest shows it the result of each hop, unless the request's body is a stream.
fn observe_hops() -> retry::Builder {
    retry::for_host(AnyHost).no_budget().classify_fn(|hop| {
        let origin = || digest::of(&Key::origin(hop.uri()));
        redirects::with(|log| {
            log.has_seen_a_hop = true;
            // There is a further hop, so the redirect before it was followed.
            if let Some(redirect) = log.undecided.take() {
                log.redirected = log.redirected.and_hop(redirect.status, redirect.origin != origin());
            }
            if let Some(status) = hop.status().filter(|status| status.is_redirection()) {
                log.undecided = Some(UndecidedRedirect { status: status.as_u16(), origin: origin() });
            }
        });
        hop.success()
    })
}

struct AnyHost;

impl PartialEq<&str> for AnyHost {
    fn eq(&self, _: &&str) -> bool {
        true
    }
}
