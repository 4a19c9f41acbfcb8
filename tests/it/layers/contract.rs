//! The Tower contract: `call` only after `poll_ready` on the same instance, and no deadlock over a limited service.

use futures_util::future::join_all;
use seawall::chaos::ChaosLatencyConfig;
use seawall::fallback::Answer;
use seawall::hedge::HedgeAfter;
use seawall::{
    Body, BoxError, BreakerConfig, BulkheadConfig, BulkheadLayer, ChaosConfig, ChaosLayer, CircuitBreakerLayer,
    ClientLayer, Control, ErrorKind, Fallback, FallbackLayer, HedgeConfig, HedgeLayer, Jitter, KeyedLayer, Rate,
    RateLimitConfig, RateLimitLayer, RetryAfterConfig, RetryAfterLayer, RetryConfig, RetryLayer, ServerLayer,
    TimeoutLayer,
};
use tokio::time::timeout;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

use super::*;
use crate::support::{ms, secs, server_layer};

type Stack = BoxCloneSyncService<Do, Reply, Error>;
type Named<Inner> = (&'static str, fn(Inner) -> Stack);

/// Is pending once before each call, and panics if it is called without being ready.
struct Strict {
    peer: Peer,
    polls: u8,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { peer: self.peer.clone(), polls: 0 }
    }
}

impl Service<Do> for Strict {
    type Response = Reply;
    type Error = Down;
    type Future = <Peer as Service<Do>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Down>> {
        self.polls = self.polls.saturating_add(1);
        cx.waker().wake_by_ref();
        if self.polls > 1 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, request: Do) -> Self::Future {
        assert!(std::mem::take(&mut self.polls) > 1, "called an instance that was not ready");
        self.peer.call(request)
    }
}

fn boxed<S>(service: S) -> Stack
where
    S: Service<Do, Response = Reply, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
{
    Stack::new(service.map_err(Error::new))
}

const LAYERS: [Named<Stack>; 11] = [
    ("nothing", |inner| inner),
    ("timeout", |inner| boxed(TimeoutLayer::new(secs(600)).layer(inner))),
    ("retry", |inner| boxed(RetryLayer::new(RetryConfig::default(), classify).unwrap().layer(inner))),
    ("breaker", |inner| {
        let config = BreakerConfig::default().consecutive_failures(3).open_for(ms(20)).max_open_for(ms(20));
        boxed(CircuitBreakerLayer::new(config, classify).unwrap().layer(inner))
    }),
    ("bulkhead", |inner| {
        let config = BulkheadConfig::default().max_concurrent(1).max_wait(Duration::MAX);
        boxed(BulkheadLayer::new(config).unwrap().layer(inner))
    }),
    ("pause", |inner| boxed(RetryAfterLayer::new(RetryAfterConfig::default(), classify).unwrap().layer(inner))),
    ("rate limit", |inner| {
        boxed(
            RateLimitLayer::new(RateLimitConfig::default().rate(Rate::per_second(200)).burst(1)).unwrap().layer(inner),
        )
    }),
    ("hedge", |inner| {
        boxed(HedgeLayer::new(HedgeConfig::default().after(HedgeAfter::Delay(ms(2))), classify).unwrap().layer(inner))
    }),
    ("chaos", |inner| {
        boxed(
            ChaosLayer::new(ChaosConfig::default().latency(ChaosLatencyConfig::default().add(ms(1))))
                .unwrap()
                .layer(inner),
        )
    }),
    ("fallback", |inner| {
        let none = Fallback::from_fn(async |_| Err("nothing cached".into()));
        boxed(FallbackLayer::new(none, classify).layer(inner).map_response(Answer::into_inner))
    }),
    ("keyed", |inner| {
        let layer = KeyedLayer::new(8, |_: &Do| (), |()| RetryLayer::new(RetryConfig::default(), classify));
        boxed(layer.unwrap().layer(inner))
    }),
];

const BOTTOMS: [Named<Strict>; 3] = [
    ("a strict mock", boxed),
    ("ConcurrencyLimit(1)", |strict| boxed(ConcurrencyLimit::new(strict, 1))),
    ("Buffer", |strict| boxed(Buffer::new(strict, 1))),
];

#[tokio::test(start_paused = true)]
async fn every_layer_and_pair_keeps_the_contract() {
    let requests = [Do::FailAfter(ms(5)), Do::SucceedAfter(ms(5)), Do::Throttle(ms(30)), Do::Fail, Do::Fail, Do::Fail];
    for (outer_name, outer) in LAYERS {
        for (inner_name, inner) in LAYERS {
            for (bottom_name, bottom) in BOTTOMS {
                let name = format!("{outer_name} over {inner_name} over {bottom_name}");
                let peer = Peer::new();
                let stack = outer(inner(bottom(Strict { peer: peer.clone(), polls: 0 })));
                // Each caller keeps its instance between calls, and starts a little after the one before.
                let callers = (0..8).map(|caller| {
                    let mut stack = stack.clone();
                    async move {
                        sleep(ms(caller * 3)).await;
                        for request in requests.iter().cycle().skip(caller as usize).take(4) {
                            drop(stack.ready().await.unwrap().call(*request).await);
                        }
                    }
                });

                assert!(timeout(secs(300), join_all(callers)).await.is_ok(), "{name} stalled");
                sleep(secs(1)).await;
                let mut last = send(&stack, Do::Succeed).await;
                for _ in 0..2 {
                    // A breaker may refuse once more, if the inner service is not ready just as it relents.
                    last = if last.is_ok() { last } else { send(&stack, Do::Succeed).await };
                }
                assert!(last.is_ok(), "{name} did not recover: {last:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_does_not_block_the_one_that_is_backing_off() {
    let peer = Peer::new();
    let bulkhead = BulkheadLayer::new(BulkheadConfig::default().max_concurrent(1).max_wait(Duration::MAX)).unwrap();
    let retry = RetryLayer::for_errors(RetryConfig::default().jitter(Jitter::None)).unwrap();
    let service = (bulkhead, retry).layer(ConcurrencyLimit::new(peer.clone(), 1));

    let late = async {
        sleep(ms(50)).await;
        send(&service, Do::Succeed).await
    };
    tokio::try_join!(send(&service, Do::FailFirst(1)), late).unwrap();

    assert_eq!(peer.call_times_ms(), [0, 100, 100]);
}

#[derive(Clone)]
struct NeverReady;

impl Service<http::Request<Body>> for NeverReady {
    type Response = http::Response<Body>;
    type Error = Down;
    type Future = std::future::Pending<Result<Self::Response, Down>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Down>> {
        Poll::Pending
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        panic!("called a service that is never ready")
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_never_ready_times_out_under_a_preset_or_is_refused_at_once() {
    let request = || http::Request::post("http://peer/").body(Body::empty()).unwrap();
    let (client, server, started) = (ClientLayer::default(), server_layer(""), Instant::now());

    assert_eq!(client.layer(NeverReady).oneshot(request()).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(server.layer(NeverReady).oneshot(request()).await.unwrap().status(), 504);
    assert_eq!(started.elapsed(), secs(60));

    client.control(Control::ForceOpen);
    server.control(Control::ForceOpen);
    let breaker = CircuitBreakerLayer::for_errors(BreakerConfig::default()).unwrap();
    breaker.handle().force_open();
    assert_eq!(client.layer(NeverReady).oneshot(request()).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
    assert_eq!(server.layer(NeverReady).oneshot(request()).await.unwrap().status(), 503);
    assert_eq!(breaker.layer(NeverReady).oneshot(request()).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
    assert_eq!(started.elapsed(), secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_stack_over_boxed_errors_can_be_spawned() {
    let buffered = || Buffer::new(Peer::new(), 4);
    let core = (
        TimeoutLayer::new(secs(1)),
        RetryLayer::for_errors(RetryConfig::default()).unwrap(),
        CircuitBreakerLayer::for_errors(BreakerConfig::default()).unwrap(),
        BulkheadLayer::new(BulkheadConfig::default()).unwrap(),
    )
        .layer(buffered());
    let http = || {
        let echo = async |request: http::Request<Body>| Ok::<_, BoxError>(http::Response::new(request.into_body()));
        tower::util::BoxCloneSyncService::new(tower::service_fn(echo))
    };
    let (client, server) = (ClientLayer::default().layer(http()), ServerLayer::default().layer(http()));

    let request = || http::Request::new(Body::empty());
    tokio::spawn(core.oneshot(Do::FailFirst(1))).await.unwrap().unwrap();
    tokio::spawn(client.oneshot(request())).await.unwrap().unwrap();
    tokio::spawn(server.oneshot(request())).await.unwrap().unwrap();
}
