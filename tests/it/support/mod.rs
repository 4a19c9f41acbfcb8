//! What the test modules share.

mod caller;
mod process;
mod stack;
mod telemetry;
mod upstream;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use seawall::event::{Event, EventKind};
use seawall::{Body, ClientLayer, Settings};
use tower::Layer;

pub use self::caller::*;
pub use self::process::*;
pub use self::telemetry::*;
pub use self::upstream::*;

pub type HyperClient = seawall::Client<hyper_util::client::legacy::Client<HttpConnector, Body>>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A list that clones share.
#[derive(Debug)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// One that a `'static` service can borrow.
    pub fn leaked() -> &'static Self {
        Box::leak(Box::new(Self::new()))
    }

    /// Returns how many came before it.
    pub fn push(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        items.push(item);
        items.len() - 1
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl Log<Event> {
    pub fn listener(&self) -> impl Fn(&Event) + Send + Sync + 'static {
        let log = self.clone();
        move |event| _ = log.push(event.clone())
    }

    pub fn count(&self, wanted: impl Fn(&EventKind) -> bool) -> usize {
        self.all().iter().filter(|event| wanted(event.kind())).count()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A client policy named `test`, from the TOML that would follow `[client.test]`, such as `retry.max_attempts = 2`.
pub fn client_layer(toml: &str) -> ClientLayer {
    policies(&format!("[client.test]\n{toml}")).client("test").unwrap()
}

/// A server policy named `test`, from the TOML that would follow `[server.test]`.
pub fn server_layer(toml: &str) -> seawall::ServerLayer {
    policies(&format!("[server.test]\n{toml}")).server("test").unwrap()
}

pub fn policies(toml: &str) -> seawall::Policies {
    seawall::Policies::new(Settings::from_toml(toml).unwrap()).unwrap()
}

/// Serves `app` on loopback, over HTTP/1.1 and HTTP/2, until the test's runtime ends. Returns `http://ADDRESS`.
pub async fn serve(app: axum::Router) -> String {
    let (listener, url) = listen().await;
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    url
}

pub fn hyper_client(layer: &ClientLayer) -> HyperClient {
    layer.layer(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http())
}

/// A reqwest client with no middleware, no proxy, and none of the system's certificates to load.
pub fn bare_reqwest() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

pub fn reqwest_client(layer: &ClientLayer) -> reqwest_middleware::ClientWithMiddleware {
    reqwest_middleware::ClientBuilder::new(bare_reqwest().build().unwrap()).with(layer.clone()).build()
}

/// Waits for something that another process or thread will bring about.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(ms(10)).await;
    }
    panic!("it did not happen in 30 s");
}

/// Moves Tokio's clock on, and lets it run in real time again, as a database needs.
pub async fn jump(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}

#[track_caller]
pub fn assert_mentions(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

pub fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

/// Property tests draw the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x5ea_3a11);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
