//! Throughput over loopback, with each preset and without. It needs `wrk`. See docs/performance.md.

use std::process::Command;
use std::time::Duration;

use axum::{Router, routing::get};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use seawall::{Body, BoxError, ClientLayer, ServerLayer};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};

const ROUNDS: usize = 31;
const CONNECTIONS: usize = 32;
const SAMPLE: Duration = Duration::from_secs(1);

fn main() -> Result<(), BoxError> {
    // One thread serves and one calls, so that each side has a core to itself.
    let servers = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let app = Router::new().route("/", get(async || "hello"));
    let (bare, protected) = (serve(&servers, app.clone())?, serve(&servers, app.route_layer(ServerLayer::default()))?);
    compare("axum with ServerLayer, under wrk", 0.93, || wrk(&bare), || wrk(&protected))?;

    let callers = Builder::new_current_thread().enable_all().build()?;
    let client = || Client::builder(TokioExecutor::new()).build_http::<Body>();
    let (plain, layered) = (client(), ClientLayer::default().layer(client()));
    compare(
        "hyper with ClientLayer",
        0.95,
        || callers.block_on(load(&plain, &bare)),
        || callers.block_on(load(&layered, &bare)),
    )
}

fn serve(runtime: &Runtime, app: Router) -> Result<String, BoxError> {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    // Without `with_state`, axum would build its routes anew for each request.
    runtime.spawn(axum::serve(listener, app.with_state(())).into_future());
    Ok(url)
}

/// Takes turns between the two, so that a slow spell of the machine falls on both.
fn compare(
    name: &str,
    target: f64,
    bare: impl Fn() -> Result<f64, BoxError>,
    ours: impl Fn() -> Result<f64, BoxError>,
) -> Result<(), BoxError> {
    let (bare, ours): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| Ok((bare()?, ours()?))).collect::<Result<_, BoxError>>()?;
    let [bare, ours] = [bare, ours].map(|mut rates| *rates.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    println!("{name}: {ours:.0} requests a second, {:.2} of bare ({bare:.0}); target: {target}", ours / bare);
    Ok(())
}

fn wrk(url: &str) -> Result<f64, BoxError> {
    let output = Command::new("wrk")
        .args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{}s", SAMPLE.as_secs()), url])
        .output();
    let report = String::from_utf8(output.map_err(|error| format!("wrk: {error}"))?.stdout)?;
    let rate =
        report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).filter(|_| !report.contains("Non-2xx"));
    Ok(rate.ok_or_else(|| report.clone())?.trim().parse()?)
}

async fn load<S, B>(client: &S, url: &str) -> Result<f64, BoxError>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send,
{
    let (uri, end) = (http::Uri::try_from(url)?, Instant::now() + SAMPLE);
    let caller = |_| {
        let (mut client, uri) = (client.clone(), uri.clone());
        async move {
            let mut calls = 0;
            while Instant::now() < end {
                let request = Request::get(uri.clone()).body(Body::empty())?;
                let sent = client.ready().await.map_err(Into::into)?.call(request);
                let response = sent.await.map_err(Into::into)?;
                response.into_body().collect().await.map_err(Into::into)?;
                calls += 1;
            }
            Ok::<u32, BoxError>(calls)
        }
    };
    let calls: u32 =
        JoinSet::from_iter((0..CONNECTIONS).map(caller)).join_all().await.into_iter().sum::<Result<_, _>>()?;
    Ok(f64::from(calls) / SAMPLE.as_secs_f64())
}
