//! A whole reqwest client as a Tower service, for redrives and for the rest of a download.

use std::mem;
use std::task::{Context, Poll};

use http::{Request, Response};
use reqwest_middleware::ClientWithMiddleware;
use tower_service::Service;

#[cfg(feature = "any-store")]
use crate::dead_letter::Redrive;
use crate::http::Incoming;
use crate::middleware::BoxFuture;
use crate::policy::client::redirects::Redirects;
use crate::{Body, ClientLayer, ConfigError, Error};

impl ClientLayer {
    /// Like [`redrive`](Self::redrive), for a reqwest client. Its default headers and its other middleware apply.
    #[cfg(feature = "any-store")]
    pub fn redrive_reqwest(&self, client: ClientWithMiddleware) -> Result<Redrive<Request<Body>>, ConfigError> {
        self.redrive(ClientService(client))
    }

    /// Like [`resume_with`](Self::resume_with), for a reqwest client that you build yourself.
    ///
    /// Pass the client without this layer, but with any middleware that comes after it.
    #[must_use]
    pub fn resume_with_reqwest(self, client: impl Into<ClientWithMiddleware>) -> Self {
        let redirects = self.router.redirects.unwrap_or(Redirects::ShownByUrl);
        self.resume_through(ClientService(client.into()), Some(redirects))
    }
}

/// A client with all its middleware, as a service.
#[derive(Clone)]
struct ClientService(ClientWithMiddleware);

impl Service<Request<Body>> for ClientService {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let client = self.0.clone();
        let mut extensions = mem::take(request.extensions_mut());
        Box::pin(async move {
            let request = reqwest::Request::try_from(request.map(Body::into_reqwest))?;
            let response = client.execute_with_extensions(request, &mut extensions).await?;
            Ok(Incoming::from(response).into_http())
        })
    }
}
