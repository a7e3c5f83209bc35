//! Runs one statement for a batch of rows, and tells the isolator's kind of fault from the database's.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::time::Instant;

use super::{ErrorKind, Result, StoreError};
use crate::domain::isolator::{Attempt, Fault, Identified, Isolator, Order, Suspects, Symptom};

type Id<Statement> = <<Statement as BatchStatement>::Row as Identified>::Id;

/// A statement's output, or the fault of some of its rows. A fault of the database is a `StoreError`.
pub type Tried<T, Id> = std::result::Result<T, Fault<Id>>;

pub trait BatchStatement: Sync {
    type Row: Identified<Id: Send> + Sync;
    type Output;

    /// With no rows this is the probe, and must ask as much of the database as it does with some.
    fn run(&self, rows: &[Self::Row]) -> impl Future<Output = Result<Self::Output>> + Send;

    /// Those of the rows that someone else has locked. The default names none, which suits a read.
    fn locked(
        &self,
        _rows: &[Self::Row],
    ) -> impl Future<Output = Result<BTreeSet<Id<Self>>>> + Send {
        async { Ok(BTreeSet::new()) }
    }

    /// The rows on which it has had no effect, if it reads them back.
    fn unchanged(_output: &Self::Output) -> BTreeSet<Id<Self>> {
        BTreeSet::new()
    }

    /// An error is the database's fault, and not that of these rows.
    async fn attempt(&self, attempt: &Attempt<Self::Row>) -> Result<Tried<Self::Output, Id<Self>>> {
        if attempt.checks_locks {
            match self.locked(&attempt.rows).await {
                Ok(locked) if attempt.rows.iter().any(|row| locked.contains(&row.id())) => {
                    return Ok(Err(Fault::RowsLocked(locked)));
                }
                // MySQL 5.7 cannot skip locked rows, and the statement would wait once more.
                Err(error) if matches!(error.kind, ErrorKind::Locked | ErrorKind::TimedOut) => {
                    return self.blame(error).await.map(Err);
                }
                // If the cause of any other error concerns the statement too, that reports it.
                Err(error) => tracing::debug!(%error, "cannot ask which rows are locked"),
                Ok(_) => {}
            }
        }
        let error = match self.run(&attempt.rows).await {
            Ok(output) => {
                let unchanged = Self::unchanged(&output);
                return Ok(if unchanged.is_empty() {
                    Ok(output)
                } else {
                    Err(Fault::RowsUnchanged(unchanged))
                });
            }
            Err(error) => error,
        };
        self.blame(error).await.map(Err)
    }

    /// Gives the error back if the database is at fault.
    async fn blame(&self, mut error: StoreError) -> Result<Fault<Id<Self>>> {
        let Some(symptom) = error.symptom() else { return Err(error) };
        if symptom.needs_probe() && self.run(&[]).await.is_err() {
            // Fewer rows would not help.
            if error.is_timeout() {
                error.kind = ErrorKind::Outage;
            }
            return Err(error);
        }
        // The cause goes to the log too, and a server quotes the value that it rejects.
        Ok(Fault::Failed { symptom, cause: error.without_values().to_string().into() })
    }

    /// Runs a whole search at once, for a job that keeps no list of rows set aside. Gives the outputs
    /// of the batches that went through, and the rows that did not.
    async fn isolate(
        &self,
        first: Attempt<Self::Row>,
        max_rows: usize,
    ) -> Result<(Vec<Self::Output>, Vec<Suspects<Self::Row>>)> {
        let mut isolator = Isolator::new(Order::AsGiven);
        isolator.push(first);
        let mut outputs = Vec::new();
        let mut suspects = Vec::new();
        while let Some(attempt) = isolator.next(max_rows) {
            match self.attempt(&attempt).await? {
                Ok(output) => outputs.push(output),
                Err(fault) => suspects.extend(isolator.failed(attempt, fault, Instant::now())),
            }
        }
        Ok((outputs, suspects))
    }
}

/// A read, as a function of its rows.
pub struct BatchRead<Row, Read>(Read, PhantomData<fn(Row)>);

impl<Row, Read: Fn(&[Row]) -> Reading, Reading> BatchRead<Row, Read> {
    pub fn new(read: Read) -> Self {
        Self(read, PhantomData)
    }
}

impl<Row, Read, Reading, Output> BatchStatement for BatchRead<Row, Read>
where
    Row: Identified<Id: Send> + Sync,
    Read: Fn(&[Row]) -> Reading + Sync,
    Reading: Future<Output = Result<Output>> + Send,
{
    type Row = Row;
    type Output = Output;

    fn run(&self, rows: &[Row]) -> impl Future<Output = Result<Output>> + Send {
        self.0(rows)
    }
}

impl StoreError {
    /// `None` if no row can be the cause.
    pub fn symptom(&self) -> Option<Symptom> {
        match self.kind {
            ErrorKind::Locked => Some(Symptom::Locked),
            ErrorKind::TimedOut => Some(Symptom::TimedOut),
            ErrorKind::Rejected | ErrorKind::AlreadyExists => Some(Symptom::Rejected),
            ErrorKind::Aborted | ErrorKind::Setup | ErrorKind::Outage => Some(Symptom::Unexplained),
            ErrorKind::Crowded | ErrorKind::SequenceBehind => None,
        }
    }
}
