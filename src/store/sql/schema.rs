//! The versions of the tables.
//!
//! A migration that has been released never changes, not even in its comments: its checksum is in users' stores.

use sqlx::SqlStr;
use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};

use crate::{StoreError, StoreErrorKind};

/// Not sqlx's usual table, which the application's own migrations may be in.
const VERSIONS: &str = "seawall_migrations";

/// Brings the tables up to date. `scripts` are the formats, from 1. The caller holds a transaction and a lock.
pub(in crate::store) async fn migrate(
    connection: &mut impl Migrate,
    scripts: &[&'static str],
) -> Result<(), StoreError> {
    let migration = |(version, script): (i64, &&'static str)| {
        Migration::new(
            version,
            format!("format {version}").into(),
            MigrationType::Simple,
            SqlStr::from_static(script),
            false,
        )
    };
    let mut migrator = Migrator::with_migrations((1..).zip(scripts).map(migration).collect());
    migrator.dangerous_set_table_name(VERSIONS);
    // sqlx's own lock belongs to a session, which a pooler does not keep for us.
    migrator.set_locking(false);
    // `run` would do, if rustc could prove its future `Send`.
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(format) => {
            let known = scripts.len();
            let message =
                format!("the store has format {format}, and this seawall knows formats up to {known}; upgrade seawall");
            StoreError::new(StoreErrorKind::NewerSchema, message)
        }
        error => StoreError::new(StoreErrorKind::Unavailable, error),
    })
}

pub(in crate::store) fn no_store(place: impl std::fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::BadUrl, format!("there is no seawall store in {place}"))
}
