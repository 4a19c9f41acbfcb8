//! A service that reserves by try, confirm and cancel. The hotel and the airline are both one of these.
//!
//! Each call can arrive twice, and a cancel can arrive before its try. Some bookings are made slow or fail on purpose.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::put;
use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reservation {
    Held,
    Confirmed,
    Cancelled,
}

#[derive(Default)]
pub struct Ledger {
    pub reservations: BTreeMap<u64, Reservation>,
    /// The tries that were refused because their cancel had come first.
    pub late_tries: u32,
    /// A confirm for what was cancelled or never held, or a cancel for what was confirmed. There must be none.
    pub conflicts: u32,
}

#[derive(Clone)]
pub struct Service {
    pub ledger: Arc<Mutex<Ledger>>,
    /// Whether this is the service that delays some tries.
    is_slow: bool,
}

impl Service {
    /// Serves on loopback, and returns the service with its URL.
    pub async fn start(is_slow: bool) -> std::io::Result<(Self, String)> {
        let service = Self { ledger: Arc::default(), is_slow };
        let app = Router::new().route("/bookings/{id}/{step}", put(handle)).with_state(service.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok((service, url))
    }

    fn apply(&self, id: u64, step: &str) -> StatusCode {
        let mut ledger = self.ledger.lock().unwrap();
        let next = match (step, ledger.reservations.get(&id)) {
            ("try", None | Some(Reservation::Held)) => Reservation::Held,
            ("try", Some(Reservation::Confirmed)) => Reservation::Confirmed,
            ("try", Some(Reservation::Cancelled)) => {
                ledger.late_tries += 1;
                return StatusCode::CONFLICT;
            }
            ("confirm", Some(Reservation::Held | Reservation::Confirmed)) => Reservation::Confirmed,
            // A cancel for an unknown booking is remembered, so that its try is refused if it still comes.
            ("cancel", None | Some(Reservation::Held | Reservation::Cancelled)) => Reservation::Cancelled,
            _ => {
                ledger.conflicts += 1;
                return StatusCode::CONFLICT;
            }
        };
        ledger.reservations.insert(id, next);
        StatusCode::OK
    }

    async fn wait_for_cancel(&self, id: u64) {
        while self.ledger.lock().unwrap().reservations.get(&id) != Some(&Reservation::Cancelled) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

async fn handle(State(service): State<Service>, Path((id, step)): Path<(u64, String)>) -> StatusCode {
    let delays = service.is_slow && step == "try";
    if delays && id % 10 == 3 {
        // This try is overtaken by its cancel.
        service.wait_for_cancel(id).await;
    }
    let status = service.apply(id, &step);
    if delays && id % 10 == 7 {
        // This try succeeds, and its answer is so slow that the swap comes too late.
        service.wait_for_cancel(id).await;
    }
    // One answer in ten to a confirm or a cancel is lost, so that it is sent again.
    if step != "try" && fastrand::u8(..10) == 0 { StatusCode::BAD_GATEWAY } else { status }
}
