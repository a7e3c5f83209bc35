//! Drives the real `outbox-relay` binary against real servers. Any surprise is a panic.

pub mod broker;
pub mod collector;
pub mod database;
pub mod faults;
pub mod flaws;
pub mod guardian;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod replica;
pub mod rig;
mod row;
pub mod server;
pub mod timers;
pub mod worker;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use database::Flavor;
pub use relay::Relay;
pub use rig::Rig;
pub use row::Row;

/// Generous, since it only ever ends a failing test.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until `read` gives `expected`.
pub async fn await_value<T: PartialEq + Debug>(
    what: &str,
    expected: T,
    mut read: impl AsyncFnMut() -> T,
) {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let actual = read().await;
        if actual == expected {
            return;
        }
        assert!(
            started.elapsed() < DEADLINE,
            "waited in vain for {what}: expected {expected:?}, last saw {actual:?}"
        );
        tokio::time::sleep(Duration::from_millis(20).max(asked.elapsed() * 2)).await;
    }
}

/// Waits for as long as `await_that` would, and says whether it came to hold.
pub async fn comes_to_hold(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if holds().await {
            return true;
        }
        if started.elapsed() > DEADLINE {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(100).max(asked.elapsed() * 2)).await;
    }
}

pub async fn await_that(what: &str, holds: impl AsyncFnMut() -> bool) {
    await_value(what, true, holds).await;
}

/// Makes one test of an `async fn(Flavor)` for each named database, or for all four.
#[macro_export]
macro_rules! on_databases {
    ($($test:ident),+ $(,)?) => {
        $($crate::on_databases!($test: postgres = Postgres, mysql = Mysql, mariadb = Mariadb, sqlite = Sqlite);)+
    };
    ($test:ident: $($name:ident = $flavor:ident),+) => {
        mod $test {
            $(#[tokio::test]
            async fn $name() {
                super::$test($crate::Flavor::$flavor).await;
            })+
        }
    };
}

/// The same, for the three that are servers.
#[macro_export]
macro_rules! on_servers {
    ($($test:ident),+ $(,)?) => {
        $($crate::on_databases!($test: postgres = Postgres, mysql = Mysql, mariadb = Mariadb);)+
    };
}

/// The same, for a test that starts the server itself.
#[macro_export]
macro_rules! on_private_servers {
    ($($test:ident),+ $(,)?) => {
        $($crate::on_databases!($test: private_postgres = Postgres, private_mysql = Mysql, private_mariadb = Mariadb);)+
    };
}

/// All the blocks of SQL on a page of the manual.
pub fn sql_blocks<const COUNT: usize>(page: &str) -> [String; COUNT] {
    let blocks =
        page.split("```sql\n").skip(1).map(|rest| rest.split("\n```").next().unwrap().to_owned());
    Vec::from_iter(blocks).try_into().expect("the page has another number of blocks")
}

/// The second with `TEST_FULL_SIZE`, as in `scripts/matrix`.
pub fn quick_or_full(quick: usize, full: usize) -> usize {
    if std::env::var_os("TEST_FULL_SIZE").is_some() { full } else { quick }
}

fn shared_url(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}
