//! Builds a reqwest client that leaves resending to [`ClientLayer`].

use reqwest::redirect::Policy;
use reqwest_middleware::ClientWithMiddleware;

use super::ClientLayer;
use crate::Credential;

impl ClientLayer {
    /// Builds a reqwest client under this layer, with reqwest's own resending turned off.
    ///
    /// ```
    /// # fn main() -> reqwest::Result<()> {
    /// let client = seawall::ClientLayer::default().reqwest(reqwest::Client::builder())?;
    /// # Ok(()) }
    /// ```
    ///
    /// Left to itself, reqwest sends a request again when an HTTP/2 server says GOAWAY, below all middleware, and that
    /// can run a POST twice. If you build the client yourself and add the layer with `with`, give reqwest's builder
    /// `.retry(reqwest::retry::never())`.
    ///
    /// The client can [resume downloads](Self::resume_with). It follows no redirects if `retry.follows_redirects` is false.
    /// If the layer has a credential and `builder` has no redirect policy, it gets [`Credential::redirect_policy`].
    ///
    /// `reqwest_middleware::ClientBuilder::from_client` adds more middleware, which runs once for each attempt.
    pub fn reqwest(&self, mut builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        if let Some(policy) = self.redirect_policy(&builder) {
            builder = builder.redirect(policy);
        }
        let client = builder.retry(reqwest::retry::never()).build()?;
        let mut layer = self.clone();
        if layer.router.resume_client.is_none() {
            layer = layer.resume_with_reqwest(client.clone());
        }
        Ok(reqwest_middleware::ClientBuilder::new(client).with(layer).build())
    }

    /// The policy that must replace `builder`'s, if any.
    fn redirect_policy(&self, builder: &reqwest::ClientBuilder) -> Option<Policy> {
        let rules = self.policy.http.rules();
        if rules.retry.follows_redirects == Some(false) {
            return Some(Policy::none());
        }
        // The builder has no getter, and prints this field only if it is not the default.
        let has_own_policy = || format!("{builder:?}").contains("redirect_policy");
        let has_credential = !rules.hooks.credentials.is_empty() || self.router.linked.have_credential();
        (has_credential && !has_own_policy()).then(Credential::redirect_policy)
    }
}
