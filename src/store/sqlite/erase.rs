//! Gets removed bytes out of the files. `secure_delete` zeroes them in new pages, which reach the file by the journal.

use sqlx::{AssertSqlSafe, SqliteConnection};

use super::BUSY_TIMEOUT;
use crate::store::sql::failed;
use crate::{StoreError, StoreErrorKind};

/// Moves the journal into the file, and empties it. It waits for no other connection, since writers would wait too.
pub(super) async fn clear_journal(connection: &mut SqliteConnection) -> Result<(), StoreError> {
    set_busy_timeout(connection, 0).await?;
    let is_busy = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&mut *connection).await;
    set_busy_timeout(connection, BUSY_TIMEOUT.as_millis()).await?;
    if is_busy.map_err(failed)? {
        let why = "the records are removed, but another connection keeps copies of them in the journal; purge again";
        return Err(StoreError::new(StoreErrorKind::Unavailable, why));
    }
    Ok(())
}

async fn set_busy_timeout(connection: &mut SqliteConnection, millis: u128) -> Result<(), StoreError> {
    let pragma = sqlx::raw_sql(AssertSqlSafe(format!("PRAGMA busy_timeout = {millis}")));
    pragma.execute(connection).await.map(drop).map_err(failed)
}

/// Writes the file anew, without what was removed before `secure_delete` was on. A file that holds tables of the
/// application's is left alone, since their row ids could change.
pub(super) async fn rebuild(connection: &mut SqliteConnection) -> Result<(), StoreError> {
    const FOREIGN_TABLE: &str =
        "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'seawall_*' AND name NOT GLOB 'sqlite_*'";

    if sqlx::query(FOREIGN_TABLE).fetch_optional(&mut *connection).await.map_err(failed)?.is_none() {
        sqlx::query("VACUUM").execute(&mut *connection).await.map_err(failed)?;
    }
    clear_journal(connection).await
}
