//! The columns of the table.

use seawall::ClientLayer;

use crate::model::{Peer, Sender};
use crate::reqwest_retry;
use crate::seatbelt_http::{self, Setup};

#[derive(Clone, Copy)]
pub enum Contender {
    NoLibrary,
    Seawall,
    ReqwestRetry,
    SeatbeltHttp,
    SeatbeltHttpTuned,
}

impl Contender {
    pub const ALL: [Self; 5] =
        [Self::NoLibrary, Self::Seawall, Self::ReqwestRetry, Self::SeatbeltHttp, Self::SeatbeltHttpTuned];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoLibrary => "no-library",
            Self::Seawall => "seawall",
            Self::ReqwestRetry => "reqwest-retry",
            Self::SeatbeltHttp => "seatbelt_http",
            Self::SeatbeltHttpTuned => "seatbelt_http-tuned",
        }
    }

    pub fn connect(self, peer: &Peer) -> Sender {
        match self {
            Self::NoLibrary => peer.client(None),
            Self::Seawall => peer.client(Some(&ClientLayer::default())),
            Self::ReqwestRetry => reqwest_retry::connect(peer),
            Self::SeatbeltHttp => seatbelt_http::connect(peer, Setup::Defaults),
            Self::SeatbeltHttpTuned => seatbelt_http::connect(peer, Setup::Tuned),
        }
    }
}
