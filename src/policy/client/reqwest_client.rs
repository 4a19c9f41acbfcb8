//! Builds a reqwest client that leaves resending to [`ClientLayer`].

use reqwest_middleware::ClientWithMiddleware;

use super::ClientLayer;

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
    /// `reqwest_middleware::ClientBuilder::from_client` adds more middleware, which runs once for each attempt.
    pub fn reqwest(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        let client = builder.retry(reqwest::retry::never()).build()?;
        Ok(reqwest_middleware::ClientBuilder::new(client).with(self.clone()).build())
    }
}
