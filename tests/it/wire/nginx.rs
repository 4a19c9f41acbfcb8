//! Against a server that we did not write.

use std::process::{Child, Command};

use futures_util::future::join_all;
use seawall::event::EventKind;
use tokio::time::sleep;

use crate::support::*;

/// Stops the server, with its workers, when the test ends.
struct Nginx(Child);

impl Nginx {
    fn signal(&self, signal: &str) {
        assert!(Command::new("kill").args([signal, &self.0.id().to_string()]).status().unwrap().success());
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.signal("-TERM");
        self.0.wait().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx on the PATH; .ci/run installs it"]
async fn every_get_passes_a_rate_limit_and_reloads() {
    let folder = tempfile::tempdir().unwrap();
    let [h1, h2] = [listen().await.1, listen().await.1];
    let config = include_str!("../../data/nginx.conf").replace("H1_ADDRESS", &h1[7..]).replace("H2_ADDRESS", &h2[7..]);
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let nginx = Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()).spawn();
    let nginx = Nginx(nginx.expect("starting nginx"));
    until(async || tokio::net::TcpStream::connect(&h2[7..]).await.is_ok()).await;

    let load = each_client(async |via| {
        let events = Log::new();
        let layer = client_layer("timeout.total = '2m'\nretry.max_attempts = 30").on_event(events.listener());
        let (client, url) = (via.with(layer), format!("{}/{}", if via.h2 { &h2 } else { &h1 }, via.reqwest));
        for response in join_all((0..200).map(|_| client.get(&url))).await {
            assert_eq!(response.unwrap().status(), 200, "{via:?}");
        }
        assert!(events.all().iter().any(|event| matches!(event.kind(), EventKind::Paused { .. })));
    });
    let reloads = async {
        loop {
            sleep(ms(170)).await;
            nginx.signal("-HUP");
        }
    };
    tokio::select! { () = load => {}, () = reloads => {} }
}
