//! Real processes that share their state through a real Redis. Each test starts a Redis of its own, to kill it.

mod faults;
mod sharing;

use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::support::*;

struct Redis {
    server: Child,
    port: String,
}

impl Redis {
    async fn start() -> Self {
        let (_, url) = listen().await;
        Self::on(url.rsplit(':').next().unwrap().to_owned()).await
    }

    async fn on(port: String) -> Self {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).stdout(Stdio::null()).kill_on_drop(true);
        let redis = Self { server: command.spawn().expect("starting redis-server"), port };
        until(async || redis.run(&["PING"]).await == "PONG\n").await;
        redis
    }

    async fn run(&self, words: &[&str]) -> String {
        let output =
            Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &self.port]).args(words).output().await.unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    async fn signal(&self, signal: &str) {
        assert!(
            Command::new("kill")
                .args([signal, &self.server.id().unwrap().to_string()])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    fn settings(&self, toml: &str) -> String {
        format!("fleet = {{ url = 'redis://127.0.0.1:{}', namespace = 'shop' }}\n{toml}", self.port)
    }

    /// A process with one attempt and a short deadline, and then the settings in `toml`.
    async fn member(&self, toml: &str) -> Process {
        let settings = self.settings(&format!("[client.test]\nretry.max_attempts = 1\ntimeout.total = '5s'\n{toml}"));
        let process = Process::start("test_process", &[&settings]);
        process.nth("joined", 1).await;
        process
    }

    async fn four(&self, toml: &str) -> [Process; 4] {
        [self.member(toml).await, self.member(toml).await, self.member(toml).await, self.member(toml).await]
    }
}

impl Process {
    /// The status, or the kind of the error.
    async fn get(&mut self, url: &str, token: &str) -> String {
        let earlier = self.said("got ").len();
        self.tell(&format!("get {url} {token}")).await;
        self.nth("got ", earlier + 1).await
    }
}

/// Waits until all have printed an event, and prints how long it took from the first to the last. That is a figure for
/// `--nocapture`, and no part of the test.
async fn all_see(processes: &[Process], event: &str) {
    let mut micros: Vec<u64> = Vec::new();
    for process in processes {
        micros.push(process.nth(event, 1).await.parse().unwrap());
    }
    println!("{event}reached all in {} µs", micros.iter().max().unwrap() - micros.iter().min().unwrap());
}
