//! One way to send a request through each client library and HTTP version.

use futures_util::future::join_all;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use seawall::{Attempts, AttemptsHandle, Body, BoxError, CallOptions, ClientLayer, Error, ErrorKind};
use tower::{Layer, ServiceExt};

use super::stack::Stack;
use super::{HyperClient, bare_reqwest, client_layer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Via {
    pub reqwest: bool,
    pub h2: bool,
    /// Through `for_http` layers in place of a policy.
    pub stack: bool,
}

pub const HYPER: Via = Via { reqwest: false, h2: false, stack: false };

/// Runs `test` through hyper-util and reqwest, on HTTP/1.1 and HTTP/2, all at once.
pub async fn each_client(test: impl AsyncFn(Via)) {
    let all = [(false, false), (false, true), (true, false), (true, true)];
    join_all(all.map(|(reqwest, h2)| test(Via { reqwest, h2, stack: false }))).await;
}

/// The same, and through a stack of `for_http` layers around hyper-util.
pub async fn each_client_and_stack(test: impl AsyncFn(Via)) {
    let stacks = join_all([false, true].map(|h2| test(Via { reqwest: false, h2, stack: true })));
    tokio::join!(each_client(&test), stacks);
}

#[derive(Clone)]
pub struct Caller {
    pub layer: ClientLayer,
    client: Library,
}

#[derive(Clone)]
enum Library {
    Hyper(Box<HyperClient>),
    Reqwest(reqwest_middleware::ClientWithMiddleware),
    Stack(Stack),
}

#[derive(Debug)]
pub struct Failed {
    pub error: BoxError,
    pub attempts: Attempts,
}

impl Failed {
    /// reqwest's own errors come back bare.
    pub fn kind(&self) -> ErrorKind {
        Error::find(&*self.error).map_or(ErrorKind::Inner, Error::kind)
    }
}

impl Via {
    /// A client with short back-offs, and then the settings in `toml`.
    pub fn caller(self, toml: &str) -> Caller {
        let quick = if toml.contains("base_delay") { "" } else { "retry.base_delay = '1ms'" };
        let toml = format!("{quick}\n{toml}");
        if self.stack {
            return Caller { layer: ClientLayer::default(), client: Library::Stack(Stack::new(&toml, self.hyper())) };
        }
        self.with(client_layer(&toml))
    }

    fn hyper(self) -> Client<HttpConnector, Body> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Client::builder(TokioExecutor::new()).http2_only(self.h2).build(connector)
    }

    pub fn with(self, layer: ClientLayer) -> Caller {
        assert!(!self.stack, "a stack is made from settings");
        let client = if self.reqwest {
            let builder = if self.h2 { bare_reqwest().http2_prior_knowledge() } else { bare_reqwest() };
            Library::Reqwest(layer.reqwest(builder).unwrap())
        } else {
            Library::Hyper(Box::new(layer.layer(self.hyper())))
        };
        Caller { layer, client }
    }
}

impl Caller {
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Failed> {
        let failed = |error: Error| Failed { attempts: error.attempts(), error: error.into() };
        let client = match &self.client {
            Library::Reqwest(client) => client,
            Library::Hyper(client) => return Box::pin(client.clone().oneshot(request)).await.map_err(failed),
            Library::Stack(stack) => return stack.send(request).await.map_err(failed),
        };
        let ((head, body), handle) = (request.into_parts(), AttemptsHandle::new());
        let body = body.as_bytes().map(<[u8]>::to_vec).map_or_else(|| reqwest::Body::wrap(body), Into::into);
        let request = client
            .request(head.method, head.uri.to_string())
            .headers(head.headers)
            .body(body)
            .with_extension(head.extensions.get::<CallOptions>().cloned().unwrap_or_default())
            .with_extension(handle.clone());
        match request.send().await {
            Ok(response) => Ok(Response::from(response).map(Body::new)),
            Err(error) => Err(Failed { error: error.into(), attempts: handle.get().unwrap() }),
        }
    }

    pub async fn get(&self, url: &str) -> Result<Response<Body>, Failed> {
        self.send(request(Method::GET, url, "")).await
    }

    pub async fn post(&self, url: &str) -> Result<Response<Body>, Failed> {
        self.send(request(Method::POST, url, "an order")).await
    }

    /// The calls in the only breaker's window, and how many of them failed.
    pub fn tally(&self) -> (u64, u64) {
        let breaker = match &self.client {
            Library::Stack(stack) => stack.breaker.snapshot(),
            _ => {
                let snapshot = self.layer.snapshot();
                let [origin] = &Vec::from_iter(snapshot.origins.values())[..] else { panic!("{snapshot:?}") };
                origin.breaker.clone()
            }
        };
        (breaker.calls, (breaker.failure_rate * breaker.calls as f64).round() as u64)
    }
}

pub fn request(method: Method, url: &str, body: impl Into<Body>) -> Request<Body> {
    Request::builder().method(method).uri(url).body(body.into()).unwrap()
}

pub fn with_header(mut request: Request<Body>, name: &'static str, value: &str) -> Request<Body> {
    request.headers_mut().append(name, value.parse().unwrap());
    request
}

pub fn with_options(mut request: Request<Body>, options: CallOptions) -> Request<Body> {
    request.extensions_mut().insert(options);
    request
}

pub fn attempts<B>(response: &Response<B>) -> Attempts {
    Attempts::of(response.extensions())
}

pub async fn text(response: Response<Body>) -> Result<String, BoxError> {
    Ok(String::from_utf8(response.into_body().collect().await?.to_bytes().into())?)
}
