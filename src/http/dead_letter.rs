//! HTTP requests as dead letters.

use std::sync::Arc;

use http::header::UPGRADE;
use http::{Extensions, HeaderMap, HeaderName, Request, Response, Uri};

use super::body::{Buffering, Shortfall};
use super::head::Head;
use super::key::Key;
use super::{Body, CallOptions, Http, HttpDeadLetterConfig, Outcome, Rules, grpc};
use crate::context::journal::Protocol;
use crate::dead_letter::{Carry, Content, Letter, Limits, Pack, Packed, Packing, Queue, Redrive, Unpack};
use crate::event::Reporter;
use crate::receipt::Stored;
use crate::settings::Section;
use crate::{BoxError, ConfigError, DeadLetterLayer, Error, Receipt, StoreError, Verdict};

/// In a request's extensions, says that it has a record already.
#[derive(Clone, Copy, Debug)]
pub(super) struct Redriven;

/// In a response's extensions, its receipt.
#[derive(Clone, Debug)]
pub(super) struct Kept(pub(super) Stored);

impl DeadLetterLayer<Http, Http> {
    /// Keeps the HTTP requests that fail, without their credentials. It takes requests with any body, and calls the
    /// inner service with a [`Body`].
    pub fn for_http(queue: Queue, config: impl Into<HttpDeadLetterConfig>) -> Result<Self, ConfigError> {
        let (settings, reporter) = (config.into().checked()?, Reporter::default());
        reporter.set_name(&queue.name);
        let base = settings.base.clone();
        let http = Http::new(reporter.clone(), |rules| rules.dead_letter = settings);
        Ok(Self::assemble(queue, base, http.clone(), http, reporter))
    }

    /// Like the handle's `set_config`, with the HTTP keys too.
    pub fn set_http_config(&self, config: HttpDeadLetterConfig) -> Result<(), ConfigError> {
        let settings = config.checked()?;
        self.pack.update(|rules| rules.dead_letter = settings.clone());
        self.handle().apply(settings.base);
        Ok(())
    }

    super::layers::classify_with!();
}

impl<B> Pack<Request<B>> for Http
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    const PROTOCOL: Protocol = Protocol::Http;

    type Request = Request<Body>;

    fn pack(&self, request: Request<B>, limits: Option<Limits<'_>>) -> Packing<Request<Body>> {
        let (rules, mut request) = (self.load(), request.map(Body::new));
        let Some(Limits(settings)) = limits.filter(|_| rules.keeps(&request)) else { return Packing::Skipped(request) };
        rules.add_idempotency_key(&mut request);
        let (max_body, patience, ordered) = (settings.max_body, settings.store_timeout, settings.ordered);
        Packing::Started(Box::pin(async move {
            let body = Buffering::new(std::mem::take(request.body_mut()), max_body).within(patience).await;
            let flaw = body.shortfall.as_ref().map(|shortfall| match shortfall {
                Shortfall::TooLarge => StoreError::over_max_body(max_body),
                Shortfall::TooSlow => StoreError::unstorable("its body took longer than dead_letter.store_timeout"),
                Shortfall::Failed(_) => StoreError::unstorable("its body could not be read"),
            });
            let head = Head {
                first_line: format!("{} {}", request.method(), without_userinfo(request.uri())),
                headers: rules.without_secrets(request.headers()),
                trailers: body.trailers.as_ref().map(|trailers| rules.without_secrets(trailers)),
            };
            let (options, target) = (CallOptions::of(&request), rules.origin_key(&request).as_str().to_owned());
            let content = Content {
                protocol: Protocol::Http,
                tenant: options.tenant.as_deref().map(String::from),
                ordering_key: options
                    .ordering_key
                    .as_deref()
                    .map(String::from)
                    .or_else(|| ordered.then(|| target.clone())),
                target,
                repeatable: rules.is_repeatable(&request),
                keyed: !request.method().is_idempotent() && head.headers.contains_key(super::IDEMPOTENCY_KEY),
                head: head.encode(),
                body: body.data.clone(),
            };
            *request.body_mut() = body.into_body();
            Packed { request, content, flaw }
        }))
    }

    fn keeps_permanent(&self) -> bool {
        self.rules().dead_letter.keep_permanent
    }
}

impl Rules {
    /// An upgrade or a gRPC call may be a conversation, which cannot be sent again from a record.
    fn keeps(&self, request: &Request<Body>) -> bool {
        let is_conversation = request.headers().contains_key(UPGRADE) || grpc::is_grpc(request.headers());
        let is_redriven = request.extensions().get::<Redriven>().is_some();
        self.dead_letter.methods.contains(request.method()) && !is_conversation && !is_redriven
    }

    fn without_secrets(&self, fields: &HeaderMap) -> HeaderMap {
        let secret_names = [&self.retry_after.credential_headers, &self.dead_letter.secret_headers];
        let is_secret = |name: &HeaderName| {
            super::credentials::is_secret(name) || secret_names.iter().any(|names| names.contains(name))
        };
        let public = fields.iter().filter(|(name, value)| !is_secret(name) && !value.is_sensitive());
        public.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn without_userinfo(uri: &Uri) -> String {
    let userinfo = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    userinfo.map_or_else(|| uri.to_string(), |(userinfo, _)| uri.to_string().replacen(&format!("{userinfo}@"), "", 1))
}

impl<R> Carry<Response<R>> for Http {
    fn carry(mut response: Response<R>, stored: Stored) -> Result<Response<R>, Error> {
        response.extensions_mut().insert(Kept(stored));
        Ok(response)
    }
}

impl Unpack for Http {
    const PROTOCOL: Protocol = Protocol::Http;

    type Request = Request<Body>;

    fn unpack(letter: &Letter) -> Result<Request<Body>, BoxError> {
        let mut request = letter.request().ok_or("it is not an HTTP request")?;
        // With force, a request may be sent once more, and must still not be retried.
        let options = CallOptions::new().repeatable(letter.is_repeatable()).key(&*letter.content.target);
        request.extensions_mut().insert(options);
        request.extensions_mut().insert(Redriven);
        Ok(request)
    }
}

impl Letter {
    /// The HTTP request, without its credentials. `None` for any other message.
    pub fn request(&self) -> Option<Request<Body>> {
        let Head { first_line, headers, trailers } = Head::decode(&self.content.head)?;
        let (method, uri) = first_line.split_once(' ')?;
        let mut request = Request::builder().method(method).uri(uri);
        *request.headers_mut()? = headers;
        request.body(Body::whole(self.content.body.clone(), trailers)).ok()
    }
}

impl Receipt {
    /// The receipt that came with a failed response, or why there is none. `None` if the call was not one to keep.
    ///
    /// ```
    /// # let response = http::Response::new(());
    /// match seawall::Receipt::of(response.extensions()) {
    ///     Some(Ok(receipt)) => println!("it will be sent again, as {}", receipt.id()),
    ///     Some(Err(error)) if error.kind() == seawall::StoreErrorKind::Timeout => println!("it may yet be stored"),
    ///     Some(Err(error)) => println!("it is lost unless you keep it: {error}"),
    ///     None => {}
    /// }
    /// ```
    pub fn of(extensions: &Extensions) -> Option<Result<&Self, &StoreError>> {
        extensions.get().map(|Kept(stored)| stored.as_ref())
    }
}

impl Redrive<Request<Body>> {
    /// Adds the headers that `fresh` returns to each request for `origin`, such as `https://api.example.com`, and to
    /// no other. Stored requests have no credentials. It is given the record, to pick its tenant's token or to sign it.
    ///
    /// If `fresh` fails, the record is not sent. Neither that nor a 401 uses up a redrive.
    pub fn credentials<F>(self, origin: &Uri, fresh: impl Fn(Letter) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<HeaderMap, BoxError>> + Send + 'static,
    {
        let (origin, fresh) = (Key::origin(origin), Arc::new(fresh));
        self.before_send(move |letter, mut request| {
            let fresh = (Key::origin(request.uri()) == origin).then(|| fresh(letter.clone()));
            Box::pin(async move {
                if let Some(fresh) = fresh {
                    let mut headers = fresh.await?;
                    headers.values_mut().for_each(|value| value.set_sensitive(true));
                    request.headers_mut().extend(headers);
                }
                Ok(request)
            })
        })
    }
}
