//! A server's rate limit for each caller.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use http::Method;
use seawall::http::Identity;
use seawall::{Body, ServerLayer};
use tower::ServiceExt;

use crate::support::*;

fn app(layer: &ServerLayer) -> Router {
    Router::new().route("/", get(async || "ok")).route_layer(layer.clone())
}

fn one_an_hour(by: &str) -> ServerLayer {
    server_layer(&format!("rate_limit = {{ rate = '1/h', by = '{by}', max_keys = 100 }}"))
}

async fn status_of(layer: &ServerLayer, request: http::Request<Body>) -> u16 {
    app(layer).oneshot(request).await.unwrap().status().as_u16()
}

fn from(extension: impl Clone + Send + Sync + 'static) -> http::Request<Body> {
    http::Request::get("/").extension(extension).body(Body::empty()).unwrap()
}

#[tokio::test]
async fn a_caller_over_its_rate_gets_429_and_the_time_to_come_back() {
    let url = serve(app(&server_layer("rate_limit = { rate = '1/min', burst = 2 }"))).await;
    let client = HYPER.caller("enabled = false");
    assert_eq!([client.get(&url).await.unwrap().status(), client.get(&url).await.unwrap().status()], [200; 2]);
    let refused = client.get(&url).await.unwrap();
    let wait = refused.headers()["retry-after"].to_str().unwrap();
    assert!((50..=60).contains(&wait.parse().unwrap()) && refused.status() == 429);
    assert_eq!(refused.headers()["ratelimit"], format!(r#""default";r=0;t={wait}"#));
}

#[tokio::test]
async fn addresses_are_apart_except_within_a_64() {
    let layer = one_an_hour("ip");
    let expected = [
        ("10.0.0.1:1", 200),
        ("10.0.0.2:1", 200),
        ("10.0.0.1:2", 429),
        ("[::ffff:10.0.0.1]:1", 429),
        ("[2001:db8:0:1::1]:1", 200),
        ("[2001:db8:0:1:ffff::2]:1", 429),
        ("[2001:db8:0:2::1]:1", 200),
    ];
    for (n, (address, status)) in expected.into_iter().enumerate() {
        let request =
            with_header(from(address.parse::<SocketAddr>().unwrap()), "x-forwarded-for", &format!("10.9.9.{n}"));
        assert_eq!(status_of(&layer, request).await, status, "{address}");
    }
}

#[tokio::test]
async fn of_a_forwarding_header_only_the_nearest_entry_counts() {
    let cases = [
        ("x-forwarded-for", ["1.1.1.1, 2001:db8::1", "2.2.2.2, 2001:db8::2", "1.1.1.1, 10.0.0.2"]),
        ("forwarded", ["for=1.1.1.1, for=10.0.0.1", r#"proto=https;For="10.0.0.1:99""#, "for=10.0.0.1, for=10.0.0.2"]),
        ("x-tenant", ["acme", "acme", "other"]),
    ];
    for (name, values) in cases {
        let layer = one_an_hour(&format!("header:{name}"));
        for (value, status) in values.into_iter().zip([200, 429, 200]) {
            assert_eq!(status_of(&layer, with_header(from(()), name, value)).await, status, "{value}");
        }
    }
}

#[tokio::test]
async fn an_unknown_caller_is_refused_and_the_log_says_how_to_fix_it() {
    let log = capture_log("warn");
    assert_eq!(status_of(&one_an_hour("ip"), request(Method::GET, "/", "")).await, 500);
    assert_eq!(status_of(&one_an_hour("identity"), from(())).await, 403);
    assert_mentions(log.text(), &["into_make_service_with_connect_info", "Identity"]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_callers_stays_bounded_and_frees_nobody_who_is_limited() {
    let layer = server_layer("rate_limit = { rate = '1/h', burst = 2, by = 'identity', max_keys = 100 }");
    for expected in [200, 200, 429] {
        assert_eq!(status_of(&layer, from(Identity::new("heavy"))).await, expected);
    }
    for n in 0..2000 {
        assert_eq!(status_of(&layer, from(Identity::new(n.to_string()))).await, 200);
    }
    assert!(layer.snapshot().rate_limit.unwrap().callers <= 100);
    assert_eq!(status_of(&layer, from(Identity::new("heavy"))).await, 429);
}

#[tokio::test]
async fn axums_mock_of_the_peer_address_is_an_address() {
    let layer = one_an_hour("ip");
    for (address, status) in [("10.0.0.1:1", 200), ("10.0.0.2:1", 200), ("10.0.0.1:2", 429)] {
        let mock = axum::extract::connect_info::MockConnectInfo(address.parse::<SocketAddr>().unwrap());
        assert_eq!(app(&layer).layer(mock).oneshot(from(())).await.unwrap().status(), status);
    }
}
