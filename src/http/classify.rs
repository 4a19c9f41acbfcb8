//! The verdict on an HTTP result. The table is in the [module docs](super).

use http::{Extensions, HeaderMap, HeaderName, Method, Request, Response, StatusCode, Uri};

use super::body::UploadMark;
use super::dead_letter::is_redriven;
use super::{Http, Outcome, Rules, Vendor, grpc, hints, is_fallback, transport};
use crate::middleware::macros::opaque_debug;
use crate::{Attempts, Cause, Classify, Error, ErrorKind, Health, Verdict};

pub(super) const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
pub(super) const STRIPE_SHOULD_RETRY: HeaderName = HeaderName::from_static("stripe-should-retry");

/// In a response's extensions, says whether it came from another URL than the request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
pub(crate) enum Redirected {
    No,
    WithinOrigin,
    ToAnotherOrigin,
}

/// What is remembered of a request. Most need nothing.
pub struct Note(Option<Box<Remembered>>);

opaque_debug!(Note);

struct Remembered {
    /// For a custom classifier.
    target: Option<(Method, Uri)>,
    upload: Option<UploadMark>,
    redriven: bool,
}

impl Note {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

/// A response without its body.
#[derive(Clone, Copy)]
pub(crate) struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> ResponseHead<'a> {
    #[inline]
    pub(crate) fn of<B>(response: &'a Response<B>) -> Self {
        Self { status: response.status(), headers: response.headers(), extensions: response.extensions() }
    }

    #[inline]
    pub(crate) fn reports_error(&self) -> bool {
        self.status.as_u16() >= 400 || grpc::failure(self.headers).is_some()
    }

    /// The error that it reports, if any.
    pub(crate) fn cause(&self) -> Option<Cause> {
        match self.status.as_u16() {
            status @ 400.. => Some(Cause::Status(status)),
            _ => grpc::failure(self.headers).map(Cause::Grpc),
        }
    }
}

impl<B, R> Classify<Request<B>, Response<R>> for Http {
    type Note = Note;

    #[inline]
    fn note(&self, request: &Request<B>) -> Note {
        self.rules().note(request)
    }

    #[inline]
    fn classify(&self, note: &Note, result: &Result<Response<R>, Error>) -> Verdict {
        self.rules().classify(note, result.as_ref().map(ResponseHead::of))
    }

    fn annotate(&self, response: &mut Response<R>, attempts: Attempts) {
        response.extensions_mut().insert(attempts);
    }
}

impl Rules {
    /// Whether no redirect came before `response`. After one, it speaks only for the last hop.
    pub(crate) fn is_direct(&self, response: ResponseHead<'_>) -> bool {
        let redirected = response.extensions.get().map(|redirected: &Redirected| *redirected != Redirected::No);
        !redirected.or(self.retry.follows_redirects).unwrap_or(false)
    }

    /// Looks at a request before it is sent.
    #[inline(always)]
    pub(crate) fn note<B>(&self, request: &Request<B>) -> Note {
        let target = self.hooks.classify.is_some().then(|| (request.method().clone(), request.uri().clone()));
        let upload = UploadMark::of(request.extensions());
        let redriven = is_redriven(request.extensions());
        if target.is_none() && upload.is_none() && !redriven {
            return Note::NONE;
        }
        Note(Some(Box::new(Remembered { target, upload, redriven })))
    }

    /// Judges the result of that request.
    #[inline(always)]
    pub(crate) fn classify(&self, note: &Note, result: Result<ResponseHead<'_>, &Error>) -> Verdict {
        let mut verdict = match result {
            Ok(response) if !response.reports_error() => Verdict::success(),
            Ok(response) => of_failed_response(self, response),
            Err(error) => transport::verdict(error, self.retry.follows_redirects),
        };
        if let Some(remembered) = &note.0 {
            verdict = remembered.revise(self, verdict, result);
        }
        verdict.status = result.ok().map(|response| response.status.as_u16());
        if !verdict.is_success()
            && let Some(Cause::Grpc(status)) = result.ok().and_then(|response| response.cause())
        {
            verdict.grpc_status = status;
        }
        verdict
    }
}

impl Remembered {
    fn revise(&self, rules: &Rules, mut verdict: Verdict, result: Result<ResponseHead<'_>, &Error>) -> Verdict {
        if let Some(response) = result.ok().filter(|_| self.redriven) {
            verdict = of_redrive(rules, verdict, response);
        }
        if let (Some(classify), Some((method, uri))) = (&rules.hooks.classify, &self.target) {
            let result = result.map(|response| (response.status, response.headers));
            verdict = classify(&Outcome { method, uri, result, verdict });
        }
        let Some(upload) = &self.upload else { return verdict };
        if upload.has_failed() && !verdict.is_success() {
            return Verdict::permanent().with_health(Health::Neutral);
        }
        verdict.untimed = upload.took_most_of_the_time();
        if verdict.untimed && result.is_err_and(|error| error.kind() == ErrorKind::Timeout) {
            return verdict.with_health(Health::Neutral);
        }
        verdict
    }
}

/// No caller sees the response to a redrive, to follow its redirect or to send it again with a good token.
fn of_redrive(rules: &Rules, verdict: Verdict, response: ResponseHead<'_>) -> Verdict {
    // A fallback stands in for a failure, so nothing was delivered.
    if is_fallback(response.headers) {
        return Verdict::deferred();
    }
    let moved = Verdict::deferred().with_health(Health::Success);
    let (verdict, says_not_run) = match response.status.as_u16() {
        301 => (moved, false),
        307 | 308 => (moved, true),
        status => (verdict, status == 401),
    };
    if says_not_run && rules.is_direct(response) { verdict.not_run() } else { verdict }
}

fn of_failed_response(rules: &Rules, response: ResponseHead<'_>) -> Verdict {
    let ResponseHead { status, headers, extensions } = response;
    // A retry further in has taken this 409 to mean that the peer was still working on its first attempt.
    if status == StatusCode::CONFLICT && Attempts::of(extensions).stop_reason().is_some() {
        return Verdict::deferred();
    }
    let (verdict, says_not_run) = match grpc::failure(headers).filter(|_| status == StatusCode::OK) {
        Some(status) => (grpc::verdict(status, headers, rules.retry_after.pause_on.contains(&429)), false),
        None if status.as_u16() < 400 => return Verdict::success(),
        None => of_status(rules, status.as_u16(), headers),
    };
    let advice = should_retry(headers);
    let (mut verdict, says_not_run) = match advice {
        Some(true) => (verdict.with_retry(true), true),
        Some(false) => (verdict.decline(), says_not_run),
        None => (verdict, says_not_run),
    };
    verdict.conclusive = advice == Some(false) || headers.contains_key("idempotent-replayed");
    if says_not_run && rules.is_direct(response) { verdict.not_run() } else { verdict }
}

/// Also returns whether the status says that the request had no effect.
fn of_status(rules: &Rules, status: u16, headers: &HeaderMap) -> (Verdict, bool) {
    let vendor = rules.retry_after.vendor;
    let hint = hints::after_failure(status, headers, vendor);
    let status = if status == 403 && vendor == Some(Vendor::GitHub) && hint.is_some() { 429 } else { status };

    let overloaded = matches!(status, 408 | 429);
    let broken = status >= 500 && !matches!(status, 501 | 505);
    let health = match rules.failure_statuses.as_ref().map_or(broken, |failures| failures.contains(&status)) {
        true => Health::Failure,
        false if overloaded => Health::Neutral,
        false => Health::Success,
    };
    let verdict = if overloaded || broken { Verdict::deferred() } else { Verdict::permanent() };
    let verdict = verdict.with_health(health).with_retry(rules.retry.statuses.contains(&status));
    let pauses = rules.retry_after.base.enabled && rules.retry_after.pause_on.contains(&status);
    let verdict = match hint {
        Some(wait) if pauses && !hints::is_stale(headers) => verdict.with_pause(wait),
        Some(wait) => verdict.with_wait(wait),
        None => verdict,
    };
    (verdict, rules.retry.not_run_statuses.contains(&status))
}

/// If the headers disagree, no retry is the safer reading.
fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let answers = [SHOULD_RETRY, STRIPE_SHOULD_RETRY].map(|name| hints::values(headers, name.as_str()));
    answers.into_iter().flatten().filter_map(|answer| answer.to_ascii_lowercase().parse().ok()).min()
}
