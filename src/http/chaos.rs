//! The responses that chaos makes up.

use http::{Response, StatusCode};

use super::{Body, ClientRules, Http};
use crate::BoxError;
use crate::chaos::InjectResponse;

impl ClientRules {
    /// `None` if an injected failure is to be an error.
    pub(crate) fn injected_response(&self) -> Option<Response<Body>> {
        let mut response = Response::new(Body::from("a failure injected by chaos"));
        *response.status_mut() = StatusCode::from_u16(self.chaos_status?).ok()?;
        Some(response)
    }
}

impl<R> InjectResponse<Response<R>> for Http
where
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Output = Response<Body>;

    fn real(response: Response<R>) -> Response<Body> {
        response.map(Body::new)
    }

    fn injected(&self) -> Option<Response<Body>> {
        self.rules().injected_response()
    }
}
