//! More requests than the server can answer, with no setting written.

use futures_util::FutureExt;
use tokio::time::Instant;

use super::load::*;
use super::site;
use crate::support::{ms, secs};

/// Sends half of `capacity` for `warm_up` seconds, `times` the capacity for `seconds`, and half of it again. Asserts that
/// 85% of capacity was useful, that the rest was refused quickly, and that all was well 3 s after the surge.
async fn assert_survives(site: super::Site, capacity: u32, times: u32, warm_up: u64, seconds: u32) {
    let surge = warm_up..warm_up + u64::from(seconds);
    let streams =
        [callers("/", capacity / 2, 0..surge.end + 8), callers("/", capacity * times - capacity / 2, surge.clone())];
    let calls = run(&site, streams).await;

    let useful = calls.sent_in(surge.clone()).count(200) as f64 / f64::from(seconds * capacity);
    let settled = calls.sent_in(surge.end - 10..surge.end);
    let answered = (settled.count(200) + settled.count(503)) as f64 / settled.0.len() as f64;
    let after = calls.sent_in(surge.end + 3..surge.end + 8).success_rate();
    let figures = format!(
        "{capacity}/s, {times} times, after {warm_up} s: {useful:.3} useful, {answered:.3} answered, then {after:.3}"
    );
    println!("{figures}");
    assert!(useful >= 0.85 && answered >= 0.99 && after >= 0.99, "{figures}");
    assert!(!site.is_limited(), "{figures}");
}

const SURGES: [(u32, u64); 4] = [(3, 5), (10, 5), (3, 0), (10, 0)];

#[tokio::test(start_paused = true)]
async fn a_pool_stays_useful() {
    for (times, warm_up) in SURGES {
        let pool = Pool::new(5);
        assert_survives(site("", move |_| pool.clone().work(50)), 100, times, warm_up, 25).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cpu_that_is_shared_in_slices_stays_useful() {
    for (times, warm_up) in SURGES {
        let cores = Pool::new(2);
        assert_survives(site("", move |_| cores.clone().work_in_slices(40)), 50, times, warm_up, 25).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_works_on_for_callers_who_left_stays_useful() {
    for warm_up in [5, 0] {
        let pool = Pool::new(5);
        assert_survives(site("", move |_| pool.clone().work_regardless(50)), 100, 3, warm_up, 40).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_keeps_the_runtimes_thread_stays_useful() {
    for (times, warm_up) in SURGES {
        let work = Work::new();
        assert_survives(site("", move |_| work.clone().keep_the_thread(20)), 50, times, warm_up, 30).await;
    }
}

#[tokio::test(start_paused = true)]
async fn threads_that_compute_on_for_callers_who_left_stay_useful() {
    for (times, warm_up) in [(3, 5), (10, 5), (3, 0)] {
        let core = Pool::new(1);
        assert_survives(site("", move |_| core.clone().work_on_a_thread(20)), 50, times, warm_up, 30).await;
    }
}

/// Until callers leave, a route that has never answered cannot be told from a slow one. The work that has begun by then
/// takes 10 s.
#[tokio::test(start_paused = true)]
async fn threads_that_are_swamped_from_the_start_are_useful_once_their_backlog_is_done() {
    let core = Pool::new(1);
    let site = site("", move |_| core.clone().work_on_a_thread(20));
    let answered = run(&site, [callers("/", 500, 0..30)]).await.sent_in(12..30).count(200);
    assert!(answered >= 765, "{answered} of 900");
}

#[tokio::test(start_paused = true)]
async fn some_cache_hits_do_not_hide_the_queue() {
    let pool = Pool::new(5);
    let site = site("", move |path| if path == "/page/hit" { async {}.boxed() } else { pool.clone().work(50).boxed() });
    let streams =
        [callers("/page/miss", 50, 0..30), callers("/page/miss", 250, 5..30), callers("/page/hit", 33, 0..30)];
    let misses = run(&site, streams).await.to("/page/miss").sent_in(5..30);
    assert!(misses.count(200) >= 2250, "{} of 2500", misses.count(200));
}

#[tokio::test(start_paused = true)]
async fn small_and_large_servers_stay_useful() {
    for (workers, mean_ms) in [(2, 100), (60, 200)] {
        let pool = Pool::new(workers);
        let capacity = workers * 1000 / mean_ms as u32;
        assert_survives(site("", move |_| pool.clone().work(mean_ms)), capacity, 3, 5, 20).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_own_timeouts_are_waste_too() {
    let pool = Pool::new(5);
    let site = site("timeout.total = '1s'", move |_| pool.clone().work(50));
    let calls = run(&site, [Callers { patience: secs(60), ..callers("/", 300, 0..30) }]).await;
    assert!(calls.count(200) >= 2550, "{}", calls.count(200));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_slows_down_under_a_steady_load_stays_useful() {
    let (pool, start) = (Pool::new(20), Instant::now());
    let site = site("", move |_| pool.clone().work(if start.elapsed() < secs(5) { 50 } else { 200 }));
    let calls = run(&site, [callers("/", 280, 0..45)]).await.sent_in(5..45);
    assert!(calls.count(200) >= 3400, "{} of 4000", calls.count(200));
}

#[tokio::test(start_paused = true)]
async fn many_routes_that_share_a_pool_share_its_limit() {
    let pool = Pool::new(10);
    let site = site("", move |_| pool.clone().work(50));
    let paths: Vec<&str> = (0..40).map(|n| &*format!("/{n}").leak()).collect();
    let calls =
        run(&site, paths.into_iter().flat_map(|path| [callers(path, 2, 0..40), callers(path, 13, 10..40)])).await;
    assert!(calls.sent_in(10..40).count(200) >= 5100, "{} of 6000", calls.sent_in(10..40).count(200));
}

#[tokio::test(start_paused = true)]
async fn routes_that_do_not_wait_in_the_queue_are_left_alone() {
    let pool = Pool::new(5);
    let site = site("", move |path| {
        let (pool, path) = (pool.clone(), path.to_owned());
        async move {
            match &*path {
                "/pool" => pool.work(50).await,
                "/cached" => tokio::time::sleep(ms(2)).await,
                _ => std::future::pending().await,
            }
        }
    });
    let polls = Callers { patience: secs(5), ..callers("/poll", 60, 0..40) };
    let streams = [callers("/pool", 50, 0..40), callers("/pool", 250, 10..40), callers("/cached", 100, 0..40), polls];
    let calls = run(&site, streams).await;
    assert!(calls.to("/pool").sent_in(10..40).count(200) >= 2550, "{}", calls.to("/pool").sent_in(10..40).count(200));
    assert_eq!((calls.to("/cached").success_rate(), calls.to("/poll").count(503)), (1.0, 0));
    assert!(calls.to("/cached").slowest() <= ms(4));
}

#[tokio::test(start_paused = true)]
async fn a_route_whose_dependency_hangs_does_not_use_up_the_limit() {
    let (pool, start) = (Pool::new(5), Instant::now());
    let site = site("", move |path| {
        let (pool, path) = (pool.clone(), path.to_owned());
        async move {
            match &*path {
                "/pool" => pool.work(50).await,
                _ => tokio::time::sleep(if start.elapsed() < secs(15) { ms(50) } else { secs(60) }).await,
            }
        }
    });
    let calls = run(&site, [callers("/pool", 300, 0..40), callers("/other", 50, 0..40)]).await;
    assert!(calls.to("/pool").count(200) >= 3400, "{} of 4000", calls.to("/pool").count(200));
}

#[tokio::test(start_paused = true)]
async fn after_a_surge_a_burst_is_admitted_as_before() {
    let pool = Pool::new(5);
    let site = site("", move |_| pool.clone().work(50));
    assert!(run(&site, [callers("/", 300, 0..10)]).await.count(503) > 0);
    tokio::time::sleep(secs(3)).await;
    let burst = run(&site, [Callers { patience: secs(20), ..callers("/", 800, 0..1) }]).await;
    assert_eq!(burst.success_rate(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_small_server_with_priorities_keeps_a_limit_that_helps() {
    let pool = Pool::new(2);
    let site = site("priority.critical = ['/checkout']", move |_| pool.clone().work(50));
    let calm = [callers("/checkout", 4, 0..3), callers("/browse", 16, 0..3)];
    let heavy = [callers("/checkout", 24, 3..33), callers("/browse", 96, 3..33)];
    let calls = run(&site, calm.into_iter().chain(heavy)).await.sent_in(3..33);
    assert!(calls.count(200) >= 1020, "{} of 1200", calls.count(200));
}

#[tokio::test(start_paused = true)]
async fn critical_requests_succeed_from_the_first_second_of_a_surge() {
    for warm_up in [5, 0] {
        let pool = Pool::new(10);
        let settings = "priority = { critical = ['/checkout'], sheddable = ['/prefetch'] }";
        let site = site(settings, move |_| pool.clone().work_regardless(50));
        let surge = warm_up..warm_up + 20;
        let calm =
            [("/checkout", 20), ("/browse", 10), ("/prefetch", 70)].map(|(path, rate)| callers(path, rate, 0..warm_up));
        let heavy = [("/checkout", 120), ("/browse", 40), ("/prefetch", 440)]
            .map(|(path, rate)| callers(path, rate, surge.clone()));
        let calls = run(&site, calm.into_iter().chain(heavy)).await.sent_in(surge);

        let rates = ["/checkout", "/browse", "/prefetch"].map(|path| calls.to(path).success_rate());
        println!("{rates:.3?} of each, and {} of 4000", calls.count(200));
        assert!(rates[0] >= 0.99 && rates[1] > 4.0 * rates[2] && calls.count(200) >= 3400, "{rates:?}");
    }
}
