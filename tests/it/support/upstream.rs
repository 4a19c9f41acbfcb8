//! A real server on loopback that does what a test says, on HTTP/1.1 and HTTP/2.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use seawall::{Body, BoxError};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Log, ms};

/// A request that arrived whole.
#[derive(Clone, Debug)]
pub struct Seen {
    pub at: Instant,
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

pub enum Act {
    Answer(Response<Body>),
    Stall,
    /// Sends a TCP reset.
    Reset,
    /// Resets the HTTP/2 stream.
    ResetStream(h2::Reason),
}

pub fn status(status: u16) -> Act {
    answer(status, &[], "")
}

pub fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Act {
    let head =
        headers.iter().fold(Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    Act::Answer(head.body(body.into()).unwrap())
}

#[derive(Clone)]
pub struct Upstream {
    pub url: String,
    pub seen: Log<Seen>,
}

/// Reads each request to its end, and then asks `script`, which is told how many came before.
pub async fn upstream(script: impl Fn(usize, &Seen) -> Act + Send + Sync + 'static) -> Upstream {
    let (seen, script) = (Log::new(), Arc::new(script));
    let log = seen.clone();
    let url = raw_upstream(move |request| {
        let (log, script) = (log.clone(), Arc::clone(&script));
        async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await else { return Act::Reset };
            let (path, trailers) = (head.uri.path().to_owned(), body.trailers().cloned());
            let (method, headers) = (head.method, head.headers);
            let seen = Seen { at: Instant::now(), method, path, headers, trailers, body: body.to_bytes() };
            script(log.push(seen.clone()), &seen)
        }
    });
    Upstream { url: url.await, seen }
}

/// Hands each request over at its head.
pub async fn raw_upstream<F>(handle: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static) -> String
where
    F: Future<Output = Act> + Send + 'static,
{
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let (handle, reset) = (handle.clone(), Arc::new(Notify::new()));
            let wants_reset = Arc::clone(&reset);
            let service = hyper::service::service_fn(move |request| {
                let (act, reset) = (handle(request), Arc::clone(&reset));
                async move {
                    match act.await {
                        Act::Answer(response) => return Ok(response),
                        Act::ResetStream(reason) => return Err(h2::Error::from(reason)),
                        Act::Reset => reset.notify_one(),
                        Act::Stall => {}
                    }
                    std::future::pending().await
                }
            });
            tokio::spawn(async move {
                let socket = socket.into_std().unwrap();
                let io = TokioIo::new(tokio::net::TcpStream::from_std(socket.try_clone().unwrap()).unwrap());
                let builder = auto::Builder::new(TokioExecutor::new());
                tokio::select! {
                    _ = builder.serve_connection(io, service) => {}
                    () = wants_reset.notified() => {
                        tokio::net::TcpStream::from_std(socket).unwrap().set_zero_linger().unwrap();
                    }
                }
            });
        }
    });
    url
}

/// Answers with whichever status was set last.
pub async fn switchable(first: u16) -> (Upstream, impl Fn(u16) + Clone + Send + Sync + 'static) {
    let current = Arc::new(AtomicU16::new(first));
    let read = Arc::clone(&current);
    (upstream(move |_, _| status(read.load(Ordering::SeqCst))).await, move |next| current.store(next, Ordering::SeqCst))
}

impl Upstream {
    pub fn bodies(&self) -> Vec<String> {
        self.seen.all().iter().map(|seen| String::from_utf8_lossy(&seen.body).into_owned()).collect()
    }
}

pub async fn listen() -> (TcpListener, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket.listen(4096).unwrap(), url)
}

/// A port that refuses connections. The socket keeps other tests from taking it.
pub fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub fn streamed(frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(frames))
}

/// `count` bytes, each after `gap`.
pub fn trickle(count: usize, gap: Duration) -> Body {
    streamed(stream::iter(0..count).then(move |_| async move {
        sleep(gap).await;
        Ok(Frame::data(Bytes::from("x")))
    }))
}

/// Some bytes, and a moment later an error.
pub fn cut_short() -> Body {
    let failure = stream::once(async {
        sleep(ms(50)).await;
        Err("cut short".into())
    });
    streamed(stream::iter([Ok(Frame::data(Bytes::from("half")))]).chain(failure))
}

/// Lets a paused clock serve real sockets. Left alone, it would jump to the next time limit whenever a socket is
/// awaited; with this it moves a millisecond at a time, and gives the kernel a moment at each.
pub fn pace_the_clock() {
    tokio::spawn(async {
        loop {
            sleep(ms(1)).await;
            std::thread::sleep(Duration::from_micros(20));
        }
    });
}

/// Asserts that `expected` has passed since `start`, plus the little that sockets take on a paced clock.
#[track_caller]
pub fn assert_took(start: Instant, expected: Duration) {
    let took = start.elapsed();
    assert!(expected <= took && took < expected + ms(900), "took {took:?}, not {expected:?}");
}
