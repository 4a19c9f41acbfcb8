//! Books a hotel and a flight together by try, confirm and cancel, while the booking process is killed again and again.
//!
//! `agent.rs` is the pattern, and `service.rs` is what it needs of a service. This file kills agents at random moments,
//! and then checks that every booking is confirmed at both services or cancelled at both.
//!
//! ```sh
//! cargo run --example booking --features axum,reqwest,sqlite -- [KILLS] [STORE_URL]
//! ```

mod agent;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;

use seawall::BoxError;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use self::service::{Reservation, Service};

/// After this many kills, and at the end, an agent is left to finish what the others began. Only such an agent lives long
/// enough to see a try overtaken by its cancel, or a swap come too late.
const KILLS_IN_A_ROW: u64 = 25;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [role, store, hotel, airline, first_id] = &arguments[..]
        && role == "agent"
    {
        return agent::run(store, [hotel.clone(), airline.clone()], first_id.parse()?).await;
    }
    let kills = arguments.first().map_or(Ok(20), |kills| kills.parse()).map_err(|_| "KILLS must be a number")?;
    let folder = tempfile::tempdir()?;
    let store = arguments.get(1).cloned().unwrap_or(format!("sqlite://{}/bookings.db", folder.path().display()));
    let (hotel, hotel_url) = Service::start(false).await?;
    let (airline, airline_url) = Service::start(true).await?;

    let mut told = BTreeMap::new();
    let mut first_id = 0;
    let mut run = async |is_doomed| {
        first_id += agent::BOOKINGS;
        run_agent(&[&store, &hotel_url, &airline_url, &first_id.to_string()], is_doomed).await
    };
    for kill in 1..=kills {
        told.extend(run(true).await?);
        if kill % KILLS_IN_A_ROW == 0 && kill < kills {
            told.extend(run(false).await?);
        }
    }
    told.extend(run(false).await?);
    check(&hotel, &airline, &told, kills)
}

/// Runs an agent, and kills it if it `is_doomed`. Returns the last thing that it said of each booking.
async fn run_agent(arguments: &[&str], is_doomed: bool) -> Result<BTreeMap<u64, String>, BoxError> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut agent = command.arg("agent").args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(agent.stdout.take().ok_or("no pipe")?).lines();
    let mut said = Vec::new();
    if is_doomed {
        // The moment goes by its progress as well as by the clock, so that it falls in every step on any machine.
        for _ in 0..fastrand::u64(..2 * agent::BOOKINGS - 2) {
            said.push(lines.next_line().await?.ok_or("an agent failed")?);
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..30))).await;
        agent.kill().await?;
    } else if !agent.wait().await?.success() {
        return Err("an agent that was left to finish failed".into());
    }
    while let Some(line) = lines.next_line().await? {
        said.push(line);
    }
    let mut told = BTreeMap::new();
    for line in said {
        let (id, outcome) = line.split_once(' ').ok_or("a line with no outcome")?;
        told.insert(id.parse()?, outcome.to_owned());
    }
    Ok(told)
}

fn check(hotel: &Service, airline: &Service, told: &BTreeMap<u64, String>, kills: u64) -> Result<(), BoxError> {
    let hotel = hotel.ledger.lock().unwrap();
    let airline = airline.ledger.lock().unwrap();
    let ids = BTreeSet::from_iter(hotel.reservations.keys().chain(airline.reservations.keys()).chain(told.keys()));
    let mut confirmed = 0;
    for id in &ids {
        let was_booked = told.get(id).filter(|outcome| *outcome != "begun").map(|outcome| outcome == "booked");
        match (hotel.reservations.get(id), airline.reservations.get(id), was_booked) {
            (Some(Reservation::Confirmed), Some(Reservation::Confirmed), None | Some(true)) => confirmed += 1,
            (Some(Reservation::Cancelled), Some(Reservation::Cancelled), None | Some(false)) => {}
            states => return Err(format!("booking {id} ended as {states:?}").into()),
        }
    }
    if hotel.conflicts + airline.conflicts > 0 {
        return Err("a service got both a confirm and a cancel for one booking".into());
    }
    let late_swaps = told.values().filter(|outcome| outcome.contains("too late")).count();
    println!(
        "{kills} kills: {confirmed} bookings confirmed at both services, {} cancelled at both, none mixed",
        ids.len() - confirmed
    );
    println!(
        "{} tries came after their cancel, and {late_swaps} swaps came too late",
        hotel.late_tries + airline.late_tries
    );
    Ok(())
}
