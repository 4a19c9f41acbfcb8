//! Connections to Redis over TLS.
//!
//! The `redis` crate leaves the choice of a crypto provider to rustls, which panics in a program that has none or two.
//! Installing a default one would change the rest of the program. So the handshake is made here, with a named provider.

use std::io;
use std::sync::Arc;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisResult};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::endpoint::Sockets;
use crate::ConfigError;

pub(super) struct TlsEndpoint {
    host: ServerName<'static>,
    port: u16,
    login: RedisConnectionInfo,
    /// Made when it is first needed, so that checking the settings reads no certificates.
    connector: OnceCell<TlsConnector>,
}

impl TlsEndpoint {
    pub(super) fn new(info: &ConnectionInfo) -> Result<Self, ConfigError> {
        let unusable = || ConfigError::at("url", "has no host name that a certificate could be issued to");
        let ConnectionAddr::Tcp(host, port) = info.addr() else { return Err(unusable()) };
        let host = ServerName::try_from(host.clone()).map_err(|_| unusable())?;
        Ok(Self { host, port: *port, login: info.redis_settings().clone(), connector: OnceCell::new() })
    }

    pub(super) fn database(&self) -> i64 {
        self.login.db()
    }

    pub(super) async fn connect(&self, config: AsyncConnectionConfig) -> RedisResult<Sockets> {
        let stream = self.handshake().await?;
        let (commands, driver) = MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(driver);
        let subscription = PubSub::new(&self.login, self.handshake().await?).await?;
        Ok(Sockets { commands, subscription, tasks })
    }

    async fn handshake(&self) -> io::Result<TlsStream<TcpStream>> {
        let connector = self.connector.get_or_try_init(|| async { tokio::task::spawn_blocking(connector).await? });
        let connector = connector.await?;
        let socket = TcpStream::connect((&*self.host.to_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        connector.connect(self.host.clone(), socket).await
    }
}

/// Trusts the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name. It reads files.
fn connector() -> io::Result<TlsConnector> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        let advice = "install the system's, or name a file of them in SSL_CERT_FILE";
        return Err(io::Error::other(format!("found no certificates to trust{cause}; {advice}")));
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// The program's default provider if it has installed one, or else the one that our feature brings.
fn provider() -> Arc<CryptoProvider> {
    #[cfg(feature = "redis-tls")]
    let ours = crypto::aws_lc_rs::default_provider;
    #[cfg(not(feature = "redis-tls"))]
    #[allow(deprecated, reason = "rustls prefers aws-lc-rs, but the program has chosen ring")]
    let ours = crypto::ring::default_provider;
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ours()))
}
