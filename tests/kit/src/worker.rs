//! An inbox worker that runs the very statements of the manual.

use itertools::Itertools;

use crate::database::Connection;
use crate::{Flavor, Rig, sql_blocks};

pub struct Worker {
    pub connection: Connection,
    pub take: String,
    /// Only where no routine does that.
    park: Option<String>,
    finish: String,
    /// MySQL's statements of release 0.2.0: one finds the next row of the key, and one wakes it.
    wake_by_id: Option<[String; 2]>,
    fail: String,
}

/// What a take gives of a row.
pub struct Taken {
    pub id: String,
    queue: String,
    key: Option<String>,
    pub content: String,
    is_held: bool,
}

impl Taken {
    fn fill(&self, statement: &str) -> String {
        let key = self.key.as_ref().map_or("NULL".to_owned(), |it| format!("'{it}'"));
        let statement = statement.replace(":id", &self.id).replace(":error", "'it failed'");
        statement.replace(":queue", &format!("'{}'", self.queue)).replace(":key", &key)
    }
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    Idle,
    Parked,
    /// With the row's content.
    Finished(String),
    Failed(String),
}

impl Worker {
    pub async fn new(rig: &Rig) -> Self {
        let page = include_str!("../../../docs/inbox-workers.md")
            .replace("rabbitmq_receive_record", &rig.name);
        let [functions, procedures, take, park, finish, fail] = sql_blocks(&page);
        let connection = connect(rig).await;
        if rig.flavor == Flavor::Sqlite {
            return Self { connection, take, park: Some(park), finish, wake_by_id: None, fail };
        }
        let calls = if rig.flavor == Flavor::Postgres { functions } else { procedures };
        let calls = calls.lines().map(|call| call.trim_end_matches(';').to_owned());
        let [take, finish, fail] = calls.collect_array().unwrap();
        let take = take.replace(":queue", "NULL");
        Self { connection, take, park: None, finish, wake_by_id: None, fail }
    }

    /// As the manual of release 0.2.0 had it, on a server.
    pub async fn released(rig: &Rig) -> Self {
        let script = include_str!("../../releases/2/worker.sql")
            .replace("rabbitmq_receive_record", &rig.name);
        let statements = script.split_terminator(";\n").map(str::to_owned);
        let [postgres_take, mysql_take, park, mark, wake_at_once, find, wake, fail] =
            statements.collect_array().unwrap();
        let (take, finish, wake_by_id) = match rig.flavor {
            Flavor::Postgres => (postgres_take, format!("{mark};{wake_at_once}"), None),
            _ => (mysql_take, mark, Some([find, wake])),
        };
        Self { connection: connect(rig).await, take, park: Some(park), finish, wake_by_id, fail }
    }

    /// Tries a row again at once, and gives up at its second failure. The page shows how.
    pub fn impatient(mut self, rig: &Rig) -> Self {
        self.fail += &rig.fill(
            "; UPDATE {t} SET next_attempt_at = NULL, dead_at = CASE WHEN attempts >= 2 THEN CURRENT_TIMESTAMP END WHERE id = :id",
        );
        self
    }

    /// One round of the loop. `work` gives the statement for a row's content, which may fail.
    pub async fn turn(&mut self, work: impl FnOnce(&str) -> String) -> Turn {
        let turn = self.try_turn(work).await;
        self.after_a_deadlock(turn).await
    }

    /// Rolls back and goes on, as the page says. Any other error fails the test.
    pub async fn after_a_deadlock(&mut self, turn: sqlx::Result<Turn>) -> Turn {
        match turn {
            Ok(turn) => turn,
            Err(error) => {
                assert!(error.to_string().to_lowercase().contains("deadlock"), "{error}");
                self.connection.run("ROLLBACK").await;
                Turn::Idle
            }
        }
    }

    async fn try_turn(&mut self, work: impl FnOnce(&str) -> String) -> sqlx::Result<Turn> {
        let is_sqlite = matches!(self.connection, Connection::Sqlite(_));
        let begin = if is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.connection.try_run(begin).await?;
        let Some(row) = self.take().await? else { return self.commit(Turn::Idle).await };
        if let Some(park) = self.park.as_ref().filter(|_| row.is_held) {
            self.connection.try_run(&row.fill(park)).await?;
            return self.commit(Turn::Parked).await;
        }
        let work = format!("SAVEPOINT before_work; {}", work(&row.content));
        let result = match self.connection.try_run(&work).await {
            Ok(_) => self.finish(&row).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(()) => match self.commit(Turn::Finished(row.content.clone())).await {
                Err(_) if is_sqlite => {}
                turn => return turn,
            },
            Err(error) if error.to_string().to_lowercase().contains("deadlock") => {
                return Err(error);
            }
            Err(_) => {}
        }
        let fail = format!("ROLLBACK TO SAVEPOINT before_work; {}", self.fail);
        self.connection.try_run(&row.fill(&fail)).await?;
        self.commit(Turn::Failed(row.content)).await
    }

    async fn commit(&mut self, turn: Turn) -> sqlx::Result<Turn> {
        self.connection.try_run("COMMIT").await.map(|_| turn)
    }

    pub async fn take(&mut self) -> sqlx::Result<Option<Taken>> {
        let Some(row) = self.connection.try_run(&self.take).await?.pop() else { return Ok(None) };
        let ([id, queue, key, content], is_held) = match &row[..] {
            [id, queue, key, content, is_held] => ([id, queue, key, content], is_held.as_deref()),
            [id, queue, _, _, _, key, content, _, _, _, _] => ([id, queue, key, content], None),
            _ => panic!("a take gives {row:?}"),
        };
        Ok(Some(Taken {
            id: id.clone().unwrap(),
            queue: queue.clone().unwrap(),
            key: key.clone(),
            content: content.clone().unwrap_or_default(),
            is_held: matches!(is_held, Some("t" | "1")),
        }))
    }

    pub async fn finish(&mut self, row: &Taken) -> sqlx::Result<()> {
        self.connection.try_run(&row.fill(&self.finish)).await?;
        if let Some([find, wake]) = &self.wake_by_id {
            let next = self.connection.try_run(&row.fill(find)).await?.pop();
            if let Some([Some(id), Some(parked)]) = next.as_deref()
                && parked == "1"
            {
                self.connection.try_run(&wake.replace(":next", id)).await?;
            }
        }
        Ok(())
    }

    /// Works until it finds nothing, and gives what it finished or failed. The work fails for the content `poison`.
    pub async fn run_dry(&mut self, poison: &str) -> Vec<Turn> {
        let mut turns = Vec::new();
        loop {
            match self
                .turn(|it| if it == poison { "SELECT no_such_column" } else { "SELECT 1" }.into())
                .await
            {
                Turn::Idle => return turns,
                Turn::Parked => {}
                turn => turns.push(turn),
            }
        }
    }
}

async fn connect(rig: &Rig) -> Connection {
    let mut connection = rig.connect().await;
    if matches!(rig.flavor, Flavor::Mysql | Flavor::Mariadb) {
        connection.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await;
    }
    connection
}
