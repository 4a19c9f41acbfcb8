//! The two tables: every contender's times, and seawall's ratios to its peers.

use comfy_table::{CellAlignment, Table, presets};

use crate::harness::{Case, Group};
use crate::{COLUMNS, Cell};

type Row<'a> = (&'a Case, [Cell; COLUMNS.len()]);

const LOADS: [&str; COLUMNS.len()] = ["ready, 1 thr", "pending, 1 thr", "ready, 2 thr", "pending, 2 thr"];

/// The most that one of seawall's cases may cost, as a multiple of a peer in the same group.
const TARGETS: [(Group, &str, &str, f64); 7] = [
    (Group::Http, "whole: seawall", "whole: by hand", 1.2),
    (Group::Stack, "seawall", "tower + recloser, budget", 1.13),
    (Group::Stack, "seawall", "tower-resilience, count", 0.25),
    (Group::Breaker, "seawall", "failsafe", 0.8),
    (Group::Retry, "seawall", "tower, budget", 0.8),
    (Group::Bulkhead, "seawall", "tower", 0.8),
    (Group::Rejection, "seawall", "recloser", 1.3),
];

pub fn print_times(rows: &[Row<'_>]) {
    let lines = rows.iter().map(|(case, cells)| {
        let times = cells.iter().map(|cell| cell.min_and_median(|sample| sample.nanos));
        let allocations = |cell: &Cell| cell.min_and_median(|sample| sample.allocations).1;
        [format!("{:?}", case.group), case.name.to_owned()]
            .into_iter()
            .chain(times.map(|(min, median)| format!("{min:.0} / {median:.0}")))
            .chain([format!("{:.1} / {:.1}", allocations(&cells[0]), allocations(&cells[1]))])
            .collect()
    });
    print("contender", "allocs rdy/pend", lines);
}

pub fn print_targets(rows: &[Row<'_>]) {
    let medians = |group, name| {
        let (_, cells) = rows.iter().find(|(case, _)| case.group == group && case.name == name)?;
        Some(cells.each_ref().map(|cell| cell.min_and_median(|sample| sample.nanos).1))
    };
    let lines = TARGETS.into_iter().filter_map(|(group, ours, peer, target)| {
        let ratios = medians(group, ours)?.into_iter().zip(medians(group, peer)?).map(|(ours, theirs)| ours / theirs);
        let ratios = ratios.map(|ratio| format!("{}{ratio:.2}", if ratio > target { "MISS " } else { "" }));
        Some(
            [format!("{group:?}"), peer.to_owned()].into_iter().chain(ratios).chain([format!("{target:.2}")]).collect(),
        )
    });
    println!();
    print("seawall against", "target", lines);
}

fn print(second_heading: &str, last_heading: &str, lines: impl Iterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["group", second_heading].into_iter().chain(LOADS).chain([last_heading])).add_rows(lines);
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("{table}");
}
