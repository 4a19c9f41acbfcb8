//! One route's trouble stays its own.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::load::*;
use super::site;
use crate::support::{ms, secs};

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_takes_nothing_from_another() {
    let site = site("", |path| sleep(if path == "/fast" { ms(10) } else { secs(3600) }));
    let reports = Callers { patience: secs(60), ..callers("/report", 100, 0..40) };
    let calls = run(&site, [reports, callers("/fast", 50, 0..40)]).await.to("/fast");
    assert_eq!(calls.success_rate(), 1.0);
    assert!(calls.slowest() <= ms(12), "{:?}", calls.slowest());
}

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_is_refused_early_and_served_as_soon_as_it_is_back() {
    let start = Instant::now();
    let site = site("", move |_| sleep(if (5..20).contains(&start.elapsed().as_secs()) { secs(3600) } else { ms(20) }));
    let calls = run(&site, [Callers { patience: secs(4), ..callers("/", 100, 0..30) }]).await;
    let hanging = calls.sent_in(12..18);
    assert!(hanging.count(503) * 10 >= hanging.0.len() * 9, "{} of {}", hanging.count(503), hanging.0.len());
    assert_eq!(calls.sent_in(20..30).success_rate(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_dependency_too_slow_for_any_caller_gets_its_requests_again_as_soon_as_it_is_back() {
    let (work, start) = (Work::new(), Instant::now());
    let site = site("", move |_| {
        let (work, mean_ms) = (work.clone(), if (10..30).contains(&start.elapsed().as_secs()) { 5000 } else { 50 });
        async move { work.take(mean_ms).await }
    });
    let after = run(&site, [callers("/", 150, 0..40)]).await.sent_in(31..40).success_rate();
    assert_eq!(after, 1.0);
}

#[tokio::test(start_paused = true)]
async fn no_route_can_hold_all_the_requests_that_the_server_may() {
    let site = site("", |path| if path == "/fast" { async {}.boxed() } else { pending().boxed() });
    let mut held = Vec::new();
    for (path, share) in [("/first", 16_384), ("/second", 8192)] {
        let before = held.len();
        loop {
            let mut call = site.get(path);
            match (&mut call).now_or_never() {
                None => held.push(call),
                Some(status) => break assert_eq!((status, held.len() - before), (503, share)),
            }
        }
        assert_eq!(site.get("/fast").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_written_limit_is_for_all_routes_together() {
    let site = site("bulkhead = { max_concurrent = 3, max_queue = 0 }", |_| sleep(secs(1)));
    assert_eq!(join_all(["/a", "/a", "/a", "/b"].map(|path| site.get(path))).await, [200, 200, 200, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_route_with_some_slow_requests_is_not_shed_beside_an_overloaded_one() {
    let (pool, count) = (Pool::new(5), AtomicU32::new(0));
    let site = site("", move |path| match path {
        "/pool" => pool.clone().work(50).boxed(),
        _ => sleep(if count.fetch_add(1, Ordering::Relaxed) % 10 == 0 { secs(2) } else { ms(10) }).boxed(),
    });
    let other = Callers { patience: secs(5), ..callers("/other", 100, 0..30) };
    let calls = run(&site, [callers("/pool", 50, 0..30), callers("/pool", 250, 5..30), other]).await;
    assert_eq!(calls.to("/other").success_rate(), 1.0);
    assert!(calls.to("/pool").sent_in(5..30).count(200) >= 2250, "{}", calls.to("/pool").sent_in(5..30).count(200));
}

#[tokio::test(start_paused = true)]
async fn two_overloaded_pools_are_each_kept_useful() {
    let (small, large) = (Pool::new(2), Pool::new(40));
    let site = site("", move |path| if path == "/small" { small.clone().work(20) } else { large.clone().work(200) });
    let calls = run(&site, [callers("/small", 300, 0..20), callers("/large", 600, 0..20)]).await;
    let answered = ["/small", "/large"].map(|path| calls.to(path).count(200));
    assert!(answered[0] >= 1800 && answered[1] >= 3600, "{answered:?} of 2000 and 4000");
}

#[tokio::test(start_paused = true)]
async fn paths_that_callers_make_up_do_not_crowd_out_the_real_routes() {
    let pool = Pool::new(5);
    let site = site("", move |path| if path == "/pool" { pool.clone().work(50).boxed() } else { async {}.boxed() });
    for number in 0..12_000 {
        assert_eq!(site.get(&format!("/x{number}")).await, 200);
    }
    let calls = run(&site, [callers("/pool", 300, 0..10), callers("/fast", 50, 0..10)]).await;
    assert!(calls.to("/pool").count(200) >= 900, "{} of 1000", calls.to("/pool").count(200));
    assert_eq!(calls.to("/fast").success_rate(), 1.0);
    assert_eq!(site.layer.snapshot().breakers.len(), 1);
}
