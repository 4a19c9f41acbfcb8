use futures_util::future::join_all;
use seawall::chaos::{ChaosLatencyConfig, ChaosStage};
use seawall::{ChaosConfig, ChaosLayer};
use tower::Layer;

use super::*;
use crate::support::{capture_log, ms};

async fn failures(config: ChaosConfig) -> (Vec<bool>, usize) {
    let peer = Peer::new();
    let service = ChaosLayer::new(config).unwrap().layer(peer.clone());
    let results = join_all((0..1000).map(|_| send(&service, Do::Succeed))).await;
    (results.iter().map(Result::is_err).collect(), peer.calls.len())
}

#[tokio::test(start_paused = true)]
async fn it_is_off_and_silent_unless_asked_and_loud_when_on() {
    let log = capture_log("warn");
    for off in [ChaosConfig::default(), ChaosConfig::default().error_rate(1.0).enabled(false)] {
        assert_eq!(failures(off).await, (vec![false; 1000], 1000));
    }
    assert_eq!(log.text(), "");
    ChaosLayer::new(ChaosConfig::default().error_rate(0.01)).unwrap().handle();
    assert!(log.text().contains("CHAOS IS ON"));
}

#[tokio::test(start_paused = true)]
async fn a_seed_picks_the_same_calls_before_or_after_they_are_made() {
    let config = ChaosConfig::default().error_rate(0.2).seed(1);
    let (failed, made) = failures(config.clone()).await;
    assert!((760..=840).contains(&made));
    assert_eq!(failed.iter().filter(|&&failed| failed).count(), 1000 - made);
    assert_eq!(failures(config.clone().stage(ChaosStage::After)).await, (failed.clone(), 1000));
    assert_ne!(failures(config.seed(2)).await.0, failed);
}

#[tokio::test(start_paused = true)]
async fn latency_comes_before_or_after_the_call() {
    for (stage, called_at) in [(ChaosStage::Before, 500), (ChaosStage::After, 0)] {
        let (peer, latency) = (Peer::new(), ChaosLatencyConfig::default().add(ms(500)));
        let layer = ChaosLayer::new(ChaosConfig::default().latency(latency).stage(stage)).unwrap();
        send(&layer.layer(peer.clone()), Do::Succeed).await.unwrap();
        assert_eq!((peer.call_times_ms(), peer.started.elapsed()), (vec![called_at], ms(500)));
    }
}
