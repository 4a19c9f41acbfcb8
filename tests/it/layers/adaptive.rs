//! The known faults of adaptive limits, against 20 workers that get three times the calls they can answer.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use seawall::bulkhead::BulkheadHandle;
use seawall::{BulkheadConfig, BulkheadLayer};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt, service_fn};

use super::*;
use crate::support::{ms, secs};

const WORKERS: u64 = 20;

struct Overload {
    service_ms: Arc<AtomicU64>,
    answers: Arc<AtomicU64>,
    bulkhead: BulkheadHandle,
}

impl Overload {
    /// `shortcut` is given the number of each admitted call, and may answer it at once.
    fn start(shortcut: fn(u64) -> Option<Result<(), Down>>) -> Self {
        let layer = BulkheadLayer::new(BulkheadConfig::default().adaptive(true)).unwrap();
        let this =
            Self { service_ms: Arc::new(AtomicU64::new(100)), answers: Arc::default(), bulkhead: layer.handle() };
        let (service_ms, answers) = (Arc::clone(&this.service_ms), Arc::clone(&this.answers));
        let shared =
            Arc::new((Semaphore::new(WORKERS as usize), AtomicU64::new(0), Mutex::new(fastrand::Rng::with_seed(1))));
        let service = layer.layer(service_fn(move |()| {
            let (shared, answers, mean) =
                (Arc::clone(&shared), Arc::clone(&answers), service_ms.load(Ordering::Relaxed));
            async move {
                if let Some(result) = shortcut(shared.1.fetch_add(1, Ordering::Relaxed)) {
                    return result;
                }
                let (_worker, time) = (shared.0.acquire().await, shared.2.lock().unwrap().u64(mean / 2..=mean * 3 / 2));
                sleep(ms(time)).await;
                answers.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }
        }));
        tokio::spawn(async move {
            loop {
                (0..3).for_each(|_| drop(tokio::spawn(service.clone().oneshot(()))));
                sleep(ms(5)).await;
            }
        });
        this
    }

    /// Over `seconds`: the share of capacity that was used, and the highest limit.
    async fn watch(&self, seconds: u64) -> (f64, u32) {
        let (before, mut highest) = (self.answers.load(Ordering::Relaxed), 0);
        for _ in 0..seconds {
            sleep(secs(1)).await;
            highest = highest.max(self.bulkhead.snapshot().limit.unwrap());
        }
        let capacity = seconds * WORKERS * 1000 / self.service_ms.load(Ordering::Relaxed);
        ((self.answers.load(Ordering::Relaxed) - before) as f64 / capacity as f64, highest)
    }

    async fn assert_settles(&self, seconds: u64) {
        self.watch(20).await;
        let (used, highest) = self.watch(seconds).await;
        assert!(used >= 0.9 && highest <= 3 * WORKERS as u32, "used {used}, with a limit up to {highest}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_does_not_creep_under_steady_overload() {
    Overload::start(|_| None).assert_settles(300).await;
}

#[tokio::test(start_paused = true)]
async fn a_fast_sample_does_not_collapse_it() {
    Overload::start(|n| (n % 1000 == 0).then_some(Ok(()))).assert_settles(30).await;
}

#[tokio::test(start_paused = true)]
async fn fast_errors_do_not_collapse_it() {
    Overload::start(|n| (n % 2 == 0).then_some(Err(Down))).assert_settles(30).await;
    Overload::start(|n| (1000..4000).contains(&n).then_some(Err(Down))).assert_settles(30).await;
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_lasting_change_in_latency() {
    let overload = Overload::start(|_| None);
    for service_ms in [100, 400, 50] {
        overload.service_ms.store(service_ms, Ordering::Relaxed);
        overload.assert_settles(40).await;
    }
}
