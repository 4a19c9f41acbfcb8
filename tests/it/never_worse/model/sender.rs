//! A client of any make, reduced to the status that it returns.

use http::{Request, Response};
use seawall::{Body, BoxError, ClientLayer};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

#[derive(Clone)]
pub struct Sender(pub BoxCloneSyncService<Request<Body>, u16, BoxError>);

impl Sender {
    /// `client`, with seawall or without.
    pub fn new<S, B>(layer: Option<&ClientLayer>, client: S) -> Self
    where
        S: tower::Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let Some(layer) = layer else {
            let status = client.map_response(|response| response.status().as_u16());
            return Self(BoxCloneSyncService::new(status.map_err(Into::into)));
        };
        let protected = BoxCloneSyncService::<Request<Body>, _, _>::new(layer.layer(client));
        Self::new(None, protected)
    }

    pub async fn send(&self, request: Request<Body>) -> Result<u16, BoxError> {
        self.0.clone().oneshot(request).await
    }
}
