//! Several statements that commit together or not at all.

use super::{Row, Rows, Statement};
use crate::StoreError;
use crate::lease::StoreFuture;

/// Made one at a time, so that an import need not fit in memory. An `Err` undoes the transaction.
pub(in crate::store) type Steps = Box<dyn Iterator<Item = Result<Step, StoreError>> + Send>;

pub(in crate::store) struct Step {
    statement: Statement,
    /// What undoes the transaction if the statement returns no row.
    if_no_row: Option<StoreError>,
}

/// What one step returned.
pub(in crate::store) struct Returned {
    pub(super) count: u64,
    pub(super) first: Option<Box<dyn Row>>,
}

impl Step {
    pub(super) fn new(statement: Statement) -> Self {
        Self { statement, if_no_row: None }
    }

    pub(super) fn or_fail(self, error: StoreError) -> Self {
        Self { if_no_row: Some(error), ..self }
    }
}

/// A connection to either database.
pub(in crate::store) trait Fetch: Send {
    fn fetch_rows<'a>(&'a mut self, statement: &'a Statement) -> StoreFuture<'a, Rows>;
}

/// Runs `steps` in a transaction that the caller has begun, and must roll back after an `Err`.
pub(in crate::store) async fn run_steps(connection: &mut dyn Fetch, steps: Steps) -> Result<Vec<Returned>, StoreError> {
    let mut returned = Vec::new();
    for step in steps {
        let step = step?;
        let rows = connection.fetch_rows(&step.statement).await?;
        if let Some(error) = step.if_no_row.filter(|_| rows.is_empty()) {
            return Err(error);
        }
        returned.push(Returned { count: rows.len() as u64, first: rows.into_iter().next() });
    }
    Ok(returned)
}
