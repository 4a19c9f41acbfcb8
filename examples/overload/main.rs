//! A real axum server under more load than it can bear, with `ServerLayer::default()` and without.
//!
//! ```sh
//! cargo run --release --example overload --features axum -- [pool|threads|inline] [3x] [30s] [WORD]...
//! ```
//!
//! | Word | Meaning |
//! |---|---|
//! | `pool` | The handler waits for one of five workers, as for a database connection. This is the default. |
//! | `threads` | It computes in `spawn_blocking`. |
//! | `inline` | It computes on the runtime's own threads. |
//! | `3x` | The load as a multiple of capacity. |
//! | `30s` | The length of the surge. |
//! | `cold` | The surge begins with the server's first request. |
//! | `critical` | A fifth of the requests are critical. |
//! | `bare` | The protection from overload is off. |
//! | `adaptive` | The bulkhead's adaptive limit takes its place. |
//! | `pin` | The server gets the first core and the callers the second. It needs Linux's `taskset`. |

mod load;
mod options;
mod server;

use std::ops::Range;
use std::process::Stdio;

use seawall::BoxError;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use self::load::{Call, Outcome};
use self::options::Options;

/// The seconds at half of capacity before a surge, and after it.
const WARM_UP: u32 = 3;
const COOL_DOWN: u32 = 6;
/// Service must be normal this many seconds after the surge.
const RECOVERY: u32 = 3;

fn main() -> Result<(), BoxError> {
    let words = Vec::from_iter(std::env::args().skip(1));
    match words.split_first() {
        Some((role, words)) if role == "server" => server::run(Options::parse(words)?),
        _ => measure(&words),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn measure(words: &[String]) -> Result<(), BoxError> {
    let options = Options::parse(words)?;
    // A process of its own, so that a handler which takes the CPU does not hold up the callers.
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("server").args(words).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn()?;
    let mut output = BufReader::new(server.stdout.take().ok_or("no pipe")?).lines();
    let greeting = output.next_line().await?.ok_or("the server did not start")?;
    let (url, capacity) = greeting.split_once(' ').ok_or("the server gave no capacity")?;
    let capacity: u32 = capacity.parse()?;
    if options.pin {
        pin_to_core(1)?;
    }

    let start = if options.cold { 0 } else { WARM_UP };
    let surge = start..start + options.seconds;
    let rate = |second| if surge.contains(&second) { options.times * capacity } else { capacity / 2 };
    let calls = load::run(url, (0..surge.end + COOL_DOWN).map(rate)).await?;
    report(&options, capacity, surge, &calls)
}

/// Threads that start later stay on that core too.
fn pin_to_core(core: u32) -> Result<(), BoxError> {
    let mut taskset = std::process::Command::new("taskset");
    taskset.arg("-acp").arg(core.to_string()).arg(std::process::id().to_string()).stdout(Stdio::null());
    let status = taskset.status().map_err(|error| format!("`pin` needs taskset: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("taskset could not pin to core {core}").into()) }
}

/// A call counts in the second in which it was due to be sent.
fn report(options: &Options, capacity: u32, surge: Range<u32>, calls: &[Call]) -> Result<(), BoxError> {
    let sent_in = |seconds: Range<u32>| calls.iter().filter(move |call| seconds.contains(&call.second));
    let count = |seconds, outcome| sent_in(seconds).filter(|call| call.outcome == outcome).count();
    println!("second  answered  refused  lost");
    for second in 0..surge.end + COOL_DOWN {
        let outcomes = [Outcome::Answered, Outcome::Refused, Outcome::Lost];
        let [answered, refused, lost] = outcomes.map(|outcome| count(second..second + 1, outcome));
        println!("{second:6}  {answered:8}  {refused:7}  {lost:4}");
    }

    let useful = |seconds: Range<u32>| {
        let possible = f64::from(capacity) * seconds.len() as f64;
        100.0 * count(seconds, Outcome::Answered) as f64 / possible
    };
    let whole = useful(surge.clone());
    let second_half = useful(surge.start.midpoint(surge.end)..surge.end);
    let checkouts = percent_answered(sent_in(surge.clone()).filter(|call| call.is_checkout));
    let after = percent_answered(sent_in(surge.end + RECOVERY..surge.end + COOL_DOWN));
    let Options { times, seconds, .. } = options;
    println!("It can give {capacity} answers a second, and got {times} times as many calls for {seconds} s.");
    println!(
        "  {whole:5.1}% of its capacity was useful over the whole surge, and {second_half:.1}% in the second half"
    );
    println!("  {checkouts:5.1}% of the checkouts succeeded");
    println!("  {after:5.1}% of the calls succeeded from {RECOVERY} s after the surge");
    if !options.bare && (whole < 85.0 || after < 99.0 || (options.critical && checkouts < 99.0)) {
        return Err("expected 85% of capacity, 99% afterwards, and 99% of critical calls".into());
    }
    Ok(())
}

fn percent_answered<'a>(calls: impl Iterator<Item = &'a Call> + Clone) -> f64 {
    let answered = calls.clone().filter(|call| call.outcome == Outcome::Answered).count();
    100.0 * answered as f64 / calls.count() as f64
}
