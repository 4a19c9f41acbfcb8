//! A row from either database.

use std::time::{Duration, SystemTime};

use sqlx::{ColumnIndex, Decode, Type};

use super::failed;
use crate::StoreError;

pub(in crate::store) trait Row: Send + Sync {
    fn integer(&self, column: &str) -> Result<Option<i64>, StoreError>;

    fn text(&self, column: &str) -> Result<Option<String>, StoreError>;

    fn bytes(&self, column: &str) -> Result<Option<Vec<u8>>, StoreError>;
}

impl<R: sqlx::Row> Row for R
where
    for<'c> &'c str: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> String: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> Vec<u8>: Decode<'r, R::Database> + Type<R::Database>,
{
    fn integer(&self, column: &str) -> Result<Option<i64>, StoreError> {
        self.try_get(column).map_err(failed)
    }

    fn text(&self, column: &str) -> Result<Option<String>, StoreError> {
        self.try_get(column).map_err(failed)
    }

    fn bytes(&self, column: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.try_get(column).map_err(failed)
    }
}

impl dyn Row {
    pub(super) fn count(&self, column: &str) -> Result<u64, StoreError> {
        Ok(self.integer(column)?.unwrap_or(0).max(0) as u64)
    }

    pub(super) fn flag(&self, column: &str) -> Result<bool, StoreError> {
        Ok(self.count(column)? != 0)
    }

    pub(super) fn span(&self, column: &str) -> Result<Duration, StoreError> {
        self.count(column).map(Duration::from_millis)
    }

    pub(super) fn optional_span(&self, column: &str) -> Result<Option<Duration>, StoreError> {
        self.integer(column)?.map(|_| self.span(column)).transpose()
    }

    pub(super) fn time(&self, column: &str) -> Result<SystemTime, StoreError> {
        self.count(column).map(time)
    }
}

pub(super) fn time(unix_millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(unix_millis)).unwrap_or(SystemTime::UNIX_EPOCH)
}
