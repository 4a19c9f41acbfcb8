use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU32, Ordering};
use tower::{Layer, Service, service_fn};

use super::{block_on, check, spawn};
use crate::{BulkheadConfig, BulkheadLayer, Error};

fn config(limit: u32) -> BulkheadConfig {
    BulkheadConfig::default().max_concurrent(limit).max_wait(Duration::MAX)
}

fn call(layer: &BulkheadLayer) -> impl Future<Output = Result<(), Error>> + Send + use<> {
    layer.layer(service_fn(|()| ready(Ok::<_, Infallible>(())))).call(())
}

fn assert_idle(layer: &BulkheadLayer) {
    let snapshot = layer.handle().snapshot();
    assert_eq!((snapshot.running, snapshot.queued), (0, 0));
    block_on(call(layer)).unwrap();
}

#[test]
fn three_callers_run_one_at_a_time_and_all_finish() {
    check(|| {
        let layer = BulkheadLayer::new(config(1)).unwrap();
        let running = Arc::new(AtomicU32::new(0));
        let service = layer.layer(service_fn(move |()| {
            assert_eq!(running.fetch_add(1, Ordering::Relaxed), 0);
            running.fetch_sub(1, Ordering::Relaxed);
            ready(Ok::<_, Infallible>(()))
        }));
        let [mut first, mut second, mut third] = [(); 3].map(|()| service.clone());
        let others = [spawn(move || block_on(first.call(()))), spawn(move || block_on(second.call(())))];
        block_on(third.call(())).unwrap();
        others.into_iter().for_each(|other| other.join().unwrap().unwrap());
        assert_idle(&layer);
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_served_passes_the_permit_on() {
    check(|| {
        let layer = BulkheadLayer::new(config(1)).unwrap();
        let holder = call(&layer);
        let leaver = call(&layer);
        let stayer = call(&layer);
        let others = [spawn(move || drop(holder)), spawn(move || drop(leaver))];
        block_on(stayer).unwrap();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_idle(&layer);
    });
}

#[test]
fn a_raised_limit_wakes_a_caller_that_is_just_joining() {
    check(|| {
        let layer = BulkheadLayer::new(config(1)).unwrap();
        let holder = call(&layer);
        let handle = layer.handle();
        let operator = spawn(move || handle.set_config(config(2)).unwrap());
        block_on(call(&layer)).unwrap();
        operator.join().unwrap();
        drop(holder);
        assert_idle(&layer);
    });
}

#[test]
fn the_last_place_in_the_queue_goes_to_one_caller() {
    check(|| {
        let layer = BulkheadLayer::new(config(1).max_queue(1)).unwrap();
        let holder = call(&layer);
        let clone = layer.clone();
        let other = spawn(move || call(&clone));
        let calls = [call(&layer), other.join().unwrap()];
        drop(holder);
        assert_eq!(calls.map(block_on).iter().filter(|result| result.is_ok()).count(), 1);
        assert_idle(&layer);
    });
}
