//! The workers' SQL on the inbox page does what the page says.

use std::cell::RefCell;

use futures_util::future::join_all;
use itertools::Itertools;
use testkit::{DEADLINE, Flavor, on_servers};

use crate::inbox::inbox;

on_servers!(workers_take_each_row_once_and_each_key_in_order);

const ROWS: usize = 300;
const KEYS: usize = 3;
/// Its work fails, which holds back the rest of key 0.
const FAILING: usize = ROWS - 2 * KEYS;

async fn workers_take_each_row_once_and_each_key_in_order(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let page = include_str!("../../docs/inbox.md").replace("rabbitmq_receive_record", &rig.name);
    let blocks = page.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let [take, mark, put_off] = blocks.collect_array().unwrap();
    rig.generate(ROWS, "queue, content, ordering_key", &format!("'q', n, n % {KEYS}")).await;

    let (taken, finished) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let work = async |_| {
        let mut connection = rig.connect().await;
        connection
            .run(flavor.pick(
                "SELECT 1",
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
                "",
            ))
            .await;
        while taken.borrow().len() < ROWS - 1 {
            connection.run("BEGIN").await;
            if let Some(row) = connection.run(take).await.pop() {
                let [id, n] =
                    [0, 1].map(|column| row[column].as_ref().unwrap().parse::<usize>().unwrap());
                assert!(n < KEYS || finished.borrow().contains(&(n - KEYS)), "{n} came too early");
                taken.borrow_mut().push(n);
                connection
                    .run(&(if n == FAILING { put_off } else { mark }).replace('?', &id.to_string()))
                    .await;
                finished.borrow_mut().extend((n != FAILING).then_some(n));
            }
            connection.run("COMMIT").await;
        }
    };
    tokio::time::timeout(DEADLINE, join_all((0..5).map(work))).await.unwrap();
    assert!(taken.take().into_iter().sorted().eq((0..ROWS).filter(|n| *n != FAILING + KEYS)));
    assert!(rig.sql(take).await.is_empty());
}
