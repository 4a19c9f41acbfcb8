//! With the defaults, at least as many calls succeed as without seawall. Each case runs bare and protected.

mod batch;
mod broken;
mod nginx;
mod quotas;
mod slow;
mod throttled;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use http::{Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::{Body, BoxError, ClientLayer};
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// A client, with seawall or without.
#[derive(Clone)]
struct Sender(BoxCloneSyncService<Request<Body>, u16, BoxError>);

impl Sender {
    fn new<S, B>(layer: Option<&ClientLayer>, client: S) -> Self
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

    fn hyper(layer: Option<&ClientLayer>) -> Self {
        Self::new(layer, Client::builder(TokioExecutor::new()).build_http())
    }

    fn reqwest(layer: Option<&ClientLayer>) -> Self {
        let builder = reqwest_middleware::ClientBuilder::new(bare_reqwest().build().unwrap());
        let client = layer.into_iter().fold(builder, |builder, layer| builder.with(layer.clone())).build();
        Self(BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let body = body.as_bytes().map(<[u8]>::to_vec).map_or_else(|| reqwest::Body::wrap(body), Into::into);
            let mut request = client.request(head.method, head.uri.to_string()).headers(head.headers).body(body);
            if let Some(&OwnTimeout(timeout)) = head.extensions.get() {
                request = request.timeout(timeout);
            }
            async move { Ok(request.send().await?.status().as_u16()) }
        })))
    }

    async fn send(&self, request: Request<Body>) -> Result<u16, BoxError> {
        self.0.clone().oneshot(request).await
    }

    async fn succeeds(&self, request: Request<Body>) -> bool {
        matches!(self.send(request).await, Ok(200..300))
    }

    /// Gets all of `urls` at once, and counts the successes.
    async fn at_once(&self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
        let calls = urls.into_iter().map(|url| self.succeeds(get(url.as_ref())));
        join_all(calls).await.into_iter().filter(|&succeeded| succeeded).count()
    }

    /// Gets one after another.
    async fn in_turn(&self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
        let mut successes = 0;
        for url in urls {
            successes += usize::from(self.succeeds(get(url.as_ref())).await);
        }
        successes
    }

    /// Starts a GET every `gap`, whatever becomes of the earlier ones.
    async fn steadily(&self, gap: Duration, urls: impl IntoIterator<Item = String>) -> Vec<bool> {
        let calls = urls.into_iter().zip(0..).map(async |(url, number)| {
            sleep(gap * number).await;
            self.succeeds(get(&url)).await
        });
        join_all(calls).await
    }
}

/// In a request's extensions, asks for reqwest's `timeout`.
#[derive(Clone)]
struct OwnTimeout(Duration);

fn get(url: &str) -> Request<Body> {
    request(Method::GET, url, "")
}

fn times(count: usize, url: &str) -> Vec<String> {
    vec![url.to_owned(); count]
}

/// Runs `case` without seawall and then with its defaults, and checks that no fewer calls succeed. Returns both counts.
async fn side_by_side(case: impl AsyncFn(Option<&ClientLayer>) -> usize) -> (usize, usize) {
    let bare = case(None).await;
    let protected = case(Some(&ClientLayer::default())).await;
    assert!(protected >= bare, "{protected} calls succeed with seawall, and {bare} without");
    (bare, protected)
}

/// The same through hyper and through reqwest, for a case in which `expected` calls succeed either way.
async fn through_both_clients(expected: usize, case: impl AsyncFn(Sender) -> usize) {
    let through = async |client: fn(Option<&ClientLayer>) -> Sender| {
        let layer = ClientLayer::default();
        tokio::join!(case(client(None)), case(client(Some(&layer))))
    };
    let outcomes = tokio::join!(through(Sender::hyper), through(Sender::reqwest));
    assert_eq!(outcomes, ((expected, expected), (expected, expected)), "bare and protected, for hyper and reqwest");
}

/// A peer without sockets, for cases with thousands of calls on the paused clock.
#[derive(Clone)]
struct Peer {
    answer: Arc<Mutex<Script>>,
    /// The path of each request, and when it came.
    requests: Log<(String, Duration)>,
    started: Instant,
}

/// Takes a request and the time since the start, and gives a response and its delay.
type Script = dyn FnMut(&Request<Body>, Duration) -> (Response<Body>, Duration) + Send;

impl Peer {
    fn new(script: impl FnMut(&Request<Body>, Duration) -> (Response<Body>, Duration) + Send + 'static) -> Self {
        Self { answer: Arc::new(Mutex::new(script)), requests: Log::new(), started: Instant::now() }
    }

    /// Accepts requests within `quota`, which take `latency`, and refuses the others with `status` at once.
    fn with_quota(mut quota: Quota, status: u16, latency: Duration) -> Self {
        Self::new(move |_, now| if quota.take(now) { (reply(200, &[]), latency) } else { (reply(status, &[]), ms(1)) })
    }

    fn client(&self, layer: Option<&ClientLayer>) -> Sender {
        let peer = self.clone();
        let serve = move |request: Request<Body>| -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
            let now = peer.started.elapsed();
            peer.requests.push((request.uri().path().to_owned(), now));
            let (response, delay) = peer.answer.lock().unwrap()(&request, now);
            Box::pin(async move {
                sleep(delay).await;
                Ok(response)
            })
        };
        Sender::new(layer, service_fn(serve))
    }

    fn requests_to(&self, path: &str) -> usize {
        self.requests.all().iter().filter(|(asked, _)| asked == path).count()
    }
}

fn reply(status: u16, headers: &[(&str, &str)]) -> Response<Body> {
    let Act::Answer(response) = answer(status, headers, "") else { unreachable!() };
    response
}

#[derive(Clone, Copy, Debug)]
enum Quota {
    Window { allowed: u32, length: Duration, number: u128, used: u32 },
    Bucket { per_second: f64, burst: f64, tokens: f64, filled: Duration },
}

impl Quota {
    fn window(allowed: u32, length: Duration) -> Self {
        Self::Window { allowed, length, number: 0, used: 0 }
    }

    fn bucket(per_second: f64, burst: f64) -> Self {
        Self::Bucket { per_second, burst, tokens: burst, filled: Duration::ZERO }
    }

    fn per_second(&self) -> f64 {
        match *self {
            Self::Window { allowed, length, .. } => f64::from(allowed) / length.as_secs_f64(),
            Self::Bucket { per_second, .. } => per_second,
        }
    }

    fn take(&mut self, now: Duration) -> bool {
        match self {
            Self::Window { allowed, length, number, used } => {
                let current = now.as_nanos() / length.as_nanos();
                *used = if current == *number { *used + 1 } else { 1 };
                *number = current;
                used <= allowed
            }
            Self::Bucket { per_second, burst, tokens, filled } => {
                *tokens = burst.min(*tokens + (now - *filled).as_secs_f64() * *per_second);
                *filled = now;
                let accepted = *tokens >= 1.0 - 1e-9;
                *tokens -= f64::from(accepted);
                accepted
            }
        }
    }
}
