//! Turning the result of a request into the response that is sent.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, Version};
use http_body::Body as _;

use super::advice::{advise, pass_wait_on};
use super::problem::{self, NeverRan, Problem, Returned};
use crate::event::{CallMeter, EventKind};
use crate::http::server::ServerRules;
use crate::http::{Body, Guards, ResponseHead, grpc};
use crate::{Cause, Error, ErrorKind};

/// A request body of up to this many bytes takes no more memory than its connection does anyway.
pub(crate) const SMALL_BODY: u64 = 16 << 10;

/// What is remembered of a request in order to answer it.
pub(crate) struct Responder {
    is_grpc: bool,
    is_idempotent: bool,
    is_large_http1_upload: bool,
    meter: CallMeter,
}

/// In a response's extensions, what is left to report of the error that it was [rendered](render) from.
#[derive(Clone, Copy, Debug)]
struct Rendered {
    kind: ErrorKind,
    cause: Option<Cause>,
}

impl Responder {
    /// Reports that the call has started.
    pub(crate) fn new<B>(rules: &ServerRules, request: &Request<B>) -> Self {
        Self {
            is_grpc: grpc::is_grpc(request.headers()),
            is_idempotent: request.method().is_idempotent(),
            is_large_http1_upload: is_large_http1_upload(request),
            meter: CallMeter::start(&rules.reporter, || rules.route_key(request)),
        }
    }

    /// Turns the result of the current call into its response, and reports that the call has ended.
    pub(crate) fn respond(self, rules: &ServerRules, result: Result<Response<Body>, Error>) -> Response<Body> {
        let mut response = render(rules, result, self.is_grpc);
        let error = response.extensions_mut().remove::<Rendered>();
        if rules.reporter.hears_finished() {
            let status = Some(response.status().as_u16());
            let cause = error.map_or_else(|| ResponseHead::of(&response).cause(), |error| error.cause);
            let finished = EventKind::Finished { status, error: error.map(|error| error.kind), cause };
            let success = self.meter.finish(&finished);
            // A handler's body that knows its length is nearly always in memory, and not worth the wrapping.
            if !success.is_empty() && (self.is_grpc || response.body().size_hint().exact().is_none()) {
                Guards { success, ..Guards::default() }.attach(&mut response);
            }
            rules.reporter.emit(finished);
        }
        if ResponseHead::of(&response).reports_error() {
            advise(&mut response, self.is_idempotent);
        }
        // hyper closes a connection whose body is left unread. After a body that was read for its idempotency key, it
        // would keep the connection instead, with a buffer of up to 400 KiB for each caller that was turned away.
        if self.is_large_http1_upload && response.extensions().get::<NeverRan>().is_some() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// The response for `result`, as the user's hook has left it. A response that is rendered again stays as it is.
pub(crate) fn render(rules: &ServerRules, result: Result<Response<Body>, Error>, is_grpc: bool) -> Response<Body> {
    let mut response = result.unwrap_or_else(|error| problem::response(error, is_grpc));
    if ResponseHead::of(&response).reports_error() && response.extensions().get::<Rendered>().is_none() {
        pass_wait_on(&mut response);
    }
    if let Some(Returned(error)) = response.extensions_mut().remove() {
        if let Some(hook) = &rules.hooks.problem
            && !is_grpc
        {
            hook(&mut Problem { error: &error, response: &mut response });
        }
        response.extensions_mut().insert(Rendered { kind: error.kind(), cause: error.failure_cause() });
    }
    response
}

fn is_large_http1_upload<B>(request: &Request<B>) -> bool {
    if request.method().is_safe() || request.version() > Version::HTTP_11 {
        return false;
    }
    let headers = request.headers();
    match headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) {
        Some(length) => length > SMALL_BODY,
        None => headers.contains_key(TRANSFER_ENCODING),
    }
}
