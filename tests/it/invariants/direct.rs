//! A call that starts on the direct way ends exactly as it would if the pipeline had made all of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, stream};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, StreamBody};
use reqwest_middleware::{Middleware, Next};
use seawall::event::Event;
use seawall::{Attempts, Body, BoxError, Client, ClientLayer, TimeoutLayer};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};

use super::seeds;
use crate::support::*;

const CALLS: u64 = 60;

/// Everything that the peer, the callers and a listener saw, each line with its time.
#[derive(Clone)]
struct Transcript {
    lines: Log<String>,
    started: Instant,
}

impl Transcript {
    fn new() -> Self {
        Self { lines: Log::new(), started: Instant::now() }
    }

    fn write(&self, line: String) {
        self.lines.push(format!("{:?}: {line}", self.started.elapsed()));
    }

    fn listener(&self) -> impl Fn(&Event) + Send + Sync + 'static {
        let transcript = self.clone();
        move |event| transcript.write(format!("{:?} {:?} {:?}", event.kind(), event.attempt(), event.request_id()))
    }
}

/// Answers mostly well, and now and then slowly, never, or with a failure of its head or its body.
#[derive(Clone)]
struct Peer {
    random: Arc<Mutex<fastrand::Rng>>,
    transcript: Transcript,
}

impl Peer {
    fn answer(&self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        let (head, body) = request.into_parts();
        let time_left = seawall::time_left();
        let line = format!("{} {} {:?} {:?} {time_left:?}", head.method, head.uri, head.headers, body.as_bytes());
        self.transcript.write(line);

        let mut random = self.random.lock().unwrap();
        let delay = ms(random.choice([0, 0, 3, 41, 211, 701, 1301, 9001]).unwrap());
        let status = random.choice([200, 200, 200, 200, 200, 200, 304, 404, 429, 500, 503, 0]).unwrap();
        let body_breaks = random.u8(..10) == 0;
        Box::pin(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let frame = if body_breaks { Err("cut off") } else { Ok(http_body::Frame::data(&b"text"[..])) };
            let body = Body::new(StreamBody::new(stream::iter([frame])));
            // No response has the status 0, so that one becomes an error.
            Ok(Response::builder().status(status).body(body)?)
        })
    }
}

#[async_trait::async_trait]
impl Middleware for Peer {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let request = Request::try_from(request)?;
        let request = request.map(|body: reqwest::Body| body.as_bytes().unwrap_or_default().to_vec().into());
        let response = self.answer(request).await.map_err(|error| anyhow::anyhow!(error))?;
        Ok(response.map(reqwest::Body::wrap).into())
    }
}

type Sender = Box<dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Body>, String>>>;

fn through_tower(layer: ClientLayer, peer: Peer) -> Sender {
    let client = layer.layer(service_fn(move |request| peer.answer(request)));
    Box::new(move |request| client.clone().oneshot(request).map(|sent| sent.map_err(|error| error.to_string())).boxed())
}

fn through_reqwest(layer: ClientLayer, peer: Peer) -> Sender {
    let inner = bare_reqwest().tls_certs_only([]).build().unwrap();
    let client = reqwest_middleware::ClientBuilder::new(inner).with(layer).with(peer).build();
    Box::new(move |request| {
        let client = client.clone();
        let request = request.map(|body| body.as_bytes().unwrap().to_vec()).try_into().unwrap();
        Box::pin(async move {
            let response = client.execute(request).await.map_err(|error| error.to_string())?;
            Ok(Response::from(response).map(Body::new))
        })
    })
}

/// Makes overlapping calls, of which some are dropped half-way.
async fn make_calls(send: Sender, seed: u64, transcript: &Transcript) {
    let mut random = fastrand::Rng::with_seed(!seed);
    let send = &send;
    let calls = (0..CALLS).map(|number| {
        let method = random.choice([Method::GET, Method::GET, Method::PUT, Method::POST]).unwrap();
        let patience = random.choice([ms(503), Duration::MAX, Duration::MAX, Duration::MAX]).unwrap();
        async move {
            sleep(ms(number * 307)).await;
            let request = Request::builder().method(method).uri("http://peer/items").header("x-request-id", number);
            let ending = match timeout(patience, send(request.body("order".into()).unwrap())).await {
                Err(_) => "dropped".to_owned(),
                Ok(Err(error)) => error,
                Ok(Ok(response)) => {
                    let (head, body) = response.into_parts();
                    let is_whole = body.collect().await.is_ok();
                    let (attempts, extensions) = (Attempts::of(&head.extensions), head.extensions.len());
                    format!("{} {:?} {attempts:?} {extensions} {is_whole}", head.status, head.headers)
                }
            };
            transcript.write(format!("call {number}: {ending}"));
        }
    });
    join_all(calls).await;
}

/// Runs `traffic` the direct way and then the long way, and returns what it wrote both times.
fn both_ways(seed: u64, traffic: impl AsyncFn(bool, Peer)) -> Vec<String> {
    let [direct, long] = [true, false].map(|is_direct| {
        paused_runtime().block_on(async {
            seawall::seed_jitter(seed);
            let transcript = Transcript::new();
            let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
            traffic(is_direct, Peer { random, transcript: transcript.clone() }).await;
            transcript.lines.all()
        })
    });
    for (direct, long) in direct.iter().zip(&long) {
        assert_eq!(direct, long, "seed {seed}");
    }
    assert_eq!(direct.len(), long.len(), "seed {seed}");
    direct
}

#[test]
fn a_client_behaves_alike_on_the_direct_way_and_in_the_pipeline() {
    let settings = [
        "timeout.total = '3s'",
        "timeout.attempt = '1s'\ntimeout.deadline_header = 'x-time-left'",
        "timeout.total = '3s'\nretry.max_attempts = 1",
        "timeout.total = '3s'\nbulkhead.max_concurrent = 2\nbreaker.consecutive_failures = 2",
    ];
    let mut seen = String::new();
    for seed in seeds(8) {
        let settings = settings[seed as usize % settings.len()];
        for client in [through_tower, through_reqwest] {
            seen += &both_ways(seed, async |is_direct, peer| {
                let transcript = peer.transcript.clone();
                let mut layer = client_layer(settings).on_event(transcript.listener());
                if !is_direct {
                    // A classifier needs a note of each request, which only the pipeline keeps.
                    layer = layer.classify_with(|outcome| outcome.verdict());
                }
                make_calls(client(layer.clone(), peer), seed, &transcript).await;
                transcript.write(format!("{:?}", layer.snapshot()));
            })
            .concat();
        }
    }
    assert_mentions(seen, &["Hedged", "Retrying", "TimedOut", "BreakerChanged", "BrokenBody", "dropped"]);
}

/// A client whose peer notes each request's URI, fails the first request, and answers the others.
fn failing_once(
    layer: &ClientLayer,
    uris: Log<String>,
) -> Client<BoxCloneService<Request<Body>, Response<Body>, http::Error>> {
    let peer = service_fn(move |request: Request<Body>| {
        let status = if uris.all().is_empty() { 500 } else { 200 };
        uris.push(request.uri().to_string());
        async move { Response::builder().status(status).body(Body::empty()) }
    });
    layer.layer(BoxCloneService::new(peer))
}

#[tokio::test(start_paused = true)]
async fn a_retry_has_the_uri_of_the_first_attempt_however_short() {
    let empty = Uri::builder().build().unwrap();
    for uri in ["/", "/?page=2", "*", "peer:80"].map(Uri::from_static).into_iter().chain([empty]) {
        let uris = Log::new();
        let request = Request::get(uri.clone()).body(Body::empty()).unwrap();
        failing_once(&ClientLayer::default(), uris.clone()).oneshot(request).await.unwrap();
        assert_eq!(uris.all(), [uri.to_string(), uri.to_string()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_handed_over_in_another_task_keeps_the_deadline_that_it_was_made_under() {
    let seen = Log::new();
    let hook_saw = seen.clone();
    let layer = client_layer("retry.base_delay = '0s'").before_retry(move |retry| {
        hook_saw.push(seawall::time_left());
        async { Ok(retry) }
    });
    let mut client = failing_once(&layer, Log::new());
    let handler = service_fn(move |()| tokio::spawn(client.call(Request::new(Body::empty()))));

    TimeoutLayer::new(ms(5000)).layer(handler).ready().await.unwrap().call(()).await.unwrap().unwrap();

    assert_eq!(seen.all(), [Some(ms(5000))]);
}

#[test]
fn a_server_behaves_alike_with_a_boxed_future_and_without() {
    let settings = ["timeout.total = '1s'", "bulkhead.max_concurrent = 2\nbreaker.consecutive_failures = 2"];
    let mut seen = String::new();
    for seed in seeds(4) {
        seen += &both_ways(seed, async |is_direct, peer| {
            let transcript = peer.transcript.clone();
            // A rate limit may have to be waited for, though this one never is.
            let limit = if is_direct { "" } else { "rate_limit = { rate = '1000/s', by = 'all' }" };
            let settings = settings[seed as usize % settings.len()];
            let layer = server_layer(&format!("{settings}\n{limit}")).on_event(transcript.listener());
            let server = layer.layer(service_fn(move |request| peer.answer(request)));
            let send = move |request| server.clone().oneshot(request).map(|served| Ok(served.unwrap())).boxed();
            make_calls(Box::new(send), seed, &transcript).await;
            let snapshot = layer.snapshot();
            transcript.write(format!("{:?} {:?}", snapshot.breakers, snapshot.bulkhead));
        })
        .concat();
    }
    assert_mentions(seen, &["TimedOut", "BreakerChanged", "BulkheadFull", "dropped"]);
}
