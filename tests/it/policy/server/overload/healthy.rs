//! Loads that look like overload and are not. None may be refused.

use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::load::*;
use super::site;
use crate::support::{ms, request, secs, server_layer, trickle};

/// Priorities must refuse nothing either.
const SETTINGS: [&str; 2] = ["", "priority.critical = ['/checkout']"];

#[tokio::test(start_paused = true)]
async fn a_thousand_requests_at_once_all_run_at_once() {
    for settings in SETTINGS {
        let site = site(settings, |_| sleep(secs(2)));
        for _ in 0..3 {
            let start = Instant::now();
            assert_eq!(join_all((0..1000).map(|_| site.get("/"))).await, [200; 1000]);
            assert_eq!(start.elapsed(), secs(2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn thousands_of_polls_or_of_requests_in_a_burst_are_all_served() {
    for (count, takes) in [(1500, secs(25)), (3000, ms(100))] {
        let site = site("", move |_| sleep(takes));
        assert_eq!(join_all((0..count).map(|_| site.get("/"))).await, vec![200; count]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_database_loses_nothing_while_callers_wait() {
    let start = Instant::now();
    let site = site("", move |_| {
        sleep(ms(10) + if start.elapsed() < secs(2) { ms(0) } else { secs(5).saturating_sub(start.elapsed()) })
    });
    let calls = run(&site, [Callers { patience: secs(10), ..callers("/", 800, 0..8) }]).await;
    assert_eq!(calls.success_rate(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_route_with_no_queue_serves_more_callers_though_it_slows() {
    let (work, start) = (Work::new(), Instant::now());
    let site = site("", move |_| {
        let (work, mean_ms) = (work.clone(), if start.elapsed() < secs(10) { 100 } else { 3000 });
        async move { work.take(mean_ms).await }
    });
    let streams = [callers("/", 10, 0..55), callers("/", 50, 10..55)];
    assert_eq!(run(&site, streams.map(|stream| Callers { patience: secs(5), ..stream })).await.success_rate(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn hits_that_keep_the_thread_are_not_held_up_by_misses_that_wait() {
    let work = Work::new();
    let site = site("", move |path| match path {
        "/page/hit" => work.clone().keep_the_thread(2).boxed(),
        _ => sleep(ms(500)).boxed(),
    });
    let calls = run(&site, [callers("/page/hit", 160, 0..20), callers("/page/miss", 40, 0..20)]).await;
    assert_eq!(calls.success_rate(), 1.0);
    assert!(calls.to("/page/hit").slowest() <= ms(30), "{:?}", calls.to("/page/hit").slowest());
}

#[tokio::test(start_paused = true)]
async fn a_queue_whose_callers_wait_is_served() {
    for settings in SETTINGS {
        let pool = Pool::new(5);
        let site = site(settings, move |_| pool.clone().work(50));
        let streams = [callers("/", 50, 0..20), callers("/", 250, 5..8)];
        let calls = run(&site, streams.map(|stream| Callers { patience: secs(60), ..stream })).await;
        assert_eq!(calls.success_rate(), 1.0, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn quick_requests_are_not_held_up_by_slow_ones_or_by_abandoned_polls() {
    // Under one first segment they are one route, so far as a server without a router can tell.
    for [quick, slow, poll] in [["/quick", "/slow", "/poll"], ["/shop/quick", "/shop/slow", "/shop/poll"]] {
        for settings in SETTINGS {
            let site = site(settings, move |path| sleep(if path == quick { ms(1) } else { secs(20) }));
            let slow_callers = Callers { patience: secs(25), ..callers(slow, 15, 3..40) };
            let pollers = Callers { patience: secs(5), ..callers(poll, 80, 3..40) };
            let calls = run(&site, [callers(quick, 100, 0..40), slow_callers, pollers]).await;
            assert_eq!((calls.count(503), calls.to(slow).success_rate()), (0, 1.0), "{quick} {settings}");
            assert!(calls.to(quick).slowest() <= ms(3), "{quick} {settings}: {:?}", calls.to(quick).slowest());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_that_are_sometimes_answered_are_not_refused() {
    for settings in SETTINGS {
        let mut random = fastrand::Rng::with_seed(3);
        let waits = std::sync::Mutex::new(std::iter::repeat_with(move || ms(random.u64(..30_000))));
        let site = site(settings, move |_| sleep(waits.lock().unwrap().next().unwrap()));
        let streams = [callers("/", 10, 0..120), callers("/", 80, 40..120)];
        let calls = run(&site, streams.map(|stream| Callers { patience: secs(10), ..stream })).await;
        println!("{:.3} of polls are answered", calls.success_rate());
        assert!(calls.count(503) == 0 && calls.success_rate() >= 0.31, "{settings}: {}", calls.success_rate());
    }
}

#[tokio::test(start_paused = true)]
async fn event_streams_that_callers_leave_are_not_refused() {
    let events = async || axum::body::Body::new(trickle(1000, secs(1)));
    let app = axum::Router::new().route("/", axum::routing::get(events)).route_layer(server_layer(""));
    let listen = async |n: u64| {
        sleep(ms(5 * n)).await;
        let response = app.clone().oneshot(request(http::Method::GET, "/", "")).await.unwrap();
        let status = response.status();
        assert!(timeout(secs(8), response.into_body().collect()).await.is_err());
        status
    };
    assert_eq!(join_all((0..1500).map(listen)).await, [200; 1500]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_dependency_with_no_queue_gets_its_requests() {
    // Each mean is followed by the share of requests that end within their callers' second.
    for (usual_ms, slow_ms, in_time) in [(50, 400, 1.0), (50, 1000, 0.5), (300, 1000, 0.5), (50, 1600, 0.125)] {
        for settings in SETTINGS {
            let (work, start) = (Work::new(), Instant::now());
            let site = site(settings, move |_| {
                let mean_ms = if (10..40).contains(&start.elapsed().as_secs()) { slow_ms } else { usual_ms };
                let work = work.clone();
                async move { work.take(mean_ms).await }
            });
            let calls = run(&site, [callers("/", 150, 0..50)]).await;
            let rates = [calls.sent_in(10..40).success_rate(), calls.sent_in(40..50).success_rate()];
            let figures = format!("{usual_ms} to {slow_ms} ms: {rates:.3?}, {} refused; {settings}", calls.count(503));
            println!("{figures}");
            assert!(calls.count(503) == 0 && rates[0] >= 0.85 * in_time && rates[1] >= 0.99, "{figures}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_route_is_not_held_up_when_its_server_starts_or_its_traffic_leaps() {
    let work = Work::new();
    let site = site("", move |_| {
        let work = work.clone();
        async move { work.take(300).await }
    });
    let calls = run(&site, [callers("/", 300, 0..6), callers("/", 3000, 4..6)]).await;
    assert_eq!(calls.success_rate(), 1.0);
    assert!(calls.slowest() <= ms(452), "{:?}", calls.slowest());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_starts_with_nothing_but_abandoned_polls_refuses_none() {
    let site = site("", |_| pending());
    assert_eq!(run(&site, [Callers { patience: secs(5), ..callers("/", 50, 0..20) }]).await.count(503), 0);
}

#[tokio::test(start_paused = true)]
async fn a_few_callers_who_hang_up_on_purpose_shed_nobody() {
    for hang_up_after in [10, 40, 150, 600, 2000].map(ms) {
        for settings in SETTINGS {
            let pool = Pool::new(5);
            let site = site(settings, move |_| pool.clone().work(50));
            let hang_up = async || -> () {
                loop {
                    drop(timeout(hang_up_after, site.get("/")).await);
                }
            };
            // The burst builds a real queue, which is when false waste would do harm.
            let streams = [callers("/", 5, 0..12), callers("/", 200, 5..7)];
            let honest = run(&site, streams.map(|stream| Callers { patience: secs(60), ..stream }));
            tokio::select! {
                _ = join_all((0..4).map(|_| hang_up())) => pending().await,
                calls = honest => assert_eq!(calls.count(503), 0, "{hang_up_after:?} {settings}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_surge_that_would_be_served_in_time_still_is() {
    for settings in SETTINGS {
        let pool = Pool::new(5);
        let site = site(settings, move |_| pool.clone().work(50));
        // Served in order, the last of the surge waits for about 1.5 s.
        let streams = [callers("/", 50, 0..12), callers("/", 200, 5..6)];
        let calls = run(&site, streams.map(|stream| Callers { patience: secs(2), ..stream })).await;
        assert_eq!(calls.success_rate(), 1.0, "{settings}");
    }
}
