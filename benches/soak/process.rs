//! This process's memory and descriptors.

use std::fs;

use seawall::BoxError;

/// The most that the peak of the last third may exceed that of the middle third. The first is the warm-up.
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
    let check = |name: &str, read: fn(&Sample) -> u64| {
        let peaks: Vec<_> =
            samples.chunks(samples.len().div_ceil(3)).flat_map(|third| third.iter().map(read).max()).collect();
        println!("{name}, peak of each third: {peaks:?}");
        assert!(peaks[2] as f64 <= peaks[1] as f64 * GROWTH_ALLOWED, "{name} grew");
    };
    check("resident KiB", |sample| sample.resident_kib);
    check("descriptors", |sample| sample.descriptors);
}
