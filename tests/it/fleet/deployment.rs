//! Redis as it is deployed: behind TLS or an ACL, demoted by a failover, or some way off.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use super::*;

fn pem(label: &str, der: &[u8]) -> Scratch {
    scratch(format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der)))
}

/// The files of a certificate for 127.0.0.1, and of its key.
fn self_signed() -> (Scratch, Scratch) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    (pem("CERTIFICATE", identity.cert.der()), pem("PRIVATE KEY", &identity.signing_key.serialize_der()))
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn a_fleet_shares_over_tls_with_a_server_that_it_trusts() {
    let redis = Redis::start().await;
    let (certificate, key) = self_signed();
    let tls_port = free_port().await;
    let tls = ["tls-cert-file", &certificate.path, "tls-key-file", &key.path, "tls-auth-clients", "no"];
    let login = ["tls-port", &tls_port, "requirepass", "p@ss"];
    assert_eq!(redis.run(&[&["CONFIG", "SET"][..], &tls, &login].concat()).await, "OK\n");

    let settings = format!("fleet.url = 'rediss://:p%40ss@127.0.0.1:{tls_port}/3'\n[client.test]");
    let start =
        |trusted: &Scratch| Process::start_with(&[("SSL_CERT_FILE", &trusted.path)], "test_process", &[&settings]);
    let mut fleet = [start(&certificate), start(&certificate)];
    for process in &mut fleet {
        process.nth("joined", 1).await;
    }
    fleet[0].tell("control force_open http://shop.invalid").await;
    all_see(&fleet, "breaker forced_open ").await;

    let (another, _) = self_signed();
    assert_mentions(start(&another).nth("lost", 1).await, &["certificate"]);
}

#[tokio::test]
async fn the_command_accepts_a_tls_url() {
    let checked = seawall(&["check", &scratch("fleet.url = 'rediss://redis.invalid:6380'\n[client.a]").path]).await;
    assert_eq!((checked.code, &*checked.err), (Some(0), ""));
}

#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn the_acl_in_the_docs_is_enough() {
    let redis = Redis::start().await;
    let docs = include_str!("../../../docs/operations.md");
    let (rule, _) = docs[docs.find("ACL SETUSER").unwrap()..].split_once("```").unwrap();
    let rule = rule.replace("NAMESPACE", "shop");
    assert_eq!(redis.run(&Vec::from_iter(rule.split_whitespace())).await, "OK\n");
    // Junk, so that it has to be deleted.
    redis.run(&["-n", "1", "SET", "seawall:shop:facts", "junk"]).await;

    let (server, set_status) = switchable(500).await;
    let settings = format!(
        "fleet = {{ url = 'redis://seawall:PASSWORD@127.0.0.1:{}/1', namespace = 'shop' }}\n[client.test]\n\
         retry.max_attempts = 1\nbreaker = {{ consecutive_failures = 1, open_for = '200ms', probes = 1 }}",
        redis.port
    );
    let mut fleet = [(); 3].map(|()| Process::start("test_process", &[&settings]));
    for process in &fleet {
        process.nth("joined", 1).await;
    }
    fleet[0].get(&server.url, "t").await;
    fleet[1].get(&server.url, "t").await;
    all_see(&fleet, "breaker open ").await;
    set_status(200);
    fleet[2].tell(&format!("load {} 20", server.url)).await;
    all_see(&fleet, "breaker closed ").await;

    assert!(fleet.iter().all(|process| process.said("lost").is_empty()));
    let denied = redis.run(&["ACL", "LOG"]).await;
    assert_eq!(denied.trim(), "");
}

/// After a failover, Sentinel makes the old primary a replica and closes its clients' connections.
#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn a_replica_counts_as_a_redis_that_is_gone() {
    let [redis, primary] = [Redis::start().await, Redis::start().await];
    let mut fleet = [redis.member("").await, redis.member("").await];
    redis.run(&["REPLICAOF", "127.0.0.1", &primary.port]).await;
    redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    fleet[0].nth("lost", 1).await;
    let late = Process::start("test_process", &[&redis.settings("[client.test]")]);
    assert_mentions(late.nth("lost", 1).await, &["read only"]);

    fleet[0].tell("control force_open http://shop.invalid").await;
    redis.run(&["REPLICAOF", "NO", "ONE"]).await;
    all_see(&fleet, "breaker forced_open ").await;
}

/// Forwards loopback connections to `port`, adding `one_way` in each direction. Returns its own port.
///
/// It uses threads, since Tokio's timer cannot wait less than a millisecond.
fn distant(port: &str, connections: usize, one_way: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let address = format!("127.0.0.1:{port}");
    let forward = move |mut from: TcpStream, mut to: TcpStream| {
        to.set_nodelay(true).unwrap();
        let mut buffer = vec![0; 1 << 20];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            std::thread::sleep(one_way);
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
    };
    std::thread::spawn(move || {
        for client in listener.incoming().take(connections) {
            let client = client.unwrap();
            let server = TcpStream::connect(&address).unwrap();
            let halves = [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)];
            for (from, to) in halves {
                std::thread::spawn(move || forward(from, to));
            }
        }
    });
    own_port
}

/// It counts Redis's reads. The delay that it prints is a figure for `--nocapture`, and no part of the test.
#[tokio::test]
#[ignore = "needs redis-server on the PATH; .ci/run installs it"]
async fn pauses_are_sent_in_batches_so_an_order_does_not_queue_behind_them() {
    const PAUSES: usize = 5000;
    const GROUP: usize = 25;
    let redis = Redis::start().await;
    let url = format!("redis://127.0.0.1:{}", distant(&redis.port, 20, Duration::from_micros(800)));
    let [sender, listener] = [Member::join(&url).await, Member::join(&url).await];

    // 2,500 a second, over 50 origins.
    let mut ticks = tokio::time::interval(ms(10));
    // On a busy machine the calls slow down, and do not starve the fleet's tasks on this thread.
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for number in 0..PAUSES {
        if number % GROUP == 0 {
            ticks.tick().await;
        }
        let url = format!("http://{}.invalid/429", number / 100);
        assert_eq!(sender.get(&url, &number.to_string()).await, "429");
    }
    let ordered = Instant::now();
    sender.layer.control_key("http://shop.invalid", Control::ForceOpen).unwrap();
    until(async || listener.opened.len() > 0).await;
    println!("the order arrived in {:?}", listener.opened.all()[0] - ordered);

    until(async || listener.get("http://49.invalid", "4999").await == "paused").await;
    let stats = redis.run(&["INFO", "stats"]).await;
    let reads = stats.lines().find_map(|line| line.strip_prefix("total_reads_processed:")).unwrap();
    assert!(reads.parse::<usize>().unwrap() < PAUSES / 4, "{reads}");
}
