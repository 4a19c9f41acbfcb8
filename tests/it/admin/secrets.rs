//! What the routes must never show.

use axum::routing::get;
use seawall::Settings;
use serde_json::json;

use super::*;

#[tokio::test]
async fn no_route_shows_a_credential_a_password_a_path_or_a_query() {
    let (_store_port, store) = closed_port();
    let store = store.replace("http://", "postgres://app:SECRET@");
    let settings = format!(
        "store.url = '{store}/shop?password=SECRET'
         fleet = {{ enabled = false, url = 'redis://:SECRET@127.0.0.1' }}
         [client.a]
         retry.base_delay = '1ms'
         retry.max_wait = '10ms'
         dead_letter.store_timeout = '50ms'
         [server.b]
         breaker.consecutive_failures = 1"
    );
    let policies = policies(&settings);
    let admin = Admin::with_orders(&policies);

    let fail = async || (http::StatusCode::INTERNAL_SERVER_ERROR, [("set-cookie", "SECRET")], "SECRET");
    let server = serve(Router::new().route("/users/{id}", get(fail)).route_layer(policies.server("b").unwrap())).await;
    let (_port, refusing) = closed_port();
    for via in [HYPER, Via { reqwest: true, h2: false, stack: false }] {
        let client = via.with(policies.client("a").unwrap());
        for (method, origin) in [(Method::GET, &server), (Method::PUT, &refusing)] {
            let url = format!("{}/users/SECRET?key=SECRET", origin.replace("://", "://SECRET:SECRET@"));
            let request = with_header(request(method, &url, "SECRET"), "authorization", "Bearer SECRET");
            _ = client.send(with_header(request, "x-request-id", "SECRET")).await;
        }
    }
    admin.order(json!({ "order": "open", "policy": "a", "key": format!("{server}/SECRET"), "for": "1m" })).await;
    let moved_store = Settings::from_toml(&settings.replace("/shop", "/other")).unwrap();
    policies.apply(moved_store).unwrap_err();

    let mut shown = String::new();
    for path in ["/ready", "/snapshot", "/settings", "/events", "/orders", "/status"] {
        shown += &admin.get(path).await.1.to_string();
    }
    assert_mentions(&shown, &[&refusing, "GET /users/{id}", "app:***@", "gave_up", "store_failed", "reload_failed"]);
    assert!(!shown.to_lowercase().replace("secret_headers", "").contains("secret"), "{shown}");
    assert!(!shown.contains(TOKEN));
}

#[tokio::test]
async fn with_a_token_only_the_readiness_check_is_open() {
    let url = serve(Admin::with_orders(&policies("[client.payments]")).0).await;
    let client = bare_reqwest().build().unwrap();
    assert_eq!(client.get(format!("{url}/ready")).send().await.unwrap().status(), 200);
    for route in ["snapshot", "settings", "events", "orders", "status"] {
        let url = format!("{url}/{route}");
        for request in [client.get(&url), client.head(&url), client.get(&url).bearer_auth("guess")] {
            let response = request.send().await.unwrap();
            assert_eq!(response.status(), 401, "{route}");
            assert!(!response.text().await.unwrap().contains("payments"));
        }
        assert_eq!(client.get(&url).bearer_auth(TOKEN).send().await.unwrap().status(), 200);
    }
}
