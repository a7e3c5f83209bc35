//! The workers' SQL in the manual does what the manual says.

use std::cell::RefCell;

use futures_util::future::join_all;
use itertools::Itertools;
use testkit::worker::{Turn, Worker};
use testkit::{DEADLINE, Flavor, Rig, on_databases, on_servers};

use crate::inbox::inbox;

on_databases!(a_row_backs_off_dies_and_holds_its_key_until_it_is_cured);
on_servers!(
    workers_take_each_row_once_and_each_key_in_order,
    workers_take_no_longer_behind_held_rows,
    a_turn_reads_little_of_a_long_key
);

/// What the first release's manual had its workers run.
const OLD_TAKE: &str = "BEGIN; SELECT id, content FROM {t} AS message
    WHERE processed_at IS NULL AND (next_attempt_at IS NULL OR next_attempt_at <= CURRENT_TIMESTAMP)
    AND NOT EXISTS (SELECT 1 FROM {t} AS earlier WHERE earlier.ordering_key = message.ordering_key
        AND earlier.queue = message.queue AND earlier.processed_at IS NULL AND earlier.id < message.id)
    ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";

async fn old_turn(
    rig: &Rig,
    Worker { connection, .. }: &mut Worker,
    effect: impl Fn(&str) -> String,
) -> sqlx::Result<Turn> {
    let Some(row) = connection.try_run(&rig.fill(OLD_TAKE)).await?.pop() else {
        return connection.try_run("COMMIT").await.map(|_| Turn::Idle);
    };
    let [id, content] = [0, 1].map(|column| row[column].clone().unwrap());
    let (change, turn) = match effect(&content).as_str() {
        "SELECT 1" => ("processed_at = CURRENT_TIMESTAMP", Turn::Finished(content)),
        _ => ("attempts = attempts + 1", Turn::Failed(content)),
    };
    let finish = rig.fill(&format!("UPDATE {{t}} SET {change} WHERE id = {id}; COMMIT"));
    connection.try_run(&finish).await.map(|_| turn)
}

async fn workers_take_each_row_once_and_each_key_in_order(flavor: Flavor) {
    const ROWS: usize = 300;
    const KEYS: usize = 3;
    let (rig, _) = inbox(flavor, "", "").await;
    rig.generate(ROWS, "queue, content, ordering_key", &format!("'{{t}}.in', n, n % {KEYS}")).await;
    let relay = rig.start().await;
    // A deadlock undoes work that was begun, so only a commit makes it done.
    let [begun, done, failed] = [(); 3].map(|()| RefCell::new(Vec::<usize>::new()));
    let effect = |content: &str| {
        let n: usize = content.parse().unwrap();
        if n % 100 == 10 && !failed.borrow().contains(&n) {
            failed.borrow_mut().push(n);
            return "SELECT no_such_column".to_owned();
        }
        assert!(n < KEYS || begun.borrow().contains(&(n - KEYS)), "{n} came too early");
        begun.borrow_mut().push(n);
        "SELECT 1".to_owned()
    };
    // Workers that follow the manuals of both earlier releases run beside those of today's.
    let work = async |release| {
        let worker =
            if release == 2 { Worker::released(&rig).await } else { Worker::new(&rig).await };
        let mut worker = worker.impatient(&rig);
        while done.borrow().len() < ROWS {
            // It leaves after a while, so that the others must go on from rows that it has not woken.
            let turn = if release == 1 && done.borrow().len() < ROWS / 2 {
                let turn = old_turn(&rig, &mut worker, effect).await;
                worker.after_a_deadlock(turn).await
            } else {
                worker.turn(effect).await
            };
            match turn {
                Turn::Finished(content) => done.borrow_mut().push(content.parse().unwrap()),
                Turn::Idle => tokio::time::sleep(DEADLINE / 10_000).await,
                _ => {}
            }
        }
    };
    tokio::time::timeout(DEADLINE, join_all([1, 2, 3, 3, 3].map(work))).await.unwrap();
    assert_eq!(done.take().into_iter().sorted().collect_vec(), Vec::from_iter(0..ROWS));
    assert_eq!((failed.take().len(), rig.count("processed_at IS NULL").await), (3, 0));
    relay.stop().await;
}

fn finished(contents: &[usize]) -> Vec<Turn> {
    contents.iter().map(|n| Turn::Finished(n.to_string())).collect()
}

async fn a_row_backs_off_dies_and_holds_its_key_until_it_is_cured(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let mut worker = Worker::new(&rig).await;
    rig.generate(3, "queue, content, ordering_key", "'{t}.in', n, 'k'").await;
    rig.sql("INSERT INTO {t} (queue, content, ordering_key) VALUES ('other', '3', 'k'), ('{t}.in', '4', NULL)").await;
    // The first pause is short, and a slow machine might outlast it.
    rig.sql("UPDATE {t} SET attempts = 6 WHERE id = 1").await;
    let failed = || Turn::Failed("0".into());
    assert_eq!(
        worker.run_dry("0").await,
        [failed()].into_iter().chain(finished(&[3, 4])).collect_vec()
    );
    assert_eq!(rig.count("parked = 1").await, 2);
    for is_last in [false, false, true] {
        rig.sql("UPDATE {t} SET next_attempt_at = NULL").await;
        assert_eq!(worker.run_dry("0").await, [failed()]);
        assert_eq!(
            rig.count("dead_at IS NOT NULL AND last_error = 'it failed'").await,
            usize::from(is_last)
        );
    }
    rig.sql("UPDATE {t} SET next_attempt_at = NULL; INSERT INTO {t} (queue, content, ordering_key) VALUES ('{t}.in', '5', 'k')").await;
    assert_eq!((worker.run_dry("").await, rig.count("parked = 1").await), (Vec::new(), 3));

    rig.succeed(&["inbox", "retry", "1"]).await;
    assert_eq!(worker.turn(|_| "SELECT 1".into()).await, Turn::Finished("0".into()));
    rig.succeed(&["inbox", "skip", "2"]).await;
    assert_eq!(worker.turn(|_| "SELECT 1".into()).await, Turn::Finished("2".into()));

    rig.sql("UPDATE {t} SET parked = 1").await;
    assert_eq!(worker.run_dry("").await, []);
    let _relay = rig.start().await;
    rig.await_count("parked = 0", 1).await;
    assert_eq!(worker.run_dry("").await, finished(&[5]));
}

/// The rows and index entries that the server reads for one round of a worker's loop.
async fn cost_of_a_turn(rig: &Rig, worker: &mut Worker) -> u64 {
    let counters = rig.fill(rig.flavor.pick(
        "SELECT SUM(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid)) FROM pg_class WHERE relname LIKE '{t}%'",
        "SHOW SESSION STATUS WHERE variable_name LIKE 'Handler_read%' OR variable_name = 'Handler_icp_attempts'",
        "",
    ));
    let sum = |rows: testkit::database::Rows| {
        rows.iter()
            .map(|it| it.last().unwrap().as_ref().unwrap().parse::<u64>().unwrap())
            .sum::<u64>()
    };
    worker.connection.run("BEGIN").await;
    let before = sum(worker.connection.run(&counters).await);
    let row = worker.take().await.unwrap().expect("a row is ready");
    worker.finish(&row).await.unwrap();
    let after = sum(worker.connection.run(&counters).await);
    worker.connection.run("ROLLBACK").await;
    after - before
}

async fn workers_take_no_longer_behind_held_rows(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let (mut worker, analyze) =
        (Worker::new(&rig).await, flavor.pick("ANALYZE {t}", "ANALYZE TABLE {t}", ""));
    rig.generate(10_000, "queue, content, ordering_key", "'q', n, 'long'").await;
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP WHERE id = 1").await;
    // The statistics now say that there is one key, and that no row is parked.
    rig.sql(analyze).await;
    assert_eq!((worker.run_dry("").await, rig.count("parked = 1").await), (Vec::new(), 9999));
    rig.generate(100, "queue, content, ordering_key", "'q', n, n").await;
    for _ in 0..2 {
        // Until the server has dropped the parked rows' old index entries, it counts them too.
        testkit::await_that("a cheap take", async || cost_of_a_turn(&rig, &mut worker).await < 50)
            .await;
        rig.sql(analyze).await;
    }
}

async fn a_turn_reads_little_of_a_long_key(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let mut worker = Worker::new(&rig).await;
    rig.generate(5000, "queue, content, ordering_key", "'q', n, n % 2").await;
    // First the next row of the key is ready, and then it has to be woken.
    for parked in [0, 1] {
        rig.sql(&format!("UPDATE {{t}} SET parked = {parked} WHERE id IN (3, 4)")).await;
        rig.sql(flavor.pick("ANALYZE {t}", "ANALYZE TABLE {t}", "")).await;
        let cost = cost_of_a_turn(&rig, &mut worker).await;
        assert!(cost < 50, "{cost} rows were read");
    }
}
