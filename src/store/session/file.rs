//! Opens a SQLite file, and follows its path when a restore puts another file there. SQLite itself
//! would go on in the old one, which nobody else can see.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};

use super::connection::{Attachment, Connection, Driver};
use crate::store::sql::Sql;
use crate::store::{ErrorKind, Result, StoreError};
use crate::sync::locked;

/// The file that was last opened at each path, by any outbox or inbox. An old and a new file can
/// share `-wal` and `-shm`, and one process must not have both open: closing one drops the other's locks.
static OPENED: Mutex<BTreeMap<PathBuf, Arc<OpenFile>>> = Mutex::new(BTreeMap::new());

/// Shared by all connections to one file.
pub struct OpenFile {
    path: PathBuf,
    inode: Inode,
    /// Its write-ahead log, which is kept open so that no other file can get the same inode.
    log: Mutex<Option<File>>,
}

type Inode = (u64, u64);

fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

pub async fn open(path: &Path, may_create: bool, deadline: Duration) -> Result<Connection> {
    let mut options = SqliteConnectOptions::new()
        .filename(path)
        .row_buffer_size(1024)
        .busy_timeout(deadline / 2)
        .disable_statement_logging();
    // An application's own file keeps its journal mode.
    if may_create && !path.exists() {
        options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
    }
    let existing = claim(path)?;
    let mut connection = Connection::new(Driver::Sqlite(options.connect().await?), None);
    let file = match existing {
        Some(file) => file,
        None => claim(path)?.ok_or_else(|| replaced(path))?,
    };
    connection.attachment = Attachment::File(file);
    Ok(connection)
}

/// `None` if there is no file.
fn claim(path: &Path) -> Result<Option<Arc<OpenFile>>> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    let mut opened = locked(&OPENED);
    match opened.get(path) {
        Some(known) if known.inode == inode(&metadata) => return Ok(Some(known.clone())),
        Some(old) if Arc::strong_count(old) > 1 => return Err(replaced(path)),
        Some(old) if old.leftover_log().is_some() => {
            let cause = format!(
                "database: {} was replaced, but the old file's -wal is still there, and would corrupt it",
                path.display()
            );
            let remedy =
                "stop the application, and restore it again with the -wal and -shm files removed";
            return Err(StoreError::new(ErrorKind::Outage, cause).with_remedy(remedy));
        }
        _ => {}
    }
    let file =
        Arc::new(OpenFile { path: path.into(), inode: inode(&metadata), log: Mutex::default() });
    opened.insert(path.into(), file.clone());
    Ok(Some(file))
}

fn replaced(path: &Path) -> StoreError {
    let cause = format!("database: {} was replaced or removed", path.display());
    StoreError::new(ErrorKind::Outage, cause)
        .with_remedy("the relay goes on with whatever file is there next")
}

/// Goes before each statement, and after it: a commit to a file that has been replaced is lost.
pub async fn require_in_place(connection: &mut Connection, deadline: Duration) -> Result<()> {
    let Attachment::File(file) = &connection.attachment else { return Ok(()) };
    let file = file.clone();
    let current = file.path.metadata().ok();
    if current.as_ref().map(inode) == Some(file.inode) {
        file.note_log();
        return Ok(());
    }
    // The next reader would apply the old log to the new file. A checkpoint empties it into the old
    // one, which is right only if nobody has written to it since the restore.
    if let Some((current, log)) = current.zip(file.leftover_log())
        && (log.mtime(), log.mtime_nsec()) < (current.ctime(), current.ctime_nsec())
    {
        connection.run::<()>(Sql::of("PRAGMA wal_checkpoint(TRUNCATE)").into(), deadline).await?;
    }
    Err(replaced(&file.path))
}

impl OpenFile {
    fn log_path(&self) -> PathBuf {
        let mut path = self.path.canonicalize().unwrap_or(self.path.clone()).into_os_string();
        path.push("-wal");
        path.into()
    }

    /// SQLite makes the log at the first read, and deletes it when the last connection closes.
    fn note_log(&self) {
        let mut log = locked(&self.log);
        if log.as_ref().is_none_or(|log| log.metadata().is_ok_and(|it| it.nlink() == 0)) {
            *log = File::open(self.log_path()).ok();
        }
    }

    /// This file's log, if it holds anything and is still beside the path.
    fn leftover_log(&self) -> Option<Metadata> {
        let own = locked(&self.log).as_ref()?.metadata().ok()?;
        self.log_path().metadata().ok().filter(|it| inode(it) == inode(&own) && it.len() > 0)
    }
}
