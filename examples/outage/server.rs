//! An axum server on loopback that misbehaves on cue.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use seawall::ServerLayer;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use crate::Caller;
use crate::tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Healthy,
    Flaky,
    Throttled,
    Down,
    Recovered,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::Healthy, Self::Flaky, Self::Throttled, Self::Down, Self::Recovered];

    pub fn seconds(self) -> u32 {
        match self {
            Self::Healthy => 2,
            Self::Flaky | Self::Throttled | Self::Recovered => 4,
            Self::Down => 6,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Healthy | Self::Recovered => "every request succeeds",
            Self::Flaky => "one request in ten gets 500",
            Self::Throttled => "for two seconds, every request gets 429 with Retry-After",
            Self::Down => "every request gets 503",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Server {
    address: std::net::SocketAddr,
    phase: Arc<Mutex<(Phase, Instant)>>,
}

impl Server {
    pub async fn start(tally: Tally) -> io::Result<Self> {
        let phase = Arc::new(Mutex::new((Phase::Healthy, Instant::now())));
        let current = Arc::clone(&phase);
        // The path says which row of the table a request belongs to.
        let handler = async move |Path((row, protected)): Path<(usize, bool)>| {
            let caller = if protected { Caller::Seawall } else { Caller::Bare };
            tally.update((Phase::ALL[row], caller), |counts| counts.reached_server += 1);
            let (phase, since) = *current.lock().unwrap();
            answer(phase, since.elapsed()).await
        };
        let app = Router::new().route("/{row}/{protected}", get(handler)).route_layer(ServerLayer::default());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(Self { address, phase })
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock().unwrap() = (phase, Instant::now());
    }

    pub fn url(&self, phase: Phase, caller: Caller) -> String {
        format!("http://{}/{}/{}", self.address, phase as usize, caller == Caller::Seawall)
    }
}

async fn answer(phase: Phase, elapsed: Duration) -> Response {
    sleep(Duration::from_millis(3)).await;
    match phase {
        Phase::Flaky if fastrand::u8(..10) == 0 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Phase::Throttled if elapsed.as_secs() < 2 => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", 2 - elapsed.as_secs())]).into_response()
        }
        Phase::Down => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => "hello".into_response(),
    }
}
