//! The one connection that writes. Statements that arrive while it syncs share the next commit.

use sqlx::sqlite::SqliteRow;
use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use crate::StoreError;
use crate::lease::stopped;
use crate::store::sql::{Statement, failed};

const MAX_BATCH: usize = 256;

type Outcome = Result<Vec<SqliteRow>, StoreError>;
type Job = (Statement, oneshot::Sender<Outcome>);

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub(super) fn start(connection: SqliteConnection) -> Self {
        let (jobs, queue) = mpsc::channel(MAX_BATCH);
        tokio::spawn(serve(connection, queue));
        Self(jobs)
    }

    pub(super) async fn write(&self, statement: Statement) -> Outcome {
        let (tell, told) = oneshot::channel();
        self.0.send((statement, tell)).await.map_err(stopped)?;
        told.await.map_err(stopped)?
    }
}

async fn serve(mut connection: SqliteConnection, mut queue: mpsc::Receiver<Job>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        batch.retain(|(_, tell)| !tell.is_closed());
        match commit(&mut connection, &batch).await {
            Ok(outcomes) => batch.drain(..).zip(outcomes).for_each(|((_, tell), outcome)| drop(tell.send(outcome))),
            Err(error) => batch.drain(..).for_each(|(_, tell)| drop(tell.send(Err(error.clone())))),
        }
    }
    // Closing moves the journal into the file.
    drop(connection.close().await);
}

/// No statement of ours fails for its own content, so one failure is the database's and fails them all.
async fn commit(connection: &mut SqliteConnection, batch: &[Job]) -> Result<Vec<Outcome>, StoreError> {
    if let [(only, _)] = batch {
        return Ok(vec![only.query().fetch_all(connection).await.map_err(failed)]);
    }
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(failed)?;
    let mut outcomes = Vec::with_capacity(batch.len());
    for (statement, _) in batch {
        outcomes.push(Ok(statement.query().fetch_all(&mut *transaction).await.map_err(failed)?));
    }
    transaction.commit().await.map_err(failed).map(|()| outcomes)
}
