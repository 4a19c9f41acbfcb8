//! This process's memory and descriptors.

use std::fs;

use seawall::BoxError;

/// The most that a figure for the last third may exceed that for the middle third. The first is the warm-up.
const GROWTH_ALLOWED: f64 = 1.2;

pub struct Sample {
    resident_kib: u64,
    descriptors: u64,
}

pub fn sample() -> Result<Sample, BoxError> {
    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")).ok_or("no VmRSS")?;
    Ok(Sample { resident_kib: resident.trim().parse()?, descriptors: fs::read_dir("/proc/self/fd")?.count() as u64 })
}

pub fn check_flat(samples: &[Sample]) {
    let thirds = samples.chunks(samples.len().div_ceil(3));
    let peak_memory = |third: &[Sample]| third.iter().map(|sample| sample.resident_kib).max().unwrap_or(0);
    check_growth("peak resident KiB", thirds.clone().map(peak_memory).collect());
    // A burst of connections can double the descriptors for a moment, so their peak would be mostly chance.
    let mean_descriptors =
        |third: &[Sample]| third.iter().map(|sample| sample.descriptors).sum::<u64>() / third.len() as u64;
    check_growth("mean descriptors", thirds.map(mean_descriptors).collect());
}

fn check_growth(name: &str, thirds: Vec<u64>) {
    println!("{name} in each third: {thirds:?}");
    assert!(thirds[2] as f64 <= thirds[1] as f64 * GROWTH_ALLOWED, "{name} grew");
}
