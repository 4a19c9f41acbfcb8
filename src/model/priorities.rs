use std::time::Duration;

use super::{block_on, check, is_pending, spawn};
use crate::Priority::{self, Critical, Normal, Sheddable};
use crate::bulkhead::{Entrance, Permit};
use crate::time::Time;
use crate::{BulkheadConfig, BulkheadLayer, Error};

/// A bulkhead with one permit, and that permit.
fn busy_bulkhead(max_queue: u32) -> (BulkheadLayer, Permit) {
    let config = BulkheadConfig::default().max_concurrent(1).max_queue(max_queue).max_wait(Duration::MAX);
    let layer = BulkheadLayer::new(config).unwrap();
    let permit = block_on(enter(&layer, Normal)).unwrap();
    (layer, permit)
}

/// Takes a permit or a place at once.
fn enter(layer: &BulkheadLayer, priority: Priority) -> impl Future<Output = Result<Permit, Error>> + Send + use<> {
    let entrance = layer.permits.enter(priority, Time::NEVER);
    async move {
        match entrance {
            Entrance::Now(permit) => Ok(permit),
            Entrance::Queued(queued) => queued.await,
            Entrance::Refused(refusal) => Err(refusal),
        }
    }
}

fn assert_load(layer: &BulkheadLayer, running: u32, queued: u32) {
    let snapshot = layer.handle().snapshot();
    assert_eq!((snapshot.running, snapshot.queued), (running, queued));
}

#[test]
fn the_highest_priority_gets_the_permit_whichever_call_queued_first() {
    check(|| {
        let (layer, holder) = busy_bulkhead(3);
        let clone = layer.clone();
        let other = spawn(move || enter(&clone, Critical));
        let mut sheddable = Box::pin(enter(&layer, Sheddable));
        let critical = other.join().unwrap();

        let releaser = spawn(move || drop(holder));
        let mut newcomer = Box::pin(enter(&layer, Normal));
        let permit = block_on(critical).unwrap();
        releaser.join().unwrap();
        assert!(is_pending(&mut newcomer));
        drop(permit);
        let permit = block_on(newcomer).unwrap();
        assert!(is_pending(&mut sheddable));
        drop(permit);
        block_on(sheddable).unwrap();
        assert_load(&layer, 0, 0);
    });
}

#[test]
fn a_displaced_waiter_is_woken_and_refused() {
    check(|| {
        let (layer, holder) = busy_bulkhead(1);
        let sheddable = enter(&layer, Sheddable);
        let waiter = spawn(move || block_on(sheddable));
        let critical = enter(&layer, Critical);
        assert_eq!(waiter.join().unwrap().unwrap_err().setting(), Some("bulkhead.max_queue"));
        assert_load(&layer, 1, 1);
        drop(holder);
        block_on(critical).unwrap();
        assert_load(&layer, 0, 0);
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_displaced_or_served_neither_keeps_a_permit_nor_frees_anothers() {
    check(|| {
        let (layer, holder) = busy_bulkhead(1);
        let leaver = enter(&layer, Sheddable);
        let others = [spawn(move || drop(holder)), spawn(move || drop(leaver))];
        let permit = block_on(enter(&layer, Critical)).unwrap();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_load(&layer, 1, 0);
        drop(permit);
        assert_load(&layer, 0, 0);
    });
}

#[test]
fn of_two_calls_that_race_to_displace_a_waiter_the_higher_keeps_the_place() {
    check(|| {
        let (layer, holder) = busy_bulkhead(1);
        let sheddable = enter(&layer, Sheddable);
        let clone = layer.clone();
        let other = spawn(move || block_on(enter(&clone, Normal)));
        let critical = enter(&layer, Critical);
        other.join().unwrap().unwrap_err();
        block_on(sheddable).unwrap_err();
        drop(holder);
        block_on(critical).unwrap();
        assert_load(&layer, 0, 0);
    });
}
