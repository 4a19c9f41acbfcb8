//! What a case is, and how one sample of it is taken.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tower::{Service, ServiceExt};

use crate::alloc;
use crate::inner::{FAILING, Inner, Request};

/// Period of a background timer. A busy process always has an earlier timer
/// pending; without one, arming a timeout would also wake the timer thread.
pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// Untimed successful calls made on each fresh instance.
const WARM_UP: u64 = 200;
/// Failing calls that open a breaker in the `Rejection` group.
const TRIP: u64 = 200;

/// The table's sections, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Bare,
    Breaker,
    Retry,
    Bulkhead,
    Timeout,
    Stack,
    /// The breaker is opened first, and every timed call must be refused.
    Rejection,
    /// Real HTTP request and response types: compare these rows only with each other.
    Http,
    /// The same with a response body, which seawall watches to its end.
    HttpBody,
}

/// Makes one call and says whether it succeeded. Clones must share state.
pub trait Caller: AsyncFnMut(Request) -> bool + Clone + Send {}
impl<T: AsyncFnMut(Request) -> bool + Clone + Send> Caller for T {}

/// Drives a Tower service by its contract: `poll_ready`, then `call`.
pub fn via_tower<S: Service<Request> + Clone + Send>(mut service: S) -> impl Caller {
    async move |request| match service.ready().await {
        Ok(service) => service.call(request).await.is_ok(),
        Err(_) => false,
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub inner: Inner,
    pub threads: usize,
    /// Timed calls made by each thread.
    pub calls: u64,
}

pub struct Sample {
    /// Wall time from first start to last finish, over one thread's calls.
    pub nanos: f64,
    pub allocations: f64,
}

type Sampler = dyn Fn(&Case, Load) -> Sample;

pub struct Case {
    pub group: Group,
    pub name: &'static str,
    history: Option<u64>,
    run: Box<Sampler>,
}

impl Case {
    /// `build` is called inside the runtime, once for each sample.
    pub fn new<C: Caller>(group: Group, name: &'static str, build: impl Fn(Inner) -> C + 'static) -> Self {
        let run = Box::new(move |case: &Case, load: Load| measure(case, load, build(load.inner)));
        Self { group, name, history: None, run }
    }

    /// For a case whose cost grows with the calls it has seen: make this many
    /// first, then time few enough that the total grows by only a fifth.
    pub fn after_calls(mut self, history: u64) -> Self {
        self.history = Some(history);
        self
    }

    pub fn sample(&self, mut load: Load) -> Sample {
        if let Some(history) = self.history {
            load.calls = history / 5 / load.threads as u64;
        }
        (self.run)(self, load)
    }
}

fn measure(case: &Case, load: Load, mut caller: impl Caller) -> Sample {
    let runtime = Handle::current();
    let should_succeed = case.group != Group::Rejection;
    let (count, request) = if should_succeed { (case.history.unwrap_or(WARM_UP), 0) } else { (TRIP, FAILING) };
    runtime.block_on(async {
        for _ in 0..count {
            caller(request).await;
        }
    });

    let waiting = AtomicUsize::new(load.threads);
    let runs: Vec<Run> = thread::scope(|scope| {
        let threads: Vec<_> = (0..load.threads)
            .map(|_| {
                let (caller, runtime, waiting) = (caller.clone(), &runtime, &waiting);
                scope.spawn(move || {
                    // Spin rather than sleep, so that the threads start together.
                    waiting.fetch_sub(1, Ordering::AcqRel);
                    while waiting.load(Ordering::Acquire) > 0 {
                        thread::yield_now();
                    }
                    runtime.block_on(run(caller, load.calls))
                })
            })
            .collect();
        threads.into_iter().map(|thread| thread.join().expect("a load thread panicked")).collect()
    });

    let expected = if should_succeed { load.calls } else { 0 };
    for run in &runs {
        assert_eq!(run.successes, expected, "{:?}, {}: took the wrong path", case.group, case.name);
    }
    let start = runs.iter().map(|run| run.start).min().expect("at least one thread");
    let end = runs.iter().map(|run| run.end).max().expect("at least one thread");
    let allocations: u64 = runs.iter().map(|run| run.allocations).sum();
    Sample {
        nanos: (end - start).as_nanos() as f64 / load.calls as f64,
        allocations: allocations as f64 / (load.calls * load.threads as u64) as f64,
    }
}

struct Run {
    start: Instant,
    end: Instant,
    successes: u64,
    allocations: u64,
}

async fn run(mut caller: impl Caller, calls: u64) -> Run {
    let mut successes = 0;
    let allocations = alloc::count();
    let start = Instant::now();
    for request in 0..calls {
        successes += u64::from(caller(black_box(request)).await);
    }
    Run { start, end: Instant::now(), successes, allocations: alloc::count() - allocations }
}
