//! The store in PostgreSQL.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};
use tokio::sync::OnceCell;

use super::sql::{Engine, Rows, Statement, failed, schema};
use crate::lease::{StoreFuture, within};
use crate::{StoreError, StoreErrorKind};

const FORMATS: [&str; 1] = [include_str!("1.sql")];
const MAX_CONNECTIONS: u32 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Postgres {
    options: PgConnectOptions,
    create: bool,
    pool: OnceCell<PgPool>,
}

impl Postgres {
    pub(super) fn new(url: &str, create: bool) -> Result<Self, StoreError> {
        // sqlx would log it, as it does any parameter that it does not know.
        if url.contains("sslpassword=") {
            return Err(StoreError::new(
                StoreErrorKind::BadUrl,
                "sslpassword is not supported; use an unencrypted key",
            ));
        }
        let options: PgConnectOptions = url.parse().map_err(|error| StoreError::new(StoreErrorKind::BadUrl, error))?;
        Ok(Self { options: options.disable_statement_logging(), create, pool: OnceCell::new() })
    }

    async fn connect(&self) -> Result<PgPool, StoreError> {
        // Not from the pool, which would hide a refused connection behind a timeout.
        let mut connection = within(CONNECT_TIMEOUT, self.options.connect()).await?.map_err(failed)?;
        let exists = sqlx::query_scalar("SELECT to_regclass('seawall_letters') IS NOT NULL");
        let exists: bool = exists.fetch_one(&mut connection).await.map_err(failed)?;
        if !self.create && !exists {
            return Err(schema::no_store(format_args!(
                "the database {:?}",
                self.options.get_database().unwrap_or_default()
            )));
        }
        // The migrator needs the right to make tables even when it has none to make.
        let format = sqlx::query_scalar::<_, Option<i64>>("SELECT max(version) FROM seawall_migrations");
        if !exists || format.fetch_one(&mut connection).await.map_err(failed)? != Some(FORMATS.len() as i64) {
            schema::migrate(&mut connection, &FORMATS).await?;
        }
        connection.close().await.map_err(failed)?;
        let pool = PgPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(CONNECT_TIMEOUT);
        Ok(pool.connect_lazy_with(self.options.clone()))
    }

    async fn pool(&self) -> Result<&PgPool, StoreError> {
        self.pool.get_or_try_init(|| self.connect()).await
    }
}

impl Engine for Postgres {
    const NOW: &str = "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)";

    fn ready(&self) -> StoreFuture<'_, ()> {
        Box::pin(async { self.pool().await.map(drop) })
    }

    fn read(&self, statement: Statement) -> StoreFuture<'_, Rows> {
        Box::pin(async move {
            let rows = statement.query().fetch_all(self.pool().await?).await.map_err(failed)?;
            Ok(rows.into_iter().map(|row| Box::new(row) as _).collect())
        })
    }

    /// PostgreSQL groups commits by itself.
    fn write(&self, statement: Statement) -> StoreFuture<'_, Rows> {
        self.read(statement)
    }
}
