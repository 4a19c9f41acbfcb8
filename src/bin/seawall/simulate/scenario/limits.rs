//! The checks that compare one key of a scenario with another.

use super::{Fault, Scenario};

/// Calls a second. Each call in flight is a task, so this bounds memory.
pub const MAX_RATE: u32 = 20_000;
const MAX_CALLS: f64 = 2_000_000.0;
const MAX_FAULTS: usize = 100;

/// The dotted path of a key, and what is wrong with it.
pub type Mistake = (String, String);

pub fn check(scenario: &Scenario) -> Result<(), Mistake> {
    if scenario.faults.len() > MAX_FAULTS {
        return Err((format!("fault[{MAX_FAULTS}]"), format!("a scenario may have at most {MAX_FAULTS} faults")));
    }
    for (index, fault) in scenario.faults.iter().enumerate() {
        check_fault(scenario, fault, &scenario.faults[..index])
            .map_err(|(key, message)| (format!("fault[{index}]{key}"), message))?;
    }
    let surplus =
        |fault| (scenario.rate_under(Some(fault)) - scenario.rate.0) * scenario.length_of(fault).as_secs_f64();
    let calls = scenario.rate.0 * scenario.duration.0.as_secs_f64() + scenario.faults.iter().map(surplus).sum::<f64>();
    if calls > MAX_CALLS {
        let message = format!("makes {calls:.0} calls, and the limit is {MAX_CALLS}; shorten it, or lower the rate");
        return Err(("duration".into(), message));
    }
    if calls < 1.0 {
        return Err(("duration".into(), "is over before the first call; lengthen it, or raise the rate".into()));
    }
    Ok(())
}

fn check_fault(scenario: &Scenario, fault: &Fault, earlier: &[Fault]) -> Result<(), (&'static str, String)> {
    let Fault { from, until, errors, status, slowdown, outage, quota, quota_window, surge } = fault;
    let duration = humantime::format_duration(scenario.duration.0);
    let overlaps = |other: &Fault| other.from.0 < fault.end() && from.0 < other.end();
    Err(if from.0 >= scenario.duration.0 {
        (".from", format!("is not before the end of the run ({duration}); lower it, or raise duration"))
    } else if until.is_some_and(|until| until.0 > scenario.duration.0) {
        (".until", format!("is after the end of the run ({duration}); lower it, or raise duration"))
    } else if fault.end() <= from.0 {
        (".until", "is not after `from`; both count from the start of the run".into())
    } else if status.is_some() && errors.is_none() {
        (".status", r#"needs a share of requests to apply to, such as errors = "10%""#.into())
    } else if quota_window.is_some() && quota.is_none() {
        (".quota_window", "needs the requests that each window allows, such as quota = 100".into())
    } else if errors.is_none() && slowdown.is_none() && outage.is_none() && quota.is_none() && surge.is_none() {
        ("", "does nothing; give it `errors`, `slowdown`, `outage`, `quota` or `surge`".into())
    } else if earlier.iter().any(overlaps) {
        (".from", "overlaps an earlier fault; one fault can have several effects, so write them together".into())
    } else if scenario.rate_under(Some(fault)) > f64::from(MAX_RATE) {
        (".surge", format!("takes the rate above the limit of {MAX_RATE} calls a second; lower it"))
    } else {
        return Ok(());
    })
}
