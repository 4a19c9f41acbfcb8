//! Where Redis is, and how to reach it.

use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisResult};
use tokio::task::JoinSet;

#[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
use super::tls::TlsEndpoint;
use crate::ConfigError;

/// The schemes that ask for TLS, each with its plain counterpart.
const TLS_SCHEMES: [(&str, &str); 2] = [("rediss", "redis"), ("valkeys", "valkey")];
const FEATURE_ADVICE: &str = "needs seawall's feature `redis-tls` or `redis-tls-ring`; turn one on in Cargo.toml";
const FRAGMENT_ADVICE: &str =
    "has a `#`; write it as %23 in a password, and trust a private certificate with SSL_CERT_FILE";

pub(super) enum Endpoint {
    /// The `redis` crate connects. It can do TLS too, if the program has turned on that crate's own feature for it.
    Direct(Client),
    #[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
    Tls(TlsEndpoint),
}

/// One connection for commands, and one to subscribe on.
pub(super) struct Sockets {
    pub(super) commands: MultiplexedConnection,
    pub(super) subscription: PubSub,
    /// What drives `commands`, where the `redis` crate does not. Dropping it closes the socket, even if Redis is stalled.
    pub(super) tasks: JoinSet<()>,
}

impl Endpoint {
    /// It does no I/O.
    pub(super) fn parse(url: &str) -> Result<Self, ConfigError> {
        let Some(plain_url) = without_tls(url) else { return client(url).map(Self::Direct) };
        // A fragment is an option for the `redis` crate's own TLS.
        let has_fragment = url.contains('#');
        // A mistake in the URL is reported first, so that it is not blamed on a missing feature.
        match client(&plain_url)? {
            #[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
            plain if !has_fragment => TlsEndpoint::new(plain.get_connection_info()).map(Self::Tls),
            _ => {
                let advice = if has_fragment { FRAGMENT_ADVICE } else { FEATURE_ADVICE };
                client(url).map(Self::Direct).map_err(|_| ConfigError::at("url", advice))
            }
        }
    }

    pub(super) fn database(&self) -> i64 {
        match self {
            Self::Direct(client) => client.get_connection_info().redis_settings().db(),
            #[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
            Self::Tls(endpoint) => endpoint.database(),
        }
    }

    pub(super) async fn connect(&self, config: AsyncConnectionConfig) -> RedisResult<Sockets> {
        match self {
            Self::Direct(client) => {
                let commands = client.get_multiplexed_async_connection_with_config(&config).await?;
                let subscription = client.get_async_pubsub().await?;
                Ok(Sockets { commands, subscription, tasks: JoinSet::new() })
            }
            #[cfg(any(feature = "redis-tls", feature = "redis-tls-ring"))]
            Self::Tls(endpoint) => endpoint.connect(config).await,
        }
    }
}

/// The same URL with a plain scheme, or `None` if it does not ask for TLS.
fn without_tls(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (_, plain) = TLS_SCHEMES.iter().find(|(tls, _)| scheme.eq_ignore_ascii_case(tls))?;
    Some(format!("{plain}://{rest}"))
}

fn client(url: &str) -> Result<Client, ConfigError> {
    // The end of a batch must not wait for the start to be acknowledged.
    let tcp = TcpSettings::default().set_nodelay(true);
    url.into_connection_info()
        .and_then(|info| Client::open(info.set_tcp_settings(tcp)))
        .map_err(|error| ConfigError::at("url", format!(r#"{error}; write it as in "redis://127.0.0.1:6379""#)))
}
