use comfy_table::{CellAlignment, Table, presets};

use crate::Caller;
use crate::server::Phase;
use crate::tally::Tally;

pub fn print_table(tally: &Tally) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["phase", "client", "calls", "successes", "reached server", "inside a wait", "p50 ms", "p99 ms"]);
    for phase in Phase::ALL {
        for (caller, name) in [(Caller::Bare, "bare"), (Caller::Seawall, "seawall")] {
            let mut counts = tally.get(phase, caller);
            counts.latencies.sort();
            let calls = counts.latencies.len();
            let percentile = |percent: usize| counts.latencies[calls * percent / 100].as_millis().to_string();
            table.add_row([
                phase.to_string(),
                name.to_owned(),
                calls.to_string(),
                format!("{} ({:.1}%)", counts.successes, percent(counts.successes, calls)),
                counts.reached_server.to_string(),
                counts.sent_inside_a_wait.to_string(),
                percentile(50),
                percentile(99),
            ]);
        }
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("\n{table}\n");
}

/// Returns whether all were met.
pub fn print_expectations(tally: &Tally) -> bool {
    let flaky = tally.get(Phase::Flaky, Caller::Seawall);
    let success = percent(flaky.successes, flaky.latencies.len());
    let early: usize = Phase::ALL.iter().map(|&phase| tally.get(phase, Caller::Seawall).sent_inside_a_wait).sum();
    let [protected, bare] = [Caller::Seawall, Caller::Bare].map(|caller| tally.get(Phase::Down, caller).reached_server);
    let load = percent(protected, bare);
    let expectations = [
        (success >= 99.0, format!("{success:.1}% of calls succeeded while the server was flaky (at least 99%)")),
        (early == 0, format!("{early} requests were sent inside a known Retry-After wait (none)")),
        (
            load <= 10.0,
            format!("{load:.1}% of the bare client's requests reached the server while it was down (at most 10%)"),
        ),
    ];
    for (met, text) in &expectations {
        println!("{} {text}", if *met { "ok    " } else { "MISSED" });
    }
    expectations.iter().all(|(met, _)| *met)
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}
