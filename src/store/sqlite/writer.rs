//! The one connection that writes. Jobs that arrive while it syncs share the next commit.

use std::time::Duration;

use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::erase;
use crate::StoreError;
use crate::lease::stopped;
use crate::store::sql::{Fetch, Returned, Rows, Statement, Steps, failed, run_steps};

const MAX_GROUP: usize = 256;
/// The journal is cleared after this long without a write. While writes go on, SQLite overwrites it by itself.
const IDLE_TIME: Duration = Duration::from_secs(1);

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Order {
    Write(Job),
    ClearJournal(Reply<()>),
}

enum Job {
    Statement(Statement, Reply<Rows>),
    Transaction(Steps, Reply<Vec<Returned>>),
}

/// Answers a job, once it is known whether its group was committed.
type Answer = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

pub(super) struct Writer(mpsc::Sender<Order>);

impl Writer {
    pub(super) fn start(connection: SqliteConnection) -> Self {
        let (orders, queue) = mpsc::channel(MAX_GROUP);
        tokio::spawn(serve(connection, queue));
        Self(orders)
    }

    pub(super) async fn write(&self, statement: Statement) -> Result<Rows, StoreError> {
        self.ask(|reply| Order::Write(Job::Statement(statement, reply))).await
    }

    pub(super) async fn transact(&self, steps: Steps) -> Result<Vec<Returned>, StoreError> {
        self.ask(|reply| Order::Write(Job::Transaction(steps, reply))).await
    }

    pub(super) async fn clear_journal(&self) -> Result<(), StoreError> {
        self.ask(Order::ClearJournal).await
    }

    async fn ask<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(order(reply)).await.map_err(stopped)?;
        answer.await.map_err(stopped)?
    }
}

impl Job {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Statement(_, reply) => reply.is_closed(),
            Self::Transaction(_, reply) => reply.is_closed(),
        }
    }

    fn fail(self, error: StoreError) {
        match self {
            Self::Statement(_, reply) => _ = reply.send(Err(error)),
            Self::Transaction(_, reply) => _ = reply.send(Err(error)),
        }
    }
}

async fn serve(mut connection: SqliteConnection, mut queue: mpsc::Receiver<Order>) {
    let mut orders = Vec::new();
    let mut is_journal_clear = true;
    loop {
        let receiving = queue.recv_many(&mut orders, MAX_GROUP);
        let received = if is_journal_clear { Ok(receiving.await) } else { timeout(IDLE_TIME, receiving).await };
        match received {
            Ok(0) => break,
            Ok(_) => {
                obey(&mut connection, std::mem::take(&mut orders)).await;
                is_journal_clear = false;
            }
            Err(_) => is_journal_clear = erase::clear_journal(&mut connection).await.is_ok(),
        }
    }
    // Closing moves the journal into the file.
    _ = connection.close().await;
}

async fn obey(connection: &mut SqliteConnection, orders: Vec<Order>) {
    let mut group = Vec::new();
    let mut clearings = Vec::new();
    for order in orders {
        match order {
            Order::Write(job) if job.is_abandoned() => {}
            Order::Write(job) => group.push(job),
            Order::ClearJournal(reply) => clearings.push(reply),
        }
    }
    if let [Job::Statement(..)] = &group[..]
        && let Some(Job::Statement(statement, reply)) = group.pop()
    {
        _ = reply.send(connection.fetch_rows(&statement).await);
    } else if !group.is_empty() {
        commit_group(connection, group).await;
    }
    for reply in clearings {
        _ = reply.send(erase::clear_journal(connection).await);
    }
}

async fn commit_group(connection: &mut SqliteConnection, group: Vec<Job>) {
    let mut jobs = group.into_iter();
    let mut answers = Vec::new();
    let committed = async {
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(failed)?;
        for job in jobs.by_ref() {
            run(&mut transaction, job, &mut answers).await?;
        }
        transaction.commit().await.map_err(failed)
    };
    let committed = committed.await;
    for answer in answers {
        answer(committed.clone());
    }
    if let Err(error) = committed {
        jobs.for_each(|job| job.fail(error.clone()));
    }
}

/// An `Err` is the database's own failure, and fails the whole group. No lone statement fails for its content.
async fn run(connection: &mut SqliteConnection, job: Job, answers: &mut Vec<Answer>) -> Result<(), StoreError> {
    match job {
        Job::Statement(statement, reply) => {
            let rows = connection.fetch_rows(&statement).await;
            let failure = rows.as_ref().err().cloned();
            answers.push(answer(reply, rows));
            failure.map_or(Ok(()), Err)
        }
        Job::Transaction(steps, reply) => {
            // A savepoint, so that it can be undone alone.
            let mut savepoint = match connection.begin().await.map_err(failed) {
                Ok(savepoint) => savepoint,
                Err(error) => {
                    answers.push(answer(reply, Err(error.clone())));
                    return Err(error);
                }
            };
            let returned = run_steps(&mut *savepoint, steps).await;
            let ended = if returned.is_ok() { savepoint.commit().await } else { savepoint.rollback().await };
            answers.push(answer(reply, returned));
            ended.map_err(failed)
        }
    }
}

fn answer<T: Send + 'static>(reply: Reply<T>, result: Result<T, StoreError>) -> Answer {
    Box::new(move |committed| _ = reply.send(result.and_then(|value| committed.map(|()| value))))
}
