//! The formats of the tables.
//!
//! A migration that has been released never changes, not even in its comments: its checksum is in users' stores.
//!
//! Two tables list the migrations that a store has had. A release refuses a store if the first names one that it does
//! not know. The second is for those that earlier releases can work beside, so it keeps no release out.

use sqlx::SqlStr;
use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};

use crate::{StoreError, StoreErrorKind};

/// Neither is sqlx's usual table, which the application's own migrations may be in.
const REQUIRED: &str = "seawall_migrations";
const COMPATIBLE: &str = "seawall_compatible_migrations";
const LATEST_FORMAT: i64 = 2;

/// Returns a row if there is nothing to migrate, and nothing to refuse.
#[cfg(any(feature = "postgres", feature = "postgres-ring"))]
pub(in crate::store) const IS_UP_TO_DATE: &str = "SELECT 1 FROM seawall_compatible_migrations
    WHERE version = 2 AND (SELECT max(version) FROM seawall_migrations) = 1";

/// The script of each format, for one database.
pub(in crate::store) struct Scripts {
    pub(in crate::store) format_1: &'static str,
    pub(in crate::store) format_2: &'static str,
}

/// Brings the tables up to date. The caller holds a transaction and a lock, so a process that is killed changes nothing.
pub(in crate::store) async fn migrate(connection: &mut impl Migrate, scripts: &Scripts) -> Result<(), StoreError> {
    apply(connection, REQUIRED, 1, scripts.format_1).await?;
    apply(connection, COMPATIBLE, 2, scripts.format_2).await
}

async fn apply(
    connection: &mut impl Migrate,
    table: &'static str,
    format: i64,
    script: &'static str,
) -> Result<(), StoreError> {
    let description = format!("format {format}").into();
    let migration = Migration::new(format, description, MigrationType::Simple, SqlStr::from_static(script), false);
    let mut migrator = Migrator::with_migrations(vec![migration]);
    migrator.dangerous_set_table_name(table);
    migrator.set_ignore_missing(table == COMPATIBLE);
    // sqlx's own lock belongs to a session, which a pooler does not keep for us.
    migrator.set_locking(false);
    // `run` would do, if rustc could prove its future `Send`.
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(found) => StoreError::new(
            StoreErrorKind::NewerSchema,
            format!(
                "the store has format {found}, and this seawall knows formats up to {LATEST_FORMAT}; upgrade seawall"
            ),
        ),
        error => StoreError::new(
            StoreErrorKind::Unavailable,
            format!(
                "the store could not be brought to format {LATEST_FORMAT}, which its tables' owner must do: {error}"
            ),
        ),
    })
}

pub(in crate::store) fn no_store(place: impl std::fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::BadUrl, format!("there is no seawall store in {place}"))
}
